"""A lake of each released format opens whole, and nothing in it is paid for again."""

import json
import shutil
from pathlib import Path

import pytest
from lakes.make import view_rows

from squer_assets.lake import compaction
from squer_assets.lake.layout import FORMAT
from squer_assets.lake.store import Lake


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_lake_opens_whole(project, number):
    shutil.unpack_archive(Path(__file__).with_name("lakes") / f"format-{number}.zip", project.root)
    before = json.loads((project.root / "views.json").read_text())
    assert view_rows(project.root, before["columns"]) == before["rows"]
    compaction.compact(Lake(project.root))
    assert view_rows(project.root, before["columns"]) == before["rows"]
    scores = "select run_id, case_id, metric, value from scores order by all"
    stored = project.sql(scores)
    project.run()  # which computes again the metrics that have a new version
    assert project.sql(scores) == stored
    project.suite(version="1.1.0")
    project.run(models="a")
    assert not (project.root / "called").exists()
    project.cli("purge", "--where", "case_id = 'c11'", "--yes")
    project.cli("verify")

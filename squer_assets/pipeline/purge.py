"""Delete some cases' text from the lake."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from squer_assets.errors import InputError, SquerError
from squer_assets.files import write_text
from squer_assets.lake import erasure
from squer_assets.lake.store import Lake
from squer_assets.pipeline.traces import Traces, find
from squer_assets.project import Project
from squer_assets.project.references import references_path
from squer_assets.providers.recorded import Recorded
from squer_assets.yamlfile import label


@contextmanager
def alone(lake: Lake) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(lake.in_use(alone=True))
        except BlockingIOError:
            raise InputError("A run is in progress. Purge when it has ended.") from None
        yield


def pending_path(lake: Lake) -> Path:
    """While it exists, a purge is unfinished. It holds the ids."""
    return lake.work / "purge.json"


def traces_of(lake: Lake, where: str) -> Traces:
    path = pending_path(lake)
    try:
        return find(lake, where, json.loads(path.read_text()) if path.exists() else [])
    except duckdb.Error as error:
        raise SquerError(f"cannot read the lake; `squer verify` may say why: {error}") from None


def carry_out(
    lake: Lake, purge: Traces, scrub: Callable[[list[str], Mapping[str, str]], None]
) -> None:
    """Each step needs what the later ones erase, so a purge that is killed can be run again."""
    write_text(pending_path(lake), json.dumps(purge.chosen))
    for suite in purge.ids:
        own = [row for row in purge.tombstones if row["suite"] == suite]
        lake.write("tombstones", suite, uuid.uuid4().hex, own, purged_at=datetime.now(UTC))
    erasure.drop_leftovers(lake)
    scrub(purge.texts, {k: v for names in purge.names.values() for k, v in names.items()})
    for path, keys in purge.answers.items():
        erasure.erase_answers(path, keys)
    for suite, names in purge.names.items():
        erasure.rename(lake, suite, names)
    for suite, ids in purge.ids.items():
        (lake.root / "reports" / f"{suite}.html").unlink(missing_ok=True)
        for table in erasure.TEXT_COLUMNS:
            erasure.erase_text(lake, table, suite, ids)
        for path in (lake.root / "runs" / suite).glob("*/results-*.jsonl"):
            erasure.erase_results(path, ids.get(path.parent.name, ()))
    pending_path(lake).unlink()


def source_files(project: Project, suites: list[str]) -> list[str]:
    """The user's own files that these suites read, which a purge never edits. Logs go by glob."""
    patterns, paths = list[str](), []
    for name in suites:
        with suppress(InputError):
            suite = project.suite(name)
            if suite.spec.logs:
                patterns += suite.spec.logs.path
            else:
                paths += [suite.cases_path, suite.harvested_path, references_path(suite)]
            for model in suite.spec.models:
                if (
                    isinstance(provider := project.model(model).provider, Recorded)
                    and provider.path
                ):
                    paths.append(project.root / provider.path)
    return list(dict.fromkeys([*patterns, *(label(path) for path in paths if path.exists())]))

"""The package as others install it."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import REPO


def shell(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("kind", ["wheel", "git"])
@pytest.mark.large
def test_an_install_runs_the_starter_outside_the_checkout(tmp_path, kind):
    source, site, project = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    shutil.copytree(REPO, source, ignore=shutil.ignore_patterns(".*", "lakehouse", "__pycache__"))
    if kind == "wheel":
        shell(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the sdist
        (package,) = source.glob("dist/*.whl")
    else:
        identity = "-c user.name=test -c user.email=test@example.invalid"
        shell("sh", "-c", f"git init -q && git add . && git {identity} commit -qm test", cwd=source)
        package = f"git+{source.as_uri()}"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    shell(sys.executable, "-m", "pip", "install", *options, package)
    assert {path.name for path in site.glob("[!b]*") if path.suffix != ".dist-info"} == {
        "squer_assets",
        "squer_starter",
    }
    project.mkdir()
    there = {"cwd": project, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = shell(sys.executable, "-c", "import squer_assets as s; print(s.__file__)", **there)
    assert where.startswith(str(site))
    shell(site / "bin/squer", "init", **there)
    assert "recorded-360m" in shell(site / "bin/squer", "run", **there)

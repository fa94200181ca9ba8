import gc
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from deployment import Deployment
from fake_service import FakeService
from helpers import SHARED, Workspace
from hypothesis import settings

gc.set_threshold(100_000, 50, 100)  # with torch and Dagster loaded, each collection is slow
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment():
    """No test sees a real key or endpoint, and none leaks its .env into the next."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(("OPENAI_", "AWS_", "DAGSTER_")):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy-access-key",
        AWS_SECRET_ACCESS_KEY="dummy-secret-key",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
    )
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def project(tmp_path):
    return Workspace(tmp_path / "project")


@pytest.fixture
def service():
    with FakeService() as fake:
        yield fake


@pytest.fixture
def served(project, service):
    """A project whose model `m` is the fake service."""
    project.models(m=service.model())
    return project


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip("needs the public data and the mock server in ../shared")
    return SHARED


class Mock:
    def __init__(self, script, options):
        command = [sys.executable, script, *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()

    def model(self, **settings):
        return {"provider": "openai", "model": "m", "base_url": self.url, **settings}

    @property
    def stats(self):
        with urllib.request.urlopen(self.url.replace("/v1", "/stats")) as reply:
            return json.load(reply)


@pytest.fixture
def mock(shared):
    """Starts the shared mock server with the given options."""
    started = []

    def start(*options):
        started.append(Mock(shared / "tools" / "mock_llm.py", options))
        return started[-1]

    yield start
    for server in started:
        server.process.kill()
        server.process.communicate()


@pytest.fixture
def dagster(project):
    deployment = Deployment(project.root)
    with deployment.instance:
        yield deployment

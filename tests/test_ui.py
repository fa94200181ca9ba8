"""`squer ui` in a real browser, with its daemon and sensor."""

import os
import signal
import urllib.request
from contextlib import contextmanager

import dagster as dg
import pytest
from cluster_setup import free_ports
from helpers import browser, numbered, until
from playwright.sync_api import expect


@contextmanager
def ui(project):
    port = next(free_ports())
    process = project.start("ui", "--port", port, stdout=None, stderr=None, start_new_session=True)

    def is_up():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/server_info").close() is None
        except OSError:
            return False

    try:
        until(is_up, 120)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.large
def test_materialize_in_the_browser_and_then_bump(served, service, dagster):
    served.suite(numbered(8, wrong_every=4))
    with ui(served) as url, browser() as page:
        page.set_default_timeout(120_000)
        page.goto(f"{url}/locations/squer/jobs/evaluate")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("button", name="Confirm").click()
        for dimension in range(2):
            page.get_by_role("button", name="All", exact=True).nth(dimension).click()
        assert service.requests == []
        page.get_by_role("button", name="Launch").click()
        made = dagster.instance.get_latest_materialization_event
        until(lambda: made(dg.AssetKey("run_manifests")), 120)  # which follows the lake's commit
        assert served.sql("from leaderboard")

        page.goto(f"{url}/assets/run_manifests?view=partitions&partition=qa@1.0.0|m")
        expect(page.get_by_role("cell", name="0.409 to 0.929", exact=True)).to_be_visible(
            timeout=60_000
        )

        served.cases(numbered(10))
        served.cli("bump", "qa")
        rival = served.start("run", "--limit", 9)
        until(lambda: served.sql("from leaderboard where dataset_version = '1.1.0'"), 120)
        rival.communicate()
        assert len(service.requests) == 10

        page.goto(f"{url}/runs")
        for launcher in ("squer/launcher: cli", "version_bumps"):
            expect(page.get_by_text(launcher).first).to_be_visible(timeout=60_000)

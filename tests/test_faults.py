"""Services that fail, throttle or vanish, and processes that are stopped."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import pairwise

import pytest
from clock import Clock
from fake_service import echo, failure
from helpers import numbered, until

from squer_assets.defs.instance import open_instance
from squer_assets.providers.failures import retry_after


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def test_three_kinds_of_fault_leave_the_true_score(project, mock):
    server = mock("--error-rate", 0.05, "--drop-rate", 0.05, "--null-rate", 0.05)
    project.models(m=server.model())
    project.suite(numbered(3000, wrong_every=10))
    assert project.run().table.select("value", "coverage").row(0) == (0.9, 1)
    stats = server.stats
    assert min(stats["errors"], stats["dropped"], stats["nulls"]) > 100
    assert stats["answered"] == 3000


def test_retry_after_is_honoured(served, service):
    moments = []

    def reply(seen):
        moments.append(time.monotonic())
        return failure(429, Retry_After=2) if len(moments) == 1 else echo(seen)

    service.reply = reply
    served.suite(numbered(1))
    served.run()
    assert moments[1] - moments[0] >= 2


def test_forms_of_retry_after():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 0
    assert retry_after({"retry-after": "soon"}) is retry_after({}) is None


def test_a_rate_limit_is_found_without_tuning(served, service, clock):
    lock, bucket = threading.Lock(), {"left": 200, "at": clock.now}

    def reply(seen):
        """200 a second, and as many at once."""
        with lock:
            left = min(200, bucket["left"] + (clock.now - bucket["at"]) * 200)
            bucket.update(left=left - (left >= 1), at=clock.now)
        return echo(seen) if left >= 1 else failure(429, Retry_After=1)

    service.reply, started = reply, clock.now
    served.suite(numbered(1200))
    served.run()
    assert 1200 < len(service.requests) < 1200 * 1.06
    assert clock.now - started < 8


def test_a_limit_on_concurrency_is_found_too(served, service, clock):
    lock, busy_until = threading.Lock(), [0, 0, 0]

    def reply(seen):
        with lock:
            busy_until.sort()
            if busy_until[0] > clock.now:
                return failure(429)
            busy_until[0] = clock.now + 0.02
        return 200, echo(seen), {"Takes": 0.021}

    service.reply = reply
    served.suite(numbered(150))
    served.run()
    assert 150 < len(service.requests) < 150 * 1.5


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 18_000}])
@pytest.mark.large
def test_cells_on_one_endpoint_share_a_stated_limit(project, service, limit):
    moments, both = [], threading.Barrier(2, timeout=120)

    def reply(seen):
        moments.append(time.monotonic())
        if len(moments) <= 2:  # each cell's first, so the other 38 get their turns after these
            both.wait()
        return echo(seen)

    service.reply = reply
    project.models(**{m: service.model(model=m, concurrency=1, **limit) for m in "mn"})
    project.suite(numbered(20), models=["m", "n"])
    project.cli("run")
    assert max(moments) - moments[1] > 36 / 20


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(401, "invalid_api_key", "Incorrect API key."), "Incorrect API key"),
        (failure(404, "model_not_found"), "model_not_found"),
        (failure(429, "insufficient_quota"), "insufficient_quota"),
        (failure(429, Retry_After=86400), "a wait of 86400 s"),
        (failure(400, "unsupported_parameter", "No temperature."), "No temperature"),
        (failure(400, message="Bad request."), "all failed. HTTP 400: Bad request"),
        (failure(503), "of trying. HTTP 503"),
        ((307, b"", {"Location": "/elsewhere"}), "HTTP 307"),
    ],
)
def test_what_cannot_work_stops_soon_with_its_cause(served, service, clock, reply, cause):
    service.reply = lambda _: reply
    served.suite(numbered(2000))
    assert cause in served.run(status=3).failures["qa@1.0.0 m"]
    assert len(service.requests) < 150
    assert served.sql("from runs") == []


def test_a_dead_endpoint_is_named(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # held, so that no other test's server gets the port
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        project.models(m={"provider": "openai", "model": "m", "base_url": url})
        project.suite(numbered(500))
        assert f"cannot reach {url}" in project.cli("run", status=3).stderr


def test_a_spent_quota_keeps_what_was_answered(served, service):
    quota = threading.Semaphore(30)
    service.reply = lambda seen: (
        echo(seen) if quota.acquire(False) else failure(429, "insufficient_quota")
    )
    served.suite(numbered(200))
    assert "insufficient_quota" in served.cli("run", status=3).stdout
    assert served.one("select value, coverage from slices") == (1, 0.15)
    service.take()
    service.reply = echo
    served.run()
    assert len(service.requests) == 170


def test_an_outage_is_waited_out(project, service, clock, monkeypatch):
    monkeypatch.setattr("squer_assets.providers.calls.ATTEMPTS", 3)
    ends = []

    def reply(seen):
        if len(service.requests) > 20 and not ends:
            ends.append(clock.now + 5)
        return failure(503) if ends and clock.now < ends[0] else echo(seen)

    service.reply = reply
    project.models(m=service.model(concurrency=4))
    project.suite(numbered(100))
    project.run()
    assert len(service.requests) < 160


def test_a_call_that_hangs_times_out(project, service, clock):
    service.reply = lambda seen: (200, echo(seen), {"Takes": 5 * seen.prompt.endswith("0")})
    project.models(m=service.model(timeout=0.5))
    project.suite(numbered(2))
    project.run(status=3)
    assert "timed out" in project.one("select error from outputs where case_id = 'c0'")
    assert sum(seen.prompt.endswith("0") for seen in service.requests) == 3


@pytest.mark.parametrize("models", ["m", "mn"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.large
def test_a_stopped_command_resumes(project, service, stop, models):
    quotas, held, stopped = {m: threading.Semaphore(100) for m in models}, [], threading.Event()

    def reply(seen):
        if not quotas[seen.body["model"]].acquire(blocking=False):
            held.append(seen)
            stopped.wait()
        return echo(seen)

    service.reply = reply
    project.models(**{m: service.model(model=m, concurrency=8) for m in models})
    project.suite(numbered(400), models=list(models))
    process = project.start("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    until(lambda: len(held) == 8 * len(models))
    process.send_signal(stop)
    _, err = process.communicate(timeout=120)
    stopped.set()
    assert process.returncode == (130 if stop == signal.SIGINT else -9)
    assert "Traceback" not in err
    service.take()
    project.cli("run")
    assert Counter(seen.body["model"] for seen in service.requests) == dict.fromkeys(models, 300)
    assert project.one("select count(*), sum(value) from scores") == (400 * len(models),) * 2
    with open_instance(project.root) as instance:
        assert all(run.is_finished for run in instance.get_runs())


KILLER = """
import os, pathlib
from squer_assets.cli import main

left, replace = int(os.environ["WRITES"]), pathlib.Path.replace

def dying(self, target):
    global left
    left -= 1
    return replace(self, target) if left >= 0 else os.kill(os.getpid(), 9)

pathlib.Path.replace = dying
main()
"""


@pytest.mark.large
def test_a_kill_before_each_write_in_turn_loses_and_doubles_nothing(served, service):
    served.suite(numbered(5))
    served.sql("from runs")
    counts = []
    for writes in [1, 1, 1, *[2] * 4, *[3] * 5, 4, 4, 99]:
        environment = {**os.environ, "WRITES": str(writes)}
        done = subprocess.run(
            [sys.executable, "-c", KILLER, "run"], cwd=served.root, env=environment
        )
        counts.append(served.one("select count(*) from scores"))
        if done.returncode == 0:
            break
    assert len(counts) > 5
    assert set(pairwise(counts)) <= {(0, 0), (0, 5), (5, 5)}
    assert (counts[-1], len(service.requests)) == (5, 5)


def test_a_full_disk_is_a_clear_error_and_loses_nothing_stored(project, service):
    project.models(m=service.model(concurrency=4))
    service.reply = lambda seen: echo(seen, reasoning="x" * 100_000)
    project.suite(numbered(60))

    def fill_at_2_mb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    assert (
        "cannot write to the lake" in project.cli("run", status=3, preexec_fn=fill_at_2_mb).stderr
    )
    assert len(service.requests) < 30
    project.run()
    assert len(service.requests) <= 60 + 5
    assert project.one("select count(*), sum(value) from scores") == (60, 60)


def test_cases_that_fail_slowly_are_no_outage(served, service, clock):
    slow = failure(500, Takes=0.3)
    service.reply = lambda seen: slow if seen.prompt[-1] in "05" else echo(seen)
    served.suite(numbered(50))
    assert served.run(status=3).table["coverage"].item() == 0.8


def test_cases_that_always_crash_the_server_are_no_outage_on_a_retry(served, service, clock):
    service.reply = lambda seen: failure(500) if seen.prompt.endswith("07") else echo(seen)
    served.models(m=service.model(concurrency=4))
    served.suite(numbered(1200))
    served.run(status=3)
    assert served.one("select count(*) from outputs where status = 'error'") == 11
    served.suite(metrics=["exact_match", "token_f1"])
    assert served.run(status=3).failures == {}
    assert set(served.totals()) == {"exact_match", "token_f1"}

"""Two Celery workers on real PostgreSQL and Redis, started as docs/scale-out.md says."""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial

import cluster_setup
import dagster as dg
import psycopg2
import pytest
import redis
import sqlalchemy
from fake_service import echo, failure
from helpers import Workspace, numbered, program, until

from squer_assets.defs.instance import close_dead_runs, open_instance
from squer_assets.files import locked
from squer_assets.providers.limits import Budget, CapReached, Caps
from squer_assets.providers.openai import OpenAI

LAUNCH = cluster_setup.BLOCKS["launch"].split()[1:]
STARTED = dg.DagsterRunStatus.STARTED


class Machines:
    """The head, which serves the UI and launches, and two workers that take a cell each."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.all = [Workspace(cluster.checkout(name)) for name in ("head", "a", "b")]
        self.head, self.workers, self.entries = self.all[0], {}, {}
        ui_is_up = cluster.start_ui(self.head.root)
        self.start_workers()
        ui_is_up()
        with pytest.MonkeyPatch.context() as patch:
            for name, url in cluster.urls.items():
                patch.setenv(name, url)
            self.instance = open_instance(self.head.root)
            self.launcher = self.instance.run_launcher

    def start_workers(self):
        roots = [str(machine.root) for machine in self.all[1:]]
        starting = {
            root: self.cluster.start_worker(machine.root, jobs=1)
            for root, machine in zip(roots, self.all[1:], strict=True)
            if root not in self.workers
        }
        self.workers |= {root: wait() for root, wait in starting.items()}

    def write(self, name, rows, **models):
        """Add a suite to every checkout, under workers that are already running."""
        self.entries |= models
        for machine in self.all:
            machine.models(**self.entries)
            machine.suite(rows, name, models=list(models))

    def runs(self, suite, *statuses):
        found = self.instance.get_runs(dg.RunsFilter(statuses=statuses or None), ascending=True)
        return [run for run in found if run.tags["dagster/partition"].startswith(f"{suite}@")]


def folder_of(run):
    return run.tags["squer/worker"].partition(":")[2]


@pytest.fixture(scope="module")
def started():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", cluster_setup.PATH)
        for name in ("initdb", "postgres", "redis-server"):
            program(name)
    with cluster_setup.local_cluster() as cluster:
        machines = Machines(cluster)
        with machines.instance:
            yield machines


@pytest.fixture
def machines(started):
    started.start_workers()
    return started


def hold(service, after=0):
    """The service answers `after` requests, and the rest once the returned event is set."""
    released, count = threading.Event(), itertools.count()
    service.reply = lambda seen: (next(count) < after or released.wait(120)) and echo(seen)
    return released


def is_free(lock):
    with suppress(BlockingIOError), locked(lock, wait=False):
        return True


def finish(process, status=0):
    out, err = process.communicate(timeout=120)
    assert process.returncode == status, out + err
    return out + err


@pytest.mark.large
def test_a_purge_reaches_the_history_in_postgresql(machines, service):
    service.reply = lambda seen: (
        failure(400, message=seen.prompt) if "Z" in seen.prompt else echo(seen)
    )
    rows = [*numbered(3), {"id": "z", "input": "I am Zebulon of Bern", "reference": "x"}]
    machines.write("private", rows, asked=service.model(model="asked"))
    head, env = machines.head, os.environ | machines.cluster.urls
    head.cli("run", "private", status=3, env=env)
    quoting = sqlalchemy.text("select count(*) from event_logs where event like '%Zebulon%'")
    with machines.instance.event_log_storage.index_connection() as db:
        assert db.execute(quoting).scalar() > 0
        head.cli("purge", "--where", "case_id = 'z'", "--yes", env=env)
        assert db.execute(quoting).scalar() == 0


@pytest.mark.large
def test_two_workers_keep_one_pace_and_give_the_rows_of_a_local_run(machines, service, project):
    paced = {"requests_per_minute": 1200, "concurrency": 2}
    models = {name: service.model(model=name, **paced) for name in ("one", "two")}
    cases, released, times = numbered(24, wrong_every=3), threading.Event(), []

    def reply(seen):
        times.append(time.monotonic())
        return released.wait(120) and echo(seen)

    service.reply = reply
    machines.write("qa", cases, **models)
    command = machines.head.start(*LAUNCH, "qa")
    until(lambda: len(times) == 4, 120)  # all that both may send, so no later turn is booked
    released_at = time.monotonic()
    released.set()
    assert "24 new calls" in finish(command)
    assert {folder_of(run) for run in machines.runs("qa")} == set(machines.workers)
    assert len(times) == 48
    assert max(times) - released_at >= 42 * 60 / 1200  # with a pace each, it would be half

    project.models(**models)
    project.suite(cases, models=list(models))
    project.run()
    for rows in (
        "run_id, model, dataset_hash, prompt_hash from runs",
        "run_id, case_id, sample, status, output from outputs",
        "* from scores",
        "* from slices",
        "run_id, baseline_run_id, delta, ci_low, ci_high, p_value, verdict from comparisons",
    ):
        query = f"select {rows} where suite = 'qa' order by all"
        assert machines.head.sql(query) == project.sql(query) != []


@pytest.mark.large
def test_a_model_with_the_same_fingerprint_on_the_other_worker_makes_no_call(machines, service):
    released = hold(service)
    machines.write("twins", numbered(10), left=service.model(), right=service.model())
    for machine in machines.all:
        machine.write("dbt_like_sql/added.sql", "select run_id from {{ ref('runs') }}")
    command = machines.head.start(*LAUNCH, "twins")
    until(lambda: len(machines.runs("twins", STARTED)) == 2, 120)
    released.set()
    assert "0 new calls, 10 reused" in finish(command)
    assert {folder_of(run) for run in machines.runs("twins")} == set(machines.workers)
    assert len(service.requests) == 10
    assert machines.head.one("select sum(value) from scores where suite = 'twins'") == 20
    assert machines.instance.get_latest_materialization_event(dg.AssetKey("added"))


@pytest.mark.large
def test_the_sensor_launches_onto_a_worker_that_uses_its_own_files(machines):
    here = {"provider": "python", "function": "app:answer", "version": "1"}
    machines.write("own", numbered(1), here=here)
    for machine in machines.all:
        machine.write("app.py", f"def answer(messages, case): return {str(machine.root)!r}")
    machines.head.cli("run", "own")
    for machine in machines.all[1:]:
        machine.suite(numbered(2), "own", version="1.1.0")
    machines.head.cases(numbered(2), "own")
    machines.head.cli("bump", "own")
    until(lambda: len(machines.runs("own", dg.DagsterRunStatus.SUCCESS)) == 2, 120)
    local, bump = machines.runs("own")
    assert "squer/worker" not in local.tags
    answers = "select distinct case_id, output from outputs where suite = 'own' order by all"
    assert machines.head.sql(answers) == [("c0", str(machines.head.root)), ("c1", folder_of(bump))]


@pytest.mark.large
def test_a_worker_whose_files_are_behind_asks_nothing_and_is_not_retried(machines, service):
    machines.write("behind", numbered(2), m=service.model())
    machines.head.suite(name="behind", prompt="Be brief. {{ input }}")
    assert (
        "differ from those it was sent from"
        in machines.head.cli(*LAUNCH, "behind", status=3).stderr
    )
    assert (len(machines.runs("behind")), service.requests) == (1, [])


@pytest.mark.large
def test_a_cap_holds_across_workers(machines, service):
    machines.write("capped", numbered(5), x=service.model(model="x"), y=service.model(model="y"))
    printed = machines.head.cli(*LAUNCH, "capped", "--max-calls", 7, status=3).stdout
    assert sum(map(int, re.findall(r"(\S+) new call", printed))) == len(service.requests) == 7
    assert len(machines.runs("capped")) == 2  # a cell that reached its cap is not retried


@pytest.mark.large
def test_a_terminated_cell_stops_and_is_not_retried(machines, service):
    released = hold(service)
    machines.write("stopped", numbered(5), m=service.model())
    command = machines.head.start(*LAUNCH, "stopped")
    until(lambda: service.requests, 120)
    machines.launcher.terminate(machines.runs("stopped")[0].run_id)
    look = partial(close_dead_runs, machines.instance, machines.head.root)  # as each worker does
    until(lambda: look() or not machines.runs("stopped", STARTED))
    assert "it was canceled" in finish(command, status=3)
    for claim in machines.cluster.lake.glob("answers/*/*.claim"):
        assert until(lambda claim=claim: is_free(claim))  # so its process is gone
    released.set()
    (run,) = machines.runs("stopped")
    failures = machines.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_FAILURE)
    assert (run.status.value, failures) == ("CANCELED", [])


@pytest.mark.large
def test_a_killed_worker_loses_no_answer_and_doubles_no_row(machines, service):
    released = hold(service, after=12)
    machines.write("killed", numbered(30), m=service.model(concurrency=4))
    command = machines.head.start(*LAUNCH, "killed", "--fresh", "--max-calls", 34)
    until(lambda: len(service.requests) == 16, 120)
    with redis.from_url(machines.cluster.urls["SQUER_REDIS_URL"]) as broker:
        until(lambda: not broker.hlen("unacked"))  # so no visibility timeout sends it again
    (first,) = machines.runs("killed")
    victim = machines.workers.pop(folder_of(first))
    os.killpg(victim.pid, signal.SIGKILL)
    victim.wait()
    journals = machines.cluster.lake.glob("answers/*/*.jsonl")
    assert 12 in [len(path.read_text().splitlines()) for path in journals]
    released.set()
    finish(command)

    dead, retry = machines.runs("killed")
    assert (dead.status.value, retry.status.value) == ("FAILURE", "SUCCESS")
    assert folder_of(retry) in machines.workers
    assert len(service.requests) == 30 + 4  # those in flight were never stored
    for view, is_good in (("outputs", "status = 'ok'"), ("scores", "value = 1")):
        counts = f"count(*), count(distinct case_id), count(*) filter ({is_good})"
        assert machines.head.one(f"select {counts} from {view} where suite = 'killed'") == (30,) * 3


@pytest.mark.large
def test_no_password_reaches_a_log_a_message_or_the_lake(machines, service):
    cluster = machines.cluster
    if not machines.instance.get_runs(limit=1):
        machines.write("any", numbered(1), m=service.model())
        machines.head.cli(*LAUNCH, "any")
    files = [*cluster.folder.glob("*.log"), *cluster.lake.rglob("*")]
    files += (cluster.folder / "redis").rglob("*.aof")
    seen = b""
    for path in files:
        with suppress(IsADirectoryError, FileNotFoundError):  # the servers' scratch files go
            seen += path.read_bytes()
    assert b"execute_job" in seen
    database = psycopg2.connect(cluster.urls["SQUER_POSTGRES_URL"].replace("+psycopg2", ""))
    with database.cursor() as cursor:
        cursor.execute("select schema_to_xml('public', true, true, '')")
        seen += cursor.fetchone()[0].encode()
    database.close()
    assert [name for name, word in cluster.passwords.items() if word.encode() in seen] == []


def test_a_cluster_that_is_not_set_up_is_refused_with_the_reason(served):
    served.suite(numbered(2))
    assert "sets up no cluster" in served.refusal(cluster=True)
    assert "sets up no cluster" in served.cli("worker", status=2).stderr
    assert "without --cluster" in served.refusal(cluster=True, limit=1)
    settings = cluster_setup.BLOCKS["dagster.yaml"]
    served.write("dagster.yaml", settings)
    assert "dagster.yaml needs SQUER_" in served.refusal(cluster=True)
    url = "redis://:dummy-word@127.0.0.1:1"
    served.write("dagster.yaml", settings.replace("{env: SQUER_REDIS_URL}", url))
    assert "holds a password" in served.refusal(cluster=True)
    assert "dummy-word" not in (served.root / "lakehouse/dagster/dagster.yaml").read_text()


HOLDER = """
import sys
from pathlib import Path
from squer_assets.providers.limits import Budget, Caps
from squer_assets.providers.openai import OpenAI

budget = Budget(Caps(Path(sys.argv[1]), 1.0), OpenAI(model="m"))
print(budget.try_reserve(eval(sys.argv[2])), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(("cost", "left"), [(0.75, 0.25), (None, 1.0)])
def test_a_killed_process_does_not_keep_others_waiting_on_the_budget(tmp_path, cost, left):
    """Its call counts at its worst cost. One of unknown cost had only kept the others out."""
    ledger = tmp_path / "shared.caps"
    budget = Budget(Caps(ledger, 1.0), OpenAI(model="m"))
    command = [sys.executable, "-c", HOLDER, ledger, str(cost)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert budget.try_reserve(0.5) is None
        holder.kill()
    with pytest.raises(CapReached):
        budget.try_reserve(left + 0.01)
    assert budget.try_reserve(left) == left

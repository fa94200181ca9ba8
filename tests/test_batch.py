"""OpenAI's Batch API, against a fake with its files, batches and shuffled results."""

import json
import threading

import pytest
from fake_service import Seen, echo, failure
from helpers import numbered, until


class BatchService:
    def __init__(self):
        self.files, self.batches = {}, []
        self.ending, self.fails = "completed", lambda prompt: False
        self.after_create = lambda batch: batch

    def __call__(self, seen):
        path = seen.path.partition("?")[0].removeprefix("/v1/").split("/")
        match seen.method, *path:
            case "POST", "files":
                assert b"\r\n\r\nbatch\r\n" in seen.raw
                lines = [line for line in seen.raw.splitlines() if line.startswith(b"{")]
                return {"id": self.keep(list(map(json.loads, lines)))}
            case "POST", "batches":
                self.batches.append({"id": f"b{len(self.batches)}", **seen.body})
                return self.after_create(self.batches[-1])
            case "GET", "batches":
                return {"data": self.batches, "has_more": False}
            case "GET", "batches", name:
                return self.finish(self.batches[int(name[1:])])
            case "GET", "files", name, "content":
                return 200, "\n".join(map(json.dumps, self.files[name])).encode(), {}

    def keep(self, lines):
        self.files[name := f"file{len(self.files)}"] = lines
        return name

    def finish(self, batch):
        good, bad = [], []
        for line in reversed(self.files[batch["input_file_id"]]):
            assert line["url"] == batch["endpoint"] == "/v1/chat/completions"
            request = Seen("POST", "", {}, json.dumps(line["body"]))
            if not self.fails(request.prompt):
                response = {"status_code": 200, "body": echo(request, usage=(1000, 100))}
                good.append({"custom_id": line["custom_id"], "response": response})
            elif self.ending == "completed":
                response = {"status_code": 500, "body": failure(500)[1]}
                bad.append({"custom_id": line["custom_id"], "response": response})
        files = {"output_file_id": self.keep(good), "error_file_id": self.keep(bad)}
        return {**batch, "status": self.ending, **files}

    @property
    def sizes(self):
        return [len(self.files[batch["input_file_id"]]) for batch in self.batches]


@pytest.fixture
def api(project, service):
    service.reply = BatchService()
    project.models(m=service.model(model="gpt-5.5", batch=True, params={"max_tokens": 100}))
    project.suite(numbered(10))
    return service.reply


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS", 4), ("MAX_BYTES", 1000)])
def test_split_joined_on_id_and_half_price(project, api, monkeypatch, limit, value):
    monkeypatch.setattr(f"squer_assets.providers.openai_batch.{limit}", value)
    assert project.run().table["value"].item() == 1
    assert api.sizes == [4, 4, 2]
    assert project.one("select cost_usd, latency_p95_ms from runs") == (pytest.approx(0.04), None)


@pytest.mark.parametrize("ending", ["completed", "expired"])
def test_partial_results_are_kept_and_only_the_rest_is_sent_again(project, api, ending):
    api.ending, api.fails = ending, lambda prompt: prompt[-1] in "37"
    assert project.run(status=3).table["coverage"].item() == 0.8
    api.fails = lambda prompt: False
    project.run()
    assert api.sizes == [10, 2]


@pytest.mark.parametrize("moment", ["as it is created", "while it runs"])
def test_a_restart_picks_the_batch_up(project, service, api, moment):
    killed = threading.Event()
    api.ending = "in_progress"
    if moment == "as it is created":
        api.after_create = lambda batch: killed.wait(60) and None
    process = project.start("run")
    until(lambda: api.batches and (moment != "while it runs" or len(api.files) > 1))
    process.kill()
    process.communicate()
    killed.set()
    api.ending = "completed"
    assert project.run().table["value"].item() == 1
    assert api.sizes == [10]


def test_a_lost_reply_does_not_submit_twice(project, api):
    api.after_create = lambda batch: None
    project.run()
    assert api.sizes == [10]


def test_caps_hold_for_batches(project, api):
    project.run(max_calls=6, status=3)
    assert api.sizes == [6]

"""What goes to an OpenAI-compatible service, and what its replies mean."""

import json
import os

import pytest
from fake_service import completion, echo, failure
from helpers import numbered

from squer_assets.providers import Request, create_provider

TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{broken"}}
SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def test_what_the_model_did_is_scored(served, service):
    replies = {
        "think": (completion("<think>Oslo?</think>Bern"), "ok", "Bern", "Oslo?", 0),
        "opened": (completion("Bern?</think>\nOslo"), "ok", "Oslo", "Bern?", 1),
        "unclosed": (completion("<think>Oslo"), "cut_off", "", "Oslo", 0),
        "field": (completion("Oslo", reasoning_content="hm"), "ok", "Oslo", "hm", 1),
        "length": (completion(None, "length"), "cut_off", "", None, 0),
        "empty": (completion(""), "empty", "", None, 0),
        "refusal": (completion(None, refusal="No."), "refused", "No.", None, 0),
        "filtered": (completion(None, "content_filter"), "refused", "", None, 0),
        "blocked": (failure(400, "content_filter"), "refused", "", None, 0),
        "tool": (completion(None, "tool_calls", tool_calls=[CALL]), "ok", "", None, 0),
        "parts": (
            completion([{"type": "text", "text": "Oslo"}], None, usage=None),
            "ok",
            "Oslo",
            None,
            1,
        ),
        "surrogate": (completion("hi \ud83e"), "ok", "hi \ufffd", None, 0),
    }
    service.reply = lambda seen: replies[seen.prompt][0]
    served.suite(
        [{"id": name, "input": name, "reference": "Oslo"} for name in replies], metrics=["contains"]
    )
    report = served.cli("run").stdout
    query = """select case_id, o.status, output, reasoning, value
        from outputs o join scores using (case_id)"""
    assert {name: rest for name, *rest in served.sql(query)} == {
        name: list(expected) for name, (_, *expected) in replies.items()
    }
    assert len(service.requests) == len(replies)
    for line in ("1 answer (8%) empty", "3 answers (25%) refused", "2 answers (17%) cut off"):
        assert line in report
    assert served.one("select output_tokens from outputs where case_id = 'length'") == 5
    assert served.one("select input_tokens from outputs where case_id = 'parts'") is None
    assert json.loads(served.one("select data from outputs where case_id = 'tool'")) == {
        "tool_calls": [CALL]
    }


def test_server_faults_are_retried_and_never_stored(served, service):
    faults = [
        completion(None),
        (200, b"<html>Hello</html>", {}),
        None,
        {"choices": []},
        failure(502),
    ]
    service.reply = lambda seen: faults.pop() if faults else echo(seen)
    served.suite(numbered(1))
    assert served.run().table["value"].item() == 1
    assert len(service.requests) == 6


def test_a_rejected_request_is_not_retried_and_stops_no_other(served, service):
    too_long = failure(400, "context_length_exceeded", "Too long.")
    service.reply = lambda seen: too_long if seen.prompt.endswith("1") else echo(seen)
    served.suite(numbered(4))
    assert served.run(status=3).table["coverage"].item() == 0.75
    assert len(service.requests) == 4


def test_tools_and_structured_output_in_chat_completions(project, service):
    wrapped = {"type": "function", "function": TOOL}
    project.models(
        m=service.model(tools=[wrapped], json_schema=SCHEMA, params={"max_tokens": 9, "seed": None})
    )
    project.suite([{"input": "q", "reference": "q"}])
    project.run()
    assert service.requests[0].body == {
        "model": "m",
        "messages": [{"role": "user", "content": "q"}],
        "max_tokens": 9,
        "tools": [wrapped],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": SCHEMA, "strict": True},
        },
    }


@pytest.mark.parametrize(
    ("entry", "route", "cap"),
    [
        ({"model": "gpt-5.5"}, "/chat/completions", "max_completion_tokens"),
        (
            {"model": "d", "base_url": "https://x.openai.azure.com/openai/v1/"},
            "/chat/completions",
            "max_completion_tokens",
        ),
        ({"model": "gpt-5.5-pro"}, "/responses", "max_output_tokens"),
        ({"model": "gpt-6-astra", "tools": [TOOL]}, "/responses", "max_output_tokens"),
    ],
)
def test_hosted_models_get_the_api_and_the_cap_that_they_take(entry, route, cap):
    provider = create_provider({"provider": "openai", "params": {"max_tokens": 9}, **entry})
    body = provider.body(Request([{"role": "user", "content": "q"}]))
    assert (provider.route, body[cap], "max_tokens" in body) == (route, 9, False)


def test_the_responses_api(project, service):
    def message(**part):
        return {"type": "message", "role": "assistant", "content": [part]}

    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}
    call = {"type": "function_call", "call_id": "c1", **CALL["function"]}
    replies = {
        "text": {"output": [thought, message(type="output_text", text="Oslo")]},
        "call": {"output": [call]},
        "refusal": {"output": [message(type="refusal", refusal="No.")]},
        "cut": {"output": [thought], "incomplete_details": {"reason": "max_output_tokens"}},
    }
    usage = {"input_tokens": 7, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 2}}
    service.reply = lambda seen: {
        "model": "m-1",
        "usage": usage,
        **replies[seen.body["input"][-1]["output"]],
    }
    params = {"reasoning_effort": "low"}
    project.models(
        m=service.model(api="responses", tools=[TOOL], json_schema=SCHEMA, params=params)
    )
    start = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
    ]
    project.suite(
        [
            {"id": name, "input": [*start, {"role": "tool", "tool_call_id": "c1", "content": name}]}
            for name in replies
        ],
        metrics=[],
    )
    project.run()
    assert project.sql(
        "select status, output, reasoning, data is not null from outputs order by case_id"
    ) == [
        ("ok", "", None, True),
        ("cut_off", "", "hm", False),
        ("refused", "No.", None, False),
        ("ok", "Oslo", "hm", False),
    ]
    assert project.one(
        "select distinct input_tokens, cached_tokens, model_version from outputs"
    ) == (7, 2, "m-1")
    seen = service.requests[0]
    assert (seen.path, seen.body["store"], seen.body["reasoning"]) == (
        "/v1/responses",
        False,
        {"effort": "low"},
    )
    assert seen.body["input"][1] == call
    assert seen.body["tools"][0]["name"] == "weather"
    assert seen.body["text"]["format"]["schema"] == SCHEMA


def test_the_openai_key_goes_only_where_it_is_named(project, service):
    os.environ["OPENAI_API_KEY"] = "the-real-key"
    project.models(m=service.model(), named=service.model(model="n", api_key_env="OPENAI_API_KEY"))
    project.suite(numbered(1), models=["m", "named"])
    project.run()
    assert [seen.headers.get("authorization") for seen in service.requests] == [
        None,
        "Bearer the-real-key",
    ]


def test_a_planted_key_is_stored_and_shown_nowhere(project, service):
    key = "planted-3f9a1c77e2"
    project.write(".env", f"MY_CREDS={key}")
    project.write(
        "app.py",
        "import os\ndef f(messages, case, **_):\n    raise ValueError(os.environ['MY_CREDS'])",
    )
    project.models(
        m=service.model(api_key_env="MY_CREDS"),
        denied=service.model(model="denied", api_key_env="MY_CREDS"),
        own={"provider": "python", "function": "app:f", "params": {"token": key}},
    )
    project.suite(numbered(3), models=["m", "denied", "own"])

    def reply(seen):
        status = 401 if seen.body["model"] == "denied" else 400 if seen.prompt[-1] == "1" else 200
        return echo(seen) if status == 200 else failure(status, message=str(seen.headers))

    service.reply = reply
    done = project.cli("run", status=3)
    assert "HTTP 401" in done.stderr
    assert key not in done.stdout + done.stderr
    assert key not in str(project.sql("from outputs") + project.sql("from scores"))
    stored = [path for path in (project.root / "lakehouse").rglob("*") if path.is_file()]
    assert any(path.suffix == ".db" for path in stored)
    assert [path for path in stored if key.encode() in path.read_bytes()] == []


def test_a_moved_alias_is_pointed_out(served, service):
    served.suite(numbered(2))
    served.run()
    service.reply = lambda seen: echo(seen, model="m-2027")
    served.suite(numbered(3), version="1.1.0")
    assert "several model versions (m-2026 + m-2027)" in served.cli("run").stdout
    assert "has moved from m-2026 + m-2027 to m-2027" in served.cli("run", "--fresh").stdout
    versions = "select model_version from scores where dataset_version = '1.0.0'"
    assert served.column(versions) == ["m-2026"] * 2


def test_cases_that_are_always_rejected_do_not_keep_a_new_metric_from_the_rest(served, service):
    answers = iter([completion("0")])
    service.reply = lambda _: next(answers, failure(400, "context_length_exceeded", "Too long."))
    served.models(m=service.model(concurrency=1))
    served.suite(numbered(30))
    served.run(status=3)
    served.suite(metrics=["exact_match", "token_f1"])
    assert served.run(status=3).failures == {}
    assert set(served.totals()) == {"exact_match", "token_f1"}

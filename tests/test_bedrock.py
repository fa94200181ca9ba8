"""Bedrock, through the real boto3 client and a fake whose replies fit botocore's model."""

import json

import botocore.session
import pytest
from botocore.validate import validate_parameters
from helpers import numbered

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
TOOL = {"name": "weather", "description": "Look it up.", "parameters": {"type": "object"}}


def converse(*blocks, stop="end_turn", **usage):
    body = {
        "output": {"message": {"role": "assistant", "content": list(blocks)}},
        "stopReason": stop,
        "usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100, **usage},
        "metrics": {"latencyMs": 5},
    }
    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    validate_parameters(body, model.operation_model("Converse").output_shape)
    return body


def error(status, name, message="It failed."):
    return status, {"message": message}, {"x-amzn-ErrorType": name}


def use_bedrock(project, service, **settings):
    entry = {"provider": "bedrock", "model": MODEL, "region": "us-east-1"}
    project.models(m={**entry, "endpoint_url": service.origin, **settings})


def test_blocks_are_joined_and_priced(project, service):
    thought = {"reasoningContent": {"reasoningText": {"text": "Oslo?"}}}
    use = {"toolUse": {"toolUseId": "t1", "name": "weather", "input": {"city": "Bern"}}}
    replies = {
        "a": converse(thought, {"text": "Be"}, {"text": "rn"}, cacheReadInputTokens=500),
        "b": converse(use, stop="tool_use"),
        "c": converse(thought, stop="max_tokens"),
        "d": converse({"text": "Blocked."}, stop="guardrail_intervened"),
    }
    service.reply = lambda seen: replies[seen.prompt[0]["text"]]
    params = {"max_tokens": 50, "stop": "END", "top_k": 5, "tool_choice": "required"}
    use_bedrock(project, service, params=params, tools=[TOOL], json_schema={"type": "object"})
    project.suite([{"id": k, "input": k, "reference": "Bern"} for k in replies], system="Be brief.")
    assert project.run().table["value"].item() == 0.25
    rows = project.sql(
        "select output, reasoning, status, data, input_tokens, cost_usd from outputs "
        "order by case_id"
    )
    assert [row[:3] for row in rows] == [
        ("Bern", "Oslo?", "ok"),
        ("", None, "ok"),
        ("", "Oslo?", "cut_off"),
        ("Blocked.", None, "refused"),
    ]
    assert json.loads(json.loads(rows[1][3])["tool_calls"][0]["function"]["arguments"]) == {
        "city": "Bern"
    }
    assert rows[0][4:] == (1500, pytest.approx((1000 * 3.3 + 500 * 0.33 + 100 * 16.5) / 1e6))
    seen = service.requests[0]
    assert seen.headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert seen.body["system"] == [{"text": "Be brief."}]
    assert seen.body["inferenceConfig"] == {"maxTokens": 50, "stopSequences": ["END"]}
    assert seen.body["additionalModelRequestFields"] == {"top_k": 5}
    assert seen.body["toolConfig"]["toolChoice"] == {"any": {}}


def test_a_trace_with_tools_becomes_alternating_turns(project, service):
    call = {"id": "t1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "t1", "content": "rain"},
        {"role": "user", "content": "And?"},
    ]
    service.reply = lambda _: converse({"text": "rain"})
    use_bedrock(project, service, tools=[TOOL])
    project.suite([{"input": chat, "reference": "rain"}])
    project.run()
    turns = service.requests[0].body["messages"]
    assert [[next(iter(block)) for block in turn["content"]] for turn in turns] == [
        ["text"],
        ["toolUse"],
        ["toolResult", "text"],
    ]


def test_only_our_layer_retries(project, service):
    faults = [error(429, "ThrottlingException"), error(503, "ServiceUnavailableException"), None]
    service.reply = lambda _: faults.pop() if faults else converse({"text": "0"})
    use_bedrock(project, service)
    project.suite(numbered(1))
    project.run(max_calls=1, status=3)
    assert len(service.requests) == 1
    assert project.run().table["value"].item() == 1
    assert len(service.requests) == 4


@pytest.mark.parametrize(
    "fault",
    [
        error(403, "AccessDeniedException"),
        error(404, "ResourceNotFoundException"),
        error(400, "ValidationException", "The provided model identifier is invalid."),
    ],
)
def test_hopeless_errors_stop_at_once(project, service, fault):
    service.reply = lambda _: fault
    use_bedrock(project, service, concurrency=4)
    project.suite(numbered(200))
    assert fault[2]["x-amzn-ErrorType"] in project.run(status=3).failures["qa@1.0.0 m"]
    assert len(service.requests) <= 4

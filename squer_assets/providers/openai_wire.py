"""The bodies of Chat Completions and Responses, in both directions."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from squer_assets.errors import SquerError
from squer_assets.providers.base import Reply, Status
from squer_assets.providers.chat import ChatProvider, text_of, tool_data
from squer_assets.providers.failures import Lost, Rejected, Stop, for_status

Json = dict[str, Any]

_ENDINGS: dict[str | None, Status] = {
    "length": "cut_off",
    "max_output_tokens": "cut_off",
    "content_filter": "refused",
}
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")
_HOPELESS = (
    "insufficient_quota",
    "billing_not_active",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "model_not_found",
    "invalid_api_key",
    "unknown_parameter",
    "unsupported_parameter",
    "unsupported_value",
)


def _schema_format(schema: Json) -> Json:
    """A bare schema is sent in strict mode if it forbids other keys, as that mode demands."""
    if "schema" in schema:
        return {"name": "answer", **schema}
    strict = schema.get("additionalProperties") is False
    return {"name": "answer", "schema": schema, "strict": strict}


def chat_options(model: ChatProvider, *, hosted: bool) -> Json:
    options = {"model": model.model, **model.params}
    if hosted and "max_tokens" in options:  # reasoning models reject the old name
        options["max_completion_tokens"] = options.pop("max_tokens")
    if model.tools:
        options["tools"] = [{"type": "function", "function": tool} for tool in model.tools]
    if model.json_schema:
        form = _schema_format(model.json_schema)
        options["response_format"] = {"type": "json_schema", "json_schema": form}
    return options


def responses_options(model: ChatProvider) -> Json:
    options = {"model": model.model, "store": False, **model.params}
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["max_output_tokens"] = options.pop(name)
    if "reasoning_effort" in options:
        effort = options.pop("reasoning_effort")
        options["reasoning"] = {**model.params.get("reasoning", {}), "effort": effort}
    if model.tools:
        options["tools"] = [{"type": "function", "strict": False, **tool} for tool in model.tools]
    if model.json_schema:
        form = {"type": "json_schema", **_schema_format(model.json_schema)}
        options["text"] = {**model.params.get("text", {}), "format": form}
    return options


def responses_input(messages: list[Json]) -> list[Json]:
    items = []
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "tool":
            output = {"call_id": message.get("tool_call_id"), "output": text_of(content)}
            items.append({"type": "function_call_output", **output})
        elif isinstance(content, list) and role != "assistant":
            items.append({"role": role, "content": [_input_part(part) for part in content]})
        elif content:
            items.append({"role": role, "content": text_of(content)})
        items += [
            {"type": "function_call", "call_id": call["id"], **call["function"]}
            for call in message.get("tool_calls") or ()
        ]
    return items


def _input_part(part: Json) -> Json:
    if part.get("type") == "image_url":
        image = part["image_url"]
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    return {**part, "type": "input_text"} if part.get("type") == "text" else part


def read_reply(body: Any) -> Reply:
    """The answer in the body of a 200 from either API."""
    try:
        return _with_usage(_read_chat(body) if "choices" in body else _read_response(body), body)
    except Lost as error:
        lost = error
    except (KeyError, IndexError, TypeError, AttributeError):
        lost = Lost(f"the reply holds no answer: {str(body)[:200]}")
    with suppress(TypeError, AttributeError):
        bill = _with_usage(Reply(""), body).checked()
        lost.bill = bill if bill.usage else None
    raise lost


def _read_chat(body: Json) -> Reply:
    choice = body["choices"][0]
    message, ending = choice.get("message") or {}, choice.get("finish_reason")
    calls = [
        (call.get("id"), call["function"]["name"], call["function"].get("arguments", ""))
        for call in message.get("tool_calls") or ()
    ]
    refusal, content = message.get("refusal"), message.get("content")
    status = "refused" if refusal else _ENDINGS.get(ending, "ok")
    if ending in ("error", "abort") or (content is None and status == "ok" and not calls):
        raise Lost(f"the reply has no content, and its finish reason is {ending!r}")
    data = tool_data(calls)
    if choice.get("logprobs"):
        data = {**(data or {}), "logprobs": choice["logprobs"]}
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    return Reply(text_of(content or refusal), data, status, text_of(reasoning) or None)


def _read_response(body: Json) -> Reply:
    items = body["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    calls = [
        (item["call_id"], item["name"], item["arguments"])
        for item in items
        if item["type"] == "function_call"
    ]
    ending = (body.get("incomplete_details") or {}).get("reason")
    status = "refused" if refusal else _ENDINGS.get(ending, "ok")
    if body.get("status") == "failed" or (status == "ok" and not parts and not calls):
        raise Lost(f"the response has no content: {body.get('error') or body.get('status')}")
    thoughts = [item for item in items if item["type"] == "reasoning"]
    reasoning = "\n".join(text_of(item.get("content") or item.get("summary")) for item in thoughts)
    return Reply(text_of(parts) or refusal, tool_data(calls), status, reasoning.strip() or None)


def _with_usage(reply: Reply, body: Json) -> Reply:
    sent, received = ("prompt", "completion") if "choices" in body else ("input", "output")
    usage = body.get("usage") or {}
    details = usage.get(f"{sent}_tokens_details") or {}
    reply.input_tokens = usage.get(f"{sent}_tokens")
    reply.output_tokens = usage.get(f"{received}_tokens")
    reply.cached_tokens = details.get("cached_tokens")
    reply.cache_write_tokens = details.get("cache_write_tokens")
    reply.model_version = body.get("model")
    reply.system_fingerprint = body.get("system_fingerprint")
    return reply


def _error_of(body: Any) -> tuple[list[str], str]:
    error = body.get("error") or body if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return [], str(error)[:300]
    message = error.get("message") or error.get("detail") or error
    return [str(error.get("code")), str(error.get("type"))], str(message)[:500]


def read_failure(status: int, body: Any, headers: Mapping[str, str]) -> SquerError:
    codes, text = _error_of(body)
    message = f"HTTP {status}: {text}"
    if hopeless := [code for code in codes if code.endswith(_HOPELESS)]:
        return Stop(f"{message} ({hopeless[0]})")
    if status == 429 and text.startswith("Request too large"):  # larger than a minute's tokens
        return Rejected(message)
    return for_status(status, message, headers)


def read_result(status: int, body: Any, headers: Mapping[str, str]) -> Reply:
    """The answer to a request. A prompt that a filter blocked is a refusal, and is scored."""
    if status == 200:
        return read_reply(body)
    if status == 400 and any(code in _FILTERED for code in _error_of(body)[0]):
        return Reply("", status="refused", input_tokens=0, output_tokens=0)
    raise read_failure(status, body, headers)

"""The turns of a trace, as OpenAI's two APIs, Anthropic, Bedrock, Gemini and LangChain write them.

The `steps` view reads the same forms.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

Turn = Mapping[str, Any]

_ARGUMENTS = ("arguments", "kwargs", "args", "input", "parameters")
_WRAPPERS = ("function", "function_call", "functionCall", "toolUse")
_CALL_TYPES = ("function_call", "custom_tool_call", "mcp_call", "tool_use", "tool_call")
_BESIDE = ("name", "type", "id", "call_id", "index", "status", "result", "output")


class Call(NamedTuple):
    name: str | None
    arguments: dict[str, Any] | None  # None where they are not a JSON object
    strays: tuple[str, ...] = ()  # where no known key holds arguments, the keys that might


def call_of(given: Any) -> Call:
    if not isinstance(given, Mapping):
        return Call(str(given), {})
    call = _wrapped(given) or given
    name = None if call.get("name") is None else str(call["name"])
    filled = [key for key, value in call.items() if value is not None]
    arguments = next((call[key] for key in _ARGUMENTS if key in filled), None)
    if arguments is None:
        return Call(name, {}, tuple(key for key in filled if key not in _BESIDE))
    try:
        arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        arguments = None
    return Call(name, arguments if isinstance(arguments, dict) else None)


def _wrapped(item: Turn) -> Turn | None:
    return next((item[key] for key in _WRAPPERS if isinstance(item.get(key), Mapping)), None)


def _parts(turn: Turn) -> list[Turn]:
    parts = turn.get("content") or turn.get("parts")
    return [part for part in parts if isinstance(part, Mapping)] if isinstance(parts, list) else []


def calls_in(turn: Turn) -> list[Call]:
    """`tool_calls` stands for all of them, since LangChain repeats them in the content."""
    listed = turn.get("tool_calls") or [
        item for item in (turn, *_parts(turn)) if item.get("type") in _CALL_TYPES or _wrapped(item)
    ]
    return list(map(call_of, listed if isinstance(listed, list | tuple) else [listed]))


def role_of(turn: Turn) -> str:
    role = str(turn.get("role") or ("content" in turn and turn.get("type")) or "")
    return {"ai": "assistant", "model": "assistant", "human": "user"}.get(role, role)


def said_in(turn: Turn) -> Any:
    if not (parts := _parts(turn)):
        return turn.get("content") or ""
    return "".join(str(part.get("text") or "") for part in parts if not part.get("thought"))


def are_turns(value: Any) -> bool:
    """Whether it is a list of turns in which a model speaks or calls a tool."""
    return (
        isinstance(value, list)
        and all(isinstance(turn, Mapping) and ("role" in turn or "type" in turn) for turn in value)
        and any(role_of(turn) == "assistant" or calls_in(turn) for turn in value)
    )


def with_messages(value: Any) -> Any:
    """A trace that stands alone, or as the `output` of the Responses API, under `messages`."""
    is_wrapped = isinstance(value, Mapping) and "messages" not in value
    listed = value.get("output") if is_wrapped else value
    if not (isinstance(listed, list) and listed):
        return value
    turns = list(map(dumped, listed))
    if not is_wrapped:
        is_chat = all(isinstance(turn, Mapping) and "role" in turn for turn in listed)
        return {"messages": turns} if is_chat or are_turns(turns) else value
    if are_turns(turns) and all(turn.get("type") not in (None, "function") for turn in turns):
        return {name: value[name] for name in value if name != "output"} | {"messages": turns}
    return value


def dumped(message: Any) -> Any:
    return message.model_dump() if hasattr(message, "model_dump") else message


def own_turns(turns: list[Turn], given: Any) -> list[Turn]:
    """Without the opening turns that repeat the conversation `given`, or the end of it."""
    if not are_turns(given):
        return turns
    earlier, marks = list(_marks(given).values()), _marks(turns)
    opening = list(marks.values())
    for size in range(min(len(earlier), len(opening)), 1, -1):
        if opening[:size] == earlier[-size:] and "user" in opening[:size]:
            return turns[list(marks)[size - 1] + 1 :]
    return turns


def _marks(turns: list[Turn]) -> dict[int, Any]:
    """What tells turns apart, by position. An app may reword the user's, and add instructions."""
    return {
        index: role if role == "user" else (role, said_in(turn), calls_in(turn))
        for index, turn in enumerate(turns)
        if (role := role_of(turn)) not in ("system", "developer")
    }

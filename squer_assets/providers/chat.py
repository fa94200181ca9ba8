"""What the hosted chat APIs share: tools, structured output and a price from the table."""

from typing import Any

from pydantic import Field, field_validator

from squer_assets.providers.base import Provider


class ChatProvider(Provider):
    operational = Provider.operational | {"priced_as"}

    model: str
    concurrency: int = Field(64, ge=1, le=4096)
    timeout: float = Field(600, gt=0)
    tools: list[dict[str, Any]] | None = None  # each {name, description, parameters}
    json_schema: dict[str, Any] | None = None
    priced_as: str | None = None  # the price table's name for a deployment or an ARN

    def fingerprint(self) -> dict[str, Any]:
        """The order of a schema's properties decides what the model writes first."""
        orders = _property_orders([self.json_schema, self.tools, self.params])
        return {**super().fingerprint(), **({"property_order": orders} if orders else {})}

    @field_validator("tools")
    @classmethod
    def _functions(cls, tools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        functions = [dict(tool.get("function", tool)) for tool in tools or []]
        for function in functions:
            function.pop("type", None)
            if "name" not in function:
                raise ValueError("each tool needs a `name`")
        return functions or None

    @field_validator("params")
    @classmethod
    def _ours(cls, params: dict[str, Any]) -> dict[str, Any]:
        """Unset values are left out, and 1.0 is 1, so that neither makes a new call."""
        for name in ("model", "messages", "input", "stream", "n"):
            if name in params:
                advice = "set `samples` in the suite" if name == "n" else "SQUER sets it"
                raise ValueError(f"{name!r} cannot be given here: {advice}")
        return {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in params.items()
            if value is not None
        }


def _property_orders(value: Any) -> list[list[str]]:
    if isinstance(value, dict):
        own = [list(value["properties"])] if isinstance(value.get("properties"), dict) else []
        return own + _property_orders([value[key] for key in sorted(value)])
    items = value if isinstance(value, list) else []
    return [order for item in items for order in _property_orders(item)]


def tool_data(calls: list[tuple[str | None, str, str]]) -> dict[str, Any] | None:
    """Calls (id, name, arguments as JSON text) in Chat Completions' form, whatever the API."""
    listed = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    return {"tool_calls": listed} if listed else None


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return "" if content is None else str(content)

"""The one interface that every provider has."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from squer_assets.errors import SettingError
from squer_assets.providers.failures import Rejected
from squer_assets.providers.prices import Prices, Usage
from squer_assets.registry import Plugin, Registry
from squer_assets.turns import are_turns, dumped, own_turns, role_of, said_in, with_messages

Status = Literal["ok", "empty", "refused", "cut_off"]
_DATA_KEYS = ("contexts", "messages", "tool_calls", "state")  # which may stand beside `output`
_TOKEN_CAPS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxTokens",
    "max_new_tokens",
)


@dataclass(slots=True)
class Request:
    messages: list[dict[str, Any]]
    case: dict[str, Any] = field(default_factory=dict)  # empty unless the provider `reads_case`
    sample: int = 0
    key: str = ""  # stands for all that the answer depends on


@dataclass(slots=True)
class Reply:
    output: str
    data: Any = None  # anything JSON can hold: contexts, tool calls, probabilities
    status: Status = "ok"
    reasoning: str | None = None
    model_version: str | None = None
    system_fingerprint: str | None = None
    latency_ms: float | None = None
    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None  # reasoning included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None

    @classmethod
    def of(cls, value: Any, asked: list[dict[str, Any]] | None = None) -> "Reply":
        """A reply from text, a number, a trace, or a mapping with `output` and other fields.

        A trace may begin with the messages `asked`, which are no part of the reply.
        """
        if isinstance(value, Reply):
            return value
        if value is None:
            raise Rejected("no answer: expected text or {output, data, cost_usd}, and got None")
        value = with_messages(value)
        if not (isinstance(value, Mapping) and ("output" in value or _is_trace(value))):
            return cls(_output_text(value))
        if beside := {name: value[name] for name in _DATA_KEYS if name in value}:
            if turns := list(map(dumped, beside.get("messages") or [])):
                if odd := [type(m).__name__ for m in turns if not isinstance(m, Mapping)]:
                    raise Rejected(f"a message is a mapping or a pydantic model, and got {odd[0]}")
                turns = beside["messages"] = own_turns(turns, asked)
            said = (said_in(m) for m in reversed(turns) if role_of(m) == "assistant")
            rest = {name: value[name] for name in value if name not in beside}
            value = {
                "output": next(filter(None, said), ""),
                **rest,
                "data": {**(value.get("data") or {}), **beside},
            }
        if value["output"] is None:
            raise Rejected("no answer: `output` is None")
        if stray := set(value) - set(cls.__slots__):
            raise Rejected(f"the answer has the unknown keys {sorted(stray)}; put them in `data`")
        try:
            return _REPLY.validate_python({**value, "output": _output_text(value["output"])})
        except ValidationError as error:
            fault = error.errors()[0]
            raise Rejected(f"the answer's {fault['loc'][0]}: {fault['msg']}") from None

    def checked(self) -> "Reply":
        """Figures that are not numbers become unknown, so that the answer can still be stored."""
        for name, kind in _FIGURES.items():
            if (value := getattr(self, name)) is not None:
                try:
                    number = kind(value)
                except (TypeError, ValueError, OverflowError):
                    number = -1
                setattr(self, name, number if 0 <= number < 2**53 else None)
        for name in ("reasoning", "model_version", "system_fingerprint"):
            if not isinstance(value := getattr(self, name), str | None):
                setattr(self, name, str(value))
        return self

    @property
    def usage(self) -> Usage | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        cached, written = self.cached_tokens or 0, self.cache_write_tokens or 0
        return Usage(self.input_tokens, self.output_tokens, cached, written)

    def settle(self) -> "Reply":
        """Move inline reasoning out of the output, and name an empty answer as one."""
        self.output = (
            self.output if isinstance(self.output, str) else _output_text(self.output or "")
        )
        thought, closed, answer = self.output.partition("</think>")
        opened = thought.lstrip().startswith("<think>")
        if opened or (closed and "<think>" not in thought):  # some templates open it themselves
            self.reasoning = thought.strip().removeprefix("<think>").strip()
            self.output = answer.lstrip()
            self.status = self.status if closed else "cut_off"
        if self.status == "ok" and self.data is None and not self.output.strip():
            self.status = "empty"
        return self


_REPLY = TypeAdapter(Reply)
_KEYS = {*_DATA_KEYS, *Reply.__slots__}
_FIGURES: dict[str, Any] = {name: int for name in Reply.__slots__ if name.endswith("_tokens")} | {
    "latency_ms": float,
    "cost_usd": float,
}


def _is_trace(value: Mapping[str, Any]) -> bool:
    is_listed = isinstance(value.get("messages", value.get("tool_calls")), list)
    return is_listed and set(value) <= _KEYS


def holds_trace(value: Any) -> bool:
    """Whether a value that may as well be an answer in JSON has the shape of a trace."""
    if not isinstance(value, Mapping):
        return are_turns(value)
    value = with_messages(value)
    if "output" in value:
        return set(value) <= _KEYS and not set(value).isdisjoint(_DATA_KEYS)
    return _is_trace(value) and all(isinstance(m, Mapping) for m in value.get("messages", ()))


def plain(value: Any) -> Any:
    """For `json.dumps`: arrays and models as the values that they hold."""
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


def _output_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping | list | tuple | int | float) or hasattr(value, "tolist"):
        return json.dumps(value, ensure_ascii=False, default=plain)
    raise Rejected(f"expected text or {{output, data, cost_usd}}, and got {type(value).__name__}")


class Provider(Plugin):
    """Subclass it, set `name`, write `send_prompt`, and declare settings as pydantic fields."""

    reads_case: ClassVar[bool] = False  # whether requests carry the case's columns
    is_free: ClassVar[bool] = False  # whether calls stand outside any budget
    # Settings that cannot change an answer. Every other one is part of the fingerprint.
    operational: ClassVar[frozenset[str]] = frozenset(
        {"concurrency", "timeout", "requests_per_minute", "tokens_per_minute", "prices"}
    )

    model: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    version: str | None = None
    concurrency: int = Field(8, ge=1, le=4096)
    timeout: float | None = Field(None, gt=0)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    prices: Prices | None = None

    _root: Path = Path()
    _threads: ThreadPoolExecutor | None = None

    @field_validator("params")
    @classmethod
    def _numeric_caps(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name in _TOKEN_CAPS:
            if not isinstance(params.get(name), int | float | None):
                raise ValueError(f"{name} must be a number")
        return params

    def send_prompt(self, request: Request) -> Any:
        """Answer one request with text or a Reply. It may be `async`; if not, threads run it."""
        raise NotImplementedError("a provider needs a `send_prompt` method")

    def check(self) -> None:
        """Raise InputError for what would make every call fail. It runs before the first call."""

    @asynccontextmanager
    async def session(self) -> AsyncIterator[None]:
        """Holds what the calls of one run share, such as a connection pool."""
        # Threads are made as they are needed, and a call that has timed out keeps its own.
        self._threads = ThreadPoolExecutor(8192, "squer-call")
        try:
            yield
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def invoke(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function, async or not, without holding up the other calls."""
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        result = await asyncio.get_running_loop().run_in_executor(self._threads, function, *args)
        return await result if inspect.isawaitable(result) else result

    def fingerprint(self) -> dict[str, Any]:
        """All that an answer depends on, apart from the request."""
        settings = self.model_dump(mode="json", exclude=set(self.operational), exclude_none=True)
        return {"provider": self.name, **settings, "source": self.source_hash}

    @property
    def is_reusable(self) -> bool:
        """Whether the fingerprint can be trusted beyond the run that it was taken for."""
        return True

    @property
    def endpoint(self) -> str:
        """Models with one endpoint share their limits of requests and tokens a minute."""
        return self.name

    @property
    def model_version(self) -> str:
        """Stands in where replies name no version."""
        return "@".join(filter(None, [self.model or self.name, self.version]))

    @property
    def token_cap(self) -> int | None:
        """To some servers, a cap of -1 or 0 is none."""
        caps = (self.params.get(name) or 0 for name in _TOKEN_CAPS)
        return next((int(cap) for cap in caps if cap > 0), None)

    def price(self, usage: Usage | None) -> float | None:
        """The cost of a call in dollars, or None where it is unknown."""
        return self.prices.of(usage) if self.prices else None


PROVIDERS: Registry[Provider] = Registry("provider")
register_provider = PROVIDERS.register


def create_provider(entry: Mapping[str, Any], root: Path = Path()) -> Provider:
    """The provider that a model's entry describes. Its paths start from the project's `root`."""
    settings = dict(entry)
    if "api_key" in settings:
        message = "keep the key in .env, and name its variable with `api_key_env`"
        raise SettingError(message, "api_key")
    if "provider" not in settings:
        raise SettingError(f"a model needs `provider:`, one of {', '.join(PROVIDERS.classes)}")
    provider = PROVIDERS.create(str(settings.pop("provider")), settings)
    provider._root = root
    return provider

"""OpenAI, Azure, and any server that speaks their API."""

import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from squer_assets.errors import InputError, redact
from squer_assets.providers import openai_wire as wire
from squer_assets.providers.base import Reply, Request, register_provider
from squer_assets.providers.chat import ChatProvider
from squer_assets.providers.failures import Lost, Stop, Unreachable
from squer_assets.providers.prices import Usage, table_price

OFFICIAL = "https://api.openai.com/v1"
_JSON = {"Content-Type": "application/json"}


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("leave out any password or query, and name the key with `api_key_env`")
    return url.rstrip("/").removesuffix("/chat/completions")


@register_provider
class OpenAI(ChatProvider):
    name = "openai"
    operational = ChatProvider.operational | {"api_key_env", "batch", "base_url", "api"}

    base_url: str | None = None
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    api: Literal["chat", "responses"] | None = None
    batch: bool = False

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        return url and _checked_url(url)

    @cached_property
    def endpoint(self) -> str:
        try:
            return self.base_url or _checked_url(os.environ.get("OPENAI_BASE_URL") or OFFICIAL)
        except ValueError as error:
            raise InputError(f"OPENAI_BASE_URL: {error}") from None

    @cached_property
    def is_hosted(self) -> bool:
        return (urlsplit(self.endpoint).hostname or "").endswith((".openai.com", ".azure.com"))

    @cached_property
    def route(self) -> str:
        """OpenAI serves some models, and tools for newer ones, only through Responses."""
        needed = self.is_hosted and (self.tools or re.search(r"-pro\b|codex", self.model))
        api = self.api or ("responses" if needed else "chat")
        return "/responses" if api == "responses" else "/chat/completions"

    @cached_property
    def key_variable(self) -> str | None:
        """OPENAI_API_KEY goes to no `base_url` but OpenAI's own, unless the entry names it."""
        return self.api_key_env or ("OPENAI_API_KEY" if self.base_url in (None, OFFICIAL) else None)

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable or "", "").strip()

    def fingerprint(self) -> dict[str, Any]:
        return {**super().fingerprint(), "endpoint": self.endpoint + self.route}

    def check(self) -> None:
        if not self.key and (self.api_key_env or self.is_hosted):
            if self.key_variable is None:
                raise InputError(
                    f"name the variable with the key of {self.endpoint} in api_key_env"
                )
            raise InputError(f"{self.key_variable} is not set. Put it in .env or the environment.")

    def price(self, usage: Usage | None) -> float | None:
        if self.prices or usage is None:
            cost = super().price(usage)
        else:
            name, tier = self.priced_as or self.model, self.params.get("service_tier")
            cost = table_price(usage, name, "openai", self.endpoint, tier)
        return cost and cost / 2 if self.batch else cost

    @cached_property
    def options(self) -> dict[str, Any]:
        if self.route == "/responses":
            return wire.responses_options(self)
        return wire.chat_options(self, hosted=self.is_hosted)

    def body(self, request: Request) -> dict[str, Any]:
        if self.route == "/responses":
            return {**self.options, "input": wire.responses_input(request.messages)}
        return {**self.options, "messages": request.messages}

    @cached_property
    def http(self) -> Any:
        from urllib.request import getproxies, proxy_bypass

        import aiohttp

        url = urlsplit(self.endpoint)
        direct = url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            proxy=None if direct else getproxies().get(url.scheme),
            timeout=aiohttp.ClientTimeout(connect=5, ceil_threshold=10),
        )

    @asynccontextmanager
    async def session(self) -> AsyncIterator[None]:
        try:
            async with self.http:
                yield
        finally:
            del self.http

    async def send_prompt(self, request: Request) -> Reply:
        status, raw, headers = await self.exchange("POST", self.route, self.body(request))
        return wire.read_result(status, self.decode(status, raw), headers)

    async def exchange(
        self, method: str, route: str, body: Any = None
    ) -> tuple[int, bytes, Mapping[str, str]]:
        """One HTTP exchange. A dict is sent as JSON, and a redirect is never followed."""
        import aiohttp

        is_json = isinstance(body, dict)
        try:
            async with self.http.request(
                method,
                self.endpoint + route,
                data=json.dumps(body).encode() if is_json else body,
                headers=_JSON if is_json else None,
                allow_redirects=False,
            ) as response:
                return response.status, await response.read(), response.headers
        except aiohttp.ClientSSLError as error:
            raise Stop(f"{self.endpoint}: {error}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(f"cannot reach {self.endpoint}: {error}") from None
        except aiohttp.ClientError as error:
            raise Lost(f"the connection to {self.endpoint} was lost: {error}") from None

    def decode(self, status: int, raw: bytes) -> Any:
        """A body as JSON, or as text if it is not. Errors may quote the key, which is masked."""
        text = raw.decode(errors="replace")
        if status != 200:
            text = redact(text)
        try:
            return json.loads(text)
        except ValueError:
            return redact(text)

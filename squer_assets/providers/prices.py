"""What a call costs. An unknown price is None, never 0."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from squer_assets.registry import Settings


class Usage(NamedTuple):
    input: int  # the cached and written tokens are among these
    output: int
    cached: int = 0
    written: int = 0


class Prices(Settings):
    """A model's own prices in dollars: for a million tokens, or for a call."""

    input: float | None = Field(None, ge=0)
    output: float | None = Field(None, ge=0)
    cached_input: float | None = Field(None, ge=0)
    per_call: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.input is None) != (self.output is None) or self.input is self.per_call is None:
            raise ValueError("give `input` and `output` for a million tokens, or `per_call`")
        return self

    def of(self, usage: Usage | None) -> float | None:
        if self.input is None or self.output is None:
            return self.per_call
        if usage is None:
            return None
        cached_rate = self.input if self.cached_input is None else self.cached_input
        tokens = (usage.input - usage.cached) * self.input + usage.cached * cached_rate
        return (tokens + usage.output * self.output) / 1e6 + (self.per_call or 0)


@lru_cache
def _listing(model: str, seller: str, url: str | None) -> tuple[Any, Any] | None:
    from genai_prices import Usage as TableUsage
    from genai_prices import calc_price

    places: list[dict[str, Any]] = [{"provider_api_url": url}] if url else []
    for place in [*places, {"provider_id": seller}]:
        try:
            found = calc_price(TableUsage(input_tokens=1000, output_tokens=1000), model, **place)
        except LookupError:
            continue
        return (found.model, found.provider) if found.total_price else None
    return None


@lru_cache(maxsize=2**14)
def table_price(
    usage: Usage, model: str, seller: str, url: str | None = None, tier: str | None = None
) -> float | None:
    """The price in `genai-prices`: that of the service at `url`, or else `seller`'s."""
    if not (listing := _listing(model, seller, url)):
        return None
    from genai_prices import Usage as TableUsage

    counts = TableUsage(
        input_tokens=max(usage.input, usage.cached + usage.written),
        output_tokens=usage.output,
        cache_read_tokens=usage.cached or None,
        cache_write_tokens=usage.written or None,
    )
    context = {"service_tier": tier} if tier else None
    return float(listing[0].calc_price(counts, listing[1], price_context=context).total_price)

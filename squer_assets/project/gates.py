"""The gates that a suite can declare."""

from typing import Literal, Self

from pydantic import Field, model_validator

from squer_assets.registry import Settings

_ON_A_METRIC = ("min", "max", "max_regression")
_KINDS = (*_ON_A_METRIC, "min_coverage", "max_p95_ms", "max_cost_per_1k_usd")


class Gate(Settings):
    metric: str | None = None
    min: float | None = None
    max: float | None = None
    max_regression: float | None = Field(None, ge=0)
    min_coverage: float | None = Field(None, ge=0, le=1)
    max_p95_ms: float | None = Field(None, gt=0)
    max_cost_per_1k_usd: float | None = Field(None, ge=0)
    slice: str | None = None
    models: list[str] | None = None
    against: str = "baseline"  # or `previous`, or a file from `squer baseline save`
    unclear: Literal["pass", "fail"] = "pass"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a gate has exactly one of {', '.join(_KINDS)}")
        if self.kind in _ON_A_METRIC and not self.metric:
            raise ValueError(f"`{self.kind}` needs a `metric`")
        allowed = {"models", self.kind}
        allowed |= {"metric", "slice"} if self.kind in (*_ON_A_METRIC, "min_coverage") else set()
        allowed |= {"against", "unclear"} if self.kind == "max_regression" else set()
        if stray := sorted(self.model_fields_set - allowed):
            raise ValueError(f"`{stray[0]}` does not go with `{self.kind}`")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def limit(self) -> float:
        return float(getattr(self, self.kind))

    @property
    def title(self) -> str:
        words = {
            "min": "{metric} at least {limit:g}",
            "max": "{metric} at most {limit:g}",
            "max_regression": "{metric} no worse by over {limit:g}",
            "min_coverage": "coverage of {metric} at least {limit:g}",
            "max_p95_ms": "p95 latency at most {limit:g} ms",
            "max_cost_per_1k_usd": "cost at most ${limit:g} per 1,000",
        }[self.kind].format(metric=self.metric or "each metric", limit=self.limit)
        return f"{words}, by {self.slice}" if self.slice else words

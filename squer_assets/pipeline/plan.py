"""What a command would do, worked out without a call. This is where bad input is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from squer_assets.errors import InputError
from squer_assets.lake.answers import AnswerStore
from squer_assets.pipeline.attempts import last_attempt, next_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import history, standing_commit
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.generate import open_requests, paid_by
from squer_assets.pipeline.score import running, score_parts
from squer_assets.project import Project
from squer_assets.providers.limits import likely_tokens, prompt_bytes
from squer_assets.providers.prices import Usage

ASSUMED_OUTPUT_TOKENS = 256


@dataclass(frozen=True)
class Plan:
    cell: Cell
    calls: pl.DataFrame  # the rows of the cell's grid that need a call
    is_unchanged: bool = False

    @property
    def answers(self) -> int:
        return len(self.cell.cases) * self.cell.samples

    @property
    def reused(self) -> int:
        return 0 if self.cell.is_recorded else self.answers - len(self.calls)


def plan_cell(cell: Cell, commits: pl.DataFrame) -> Plan:
    last = last_attempt(cell)
    attempt = next_attempt(cell, last)
    if attempt is None or cell.is_recorded:
        is_unchanged = bool(not attempt and last and standing_commit(cell, last, commits))
        return Plan(cell, pl.DataFrame(), is_unchanged)
    wanted = open_requests(cell, last, attempt)
    store = AnswerStore(cell.lake, cell.fingerprint)
    todo = store.missing(wanted["request_key"], paid_by(cell, attempt))
    return Plan(
        cell, wanted.filter(pl.col("request_key").is_in(todo.implode())).unique("request_key")
    )


def make_plans(
    project: Project, suites: Sequence[str], models: Sequence[str], asking: Asking
) -> list[Plan]:
    """A model that none of the suites lists is run on them all."""
    if not (names := list(dict.fromkeys(suites or project.suite_paths))):
        raise InputError("There are no suites. Add datasets/NAME.yaml, or run `squer init`.")
    listed = {name: project.suite(name.partition("@")[0]).spec.models for name in names}
    guests = [model for model in models if not any(model in own for own in listed.values())]
    plans = []
    for name, own in listed.items():
        chosen = [model for model in [*own, *guests] if not models or model in models]
        if not chosen and not models:
            with project.suite(name.partition("@")[0]).file.at("models"):
                raise InputError(
                    f"{name} has no models. List some under `models:`, or use --model."
                )
        if chosen:
            eval_set = load_eval_set(project, name)
            cells = [Cell(project, eval_set, model, asking) for model in dict.fromkeys(chosen)]
            commits = history(cells[0].lake, eval_set.suite.name)
            plans += [plan_cell(cell, commits) for cell in cells]
    return plans


def without_repeats(plans: list[Plan]) -> list[Plan]:
    """A request that several cells need is made once, so count it for the first of them."""
    seen: dict[str, list[pl.DataFrame]] = {}
    lean = []
    for plan in plans:
        calls, cell = plan.calls, plan.cell
        if len(calls) and cell.provider.is_reusable and not cell.asking.fresh:
            earlier = seen.setdefault(cell.fingerprint, [])
            calls = calls.join(pl.concat([*earlier, calls.clear()]), on="request_key", how="anti")
            earlier.append(calls)
        lean.append(replace(plan, calls=calls))
    return lean


def check_ready(plan: Plan, budget_usd: float | None) -> None:
    """Refuse a cell whose calls are bound to fail, or cannot be held to the budget."""
    cell, provider = plan.cell, plan.cell.provider
    if plan.calls.is_empty():
        return
    with cell.project.models.at(cell.model):
        provider.check()
        if budget_usd is not None and not provider.is_free and provider.price(Usage(1, 1)) is None:
            raise InputError(
                f"a budget needs prices, and those of {cell.model} are unknown. Give it `prices: "
                "{input: …, output: …}` in dollars for a million tokens, or cap the calls instead."
            )


def check_metrics(plan: Plan) -> None:
    """Refuse a cell whose answers could not be scored. It loads the models that are needed."""
    cell, last = plan.cell, last_attempt(plan.cell)
    stored = score_parts(cell, last) if last and not next_attempt(cell, last) else {}
    for index, (name, metric) in enumerate(cell.metrics.items()):
        if name not in stored or not cell.lake.has("scores", cell.suite.name, stored[name]):
            with cell.suite.file.at("metrics", index), running(cell, metric):
                metric.check()


def estimate_cost(plan: Plan) -> float | None:
    """Input by its length. Output as in this model's stored answers, or else at its token cap."""
    cell, provider = plan.cell, plan.cell.provider
    if plan.calls.is_empty():
        return 0.0
    sample = list(cell.requests(plan.calls.sort("request_key").head(2_000)))
    sent = sum(likely_tokens(prompt_bytes(provider, request), request) for request in sample)
    seen = AnswerStore(cell.lake, cell.fingerprint).mean_output_tokens()
    received = seen or provider.token_cap or ASSUMED_OUTPUT_TOKENS
    each = provider.price(Usage(round(sent / len(sample)), round(received)))
    return None if each is None else each * len(plan.calls)

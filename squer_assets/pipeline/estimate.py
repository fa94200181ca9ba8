"""What `squer plan` shows: the calls that a command would make, and their cost."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from squer_assets.lake.answers import AnswerStore
from squer_assets.metrics.judged import Judged
from squer_assets.metrics.rag import ContextPrecision, Faithfulness
from squer_assets.pipeline.asking import Asked, Progress
from squer_assets.pipeline.attempts import last_attempt, next_attempt, outputs_of, stored_attempt
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.generate import answers_so_far
from squer_assets.pipeline.plan import Plan, unscored
from squer_assets.pipeline.references import unwritten
from squer_assets.pipeline.score import in_order, scores_of
from squer_assets.providers import Provider, Request
from squer_assets.providers.limits import likely_tokens, prompt_bytes
from squer_assets.providers.prices import Usage

ASSUMED_OUTPUT_TOKENS = 256
SAMPLED = 2_000  # requests whose size stands for all


class Line(NamedTuple):
    suite: str
    dataset_version: str
    model: str
    role: str  # answers, references, or what it judges
    calls: int
    reused: int
    estimated_cost_usd: float | None


def estimate(plans: list[Plan]) -> Iterator[Line]:
    """A request that several cells need is made once, and counted for the first of them."""
    seen: dict[str, list[pl.DataFrame]] = {}

    def asking(cell: Cell, role: str, calls: pl.DataFrame, answers: int) -> Line:
        if len(calls) and cell.provider.is_reusable and not cell.asking.fresh:
            earlier = seen.setdefault(cell.fingerprint, [])
            calls = calls.join(pl.concat([*earlier, calls.clear()]), on="request_key", how="anti")
            earlier.append(calls)
        sample = list(cell.requests(calls.sort("request_key").head(SAMPLED))) if len(calls) else []
        cost = _cost(cell.provider, cell.store, sample, len(calls))
        reused = 0 if cell.is_recorded else answers - len(calls)
        return Line(
            cell.suite.name, cell.eval_set.version, cell.model, role, len(calls), reused, cost
        )

    for cell in {plan.cell.eval_set.key: plan.cell for plan in plans}.values():
        if found := unwritten(cell.project, cell.eval_set, cell.asking.limit):
            writer, due = found
            todo = writer.store.missing(due["request_key"], None)
            calls = due.filter(pl.col("request_key").is_in(todo.implode())).unique("request_key")
            yield asking(writer, "references", calls, len(due))
    for plan in plans:
        yield asking(plan.cell, "answers", plan.calls, plan.answers)
        due_now = unscored(plan.cell)
        yield from (_judging(plan, name, is_due=name in due_now) for name in plan.cell.judges)


def _judging(plan: Plan, name: str, *, is_due: bool) -> Line:
    """Score the answers with a judge that only looks up, and count where it finds nothing."""
    cell, judge, metric = plan.cell, plan.cell.judges[name], plan.cell.metrics[name]
    assert isinstance(metric, Judged)
    open_answers, judged, sample = 0, plan.answers, []
    if is_due:
        last = last_attempt(cell)
        attempt = next_attempt(cell, last)
        rows = (
            answers_so_far(cell, last, attempt, Asked())
            if attempt
            else outputs_of(cell, stored_attempt(cell))
        )
        unknown = (
            pl.lit("word " * ASSUMED_OUTPUT_TOKENS) + pl.col("case_id") + pl.col("sample").cast(str)
        )
        reads_chunks = isinstance(metric, Faithfulness | ContextPrecision)
        is_retrieved = reads_chunks and not cell.cases.holding(["context"])
        chunks = pl.struct(contexts=pl.concat_list(unknown)).struct.json_encode()
        outputs = in_order(cell, rows).with_columns(
            output=pl.coalesce("output", unknown),
            data=pl.when(is_retrieved, pl.col("output").is_null()).then(chunks).otherwise("data"),
            status=pl.lit("ok"),
        )
        judge.book("", None, Progress(), dry=True)
        open_answers = judged = 0
        for frame in scores_of(cell, name, outputs, []):
            own = frame.filter(metric=name)
            open_answers += len(own.filter(status="error"))
            if "request_key" in own.columns:  # skipped answers and ties have no question
                judged += len(own.filter(pl.col("request_key").list.len() > 0))
        sample = [Request(messages) for messages in judge.unasked[:SAMPLED]]
    calls, reused = (n * metric.calls_each for n in (open_answers, judged - open_answers))
    cost = _cost(judge.provider, judge.store, sample, calls)
    role = f"judges {cell.model} by {name}"
    return Line(cell.suite.name, cell.eval_set.version, judge.name, role, calls, reused, cost)


def _cost(
    provider: Provider, store: AnswerStore, sample: list[Request], calls: int
) -> float | None:
    """Input by its length. Output as in this model's stored answers, or else at its token cap."""
    if not calls:
        return 0.0
    sent = sum(likely_tokens(prompt_bytes(provider, request), request) for request in sample)
    received = store.mean_output_tokens() or provider.token_cap or ASSUMED_OUTPUT_TOKENS
    each = provider.price(Usage(round(sent / len(sample)), round(received)))
    return None if each is None else each * calls

"""The step that scores a cell's answers. Each metric's scores are one part."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import polars as pl

from squer_assets.hashing import digest
from squer_assets.metrics import Batch, Metric
from squer_assets.metrics.rubric import Pairwise, Rubric
from squer_assets.metrics.scoring import BATCH, accepted, evaluate
from squer_assets.pipeline.attempts import Attempt, outputs_of
from squer_assets.pipeline.judging import UNASKED
from squer_assets.pipeline.learned import evaluate_once
from squer_assets.pipeline.opponents import answers_of, opponent_of, settle_opponents
from squer_assets.pipeline.references import with_causes
from squer_assets.pipeline.subject import Subject
from squer_assets.project.cells import decode

# The row of an answer that is missing has the status too, but no model version.
JUDGE_ERROR = (pl.col("status") == "error") & pl.col("model_version").is_not_null()
# What a judge reads of an answer: its text, or without any, its tool calls or trace.
_DATA = pl.when(pl.col("output").str.strip_chars() == "").then("data").str
_SHOWN = pl.coalesce(*map(_DATA.json_path_match, ("$.tool_calls", "$.messages")), "output")


def score_parts(subject: Subject, attempt: Attempt) -> dict[str, str]:
    """The part that holds each metric's scores. Its name covers all that they depend on.

    It ends in a number, which goes up each time that a judge's errors are retried.
    """
    parts = {}
    for name, metric in subject.metrics.items():
        other = opponent_of(subject, metric)
        rival = other and answers_of(subject, other)
        inputs = [subject.cases.hashes_of(metric.all_columns()), rival and rival.part]
        stem = f"{attempt.part}-{digest(name, metric.full_version, inputs, length=12)}-"
        tries = (
            subject.lake.parts("scores", subject.suite.name, stem) if name in subject.judges else []
        )
        parts[name] = stem + str(max((int(part.removeprefix(stem)) for part in tries), default=1))
    return parts


def has_judge_errors(subject: Subject, name: str, part: str) -> bool:
    if name not in subject.judges:
        return False
    failed = subject.lake.read("scores", subject.suite.name, [part]).filter(JUDGE_ERROR)
    return not failed.head(1).collect().is_empty()


def _failed_questions(subject: Subject, part: str) -> int:
    """At most how many of a part's questions the judge was asked in vain."""
    scores, asked = (
        subject.lake.read(table, subject.suite.name, [part]) for table in ("scores", "requests")
    )
    failed = scores.filter(JUDGE_ERROR, ~pl.col("reason").str.starts_with(UNASKED))
    return len(asked.join(failed, "case_id", "semi").select("request_key").collect())


def lineage(subject: Subject, attempt: Attempt) -> dict[str, Any]:
    return {
        "run_id": attempt.run_id,
        "suite": subject.suite.name,
        "dataset_version": subject.eval_set.version,
        "dataset_hash": subject.eval_set.hash,
        "model": subject.model,
        **{name: subject.origin[name] for name in ("prompt_hash", "temperature", "seed")},
    }


def with_rows(subject: Subject, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add each case's `row` among the cell's cases, whose order may differ from the stored one."""
    positions = subject.cases.ids.to_frame().lazy().with_row_index("row")
    return rows.join(positions, on="case_id", maintain_order="left")


def running(subject: Subject, metric: Metric) -> AbstractContextManager[None]:
    return subject.lake.local_model_lock() if metric.is_learned else nullcontext()


def score(subject: Subject, attempt: Attempt, *, retry: bool = False) -> dict[str, str]:
    """Write the parts that are missing. With `retry`, also ask a judge again where it failed."""
    lake, suite = subject.lake, subject.suite.name
    if not subject.is_trial:
        for rubric in subject.project.rubrics_among(subject.metrics):
            rubric.freeze(rubric.spec.version)
    settle_opponents(subject, retry=retry)
    with lake.lock("score", attempt.key):
        todo, failed = {}, dict[str, int]()
        for name, part in score_parts(subject, attempt).items():
            stem, _, number = part.rpartition("-")
            if not lake.has("scores", suite, part):
                todo[name] = part
            elif retry and has_judge_errors(subject, name, part):
                todo[name] = f"{stem}-{int(number) + 1}"
                failed[name] = _failed_questions(subject, part)
        outputs = in_order(subject, outputs_of(subject, attempt)) if todo else pl.DataFrame()
        for name, part in todo.items():
            if judge := subject.judges.get(name):
                payer = f"{attempt.run_id} {name} {subject.metrics[name].full_version}"
                judge.book(payer, subject.caps, subject.progress)
                judge.asker.failed_before = failed.get(name, 0)
            _write(subject, attempt, name, part, outputs)
        return score_parts(subject, attempt)


def in_order(subject: Subject, outputs: pl.LazyFrame) -> pl.DataFrame:
    columns = ["case_id", "sample", "status", "output", "data", "model_version", "error"]
    rows = with_rows(subject, outputs.select(columns)).collect()
    return rows if rows["row"].is_sorted() else rows.sort("row", "sample")


def _write(subject: Subject, attempt: Attempt, name: str, part: str, outputs: pl.DataFrame) -> None:
    lake, suite = subject.lake, subject.suite.name
    metric, details = subject.metrics[name], list[dict[str, Any]]()
    facts = {**lineage(subject, attempt), "metric_version": metric.full_version}
    if name in subject.judges:
        facts |= {
            "judge_version": metric.version,
            "judge_prompt_hash": metric.state()["judge_prompt_hash"],
        }
    with running(subject, metric):
        scored = list(scores_of(subject, name, outputs, details))
    failed = outputs.filter(status="error").select(
        "case_id", "sample", "status", reason="error", metric=pl.lit(name)
    )
    if details:
        lake.write("details", suite, part, details, metric=name, **facts)
    rows = pl.concat([*scored, failed], how="diagonal").lazy()
    if "request_key" in rows.collect_schema():
        asked = rows.select("case_id", "request_key").explode("request_key").drop_nulls()
        lake.write("requests", suite, part, asked, **facts)
    lake.write("scores", suite, part, rows, **facts)


def scores_of(
    subject: Subject, name: str, outputs: pl.DataFrame, details: list[dict[str, Any]]
) -> Iterator[pl.DataFrame]:
    metric, samples = subject.metrics[name], subject.samples
    needed = subject.cases.select(metric.all_columns())
    references = subject.cases.cells.get_column("reference", default=None)
    if isinstance(metric, Rubric | Pairwise):
        outputs = outputs.with_columns(output=_SHOWN)
    if isinstance(metric, Pairwise):
        outputs = _with_opponent(subject, metric, outputs)
    for chunk in outputs.iter_slices(
        len(outputs) if metric.whole_set else max(1, BATCH // samples) * samples
    ):
        answers = chunk.filter(pl.col("status") != "error")
        rows = answers["row"]
        if rows.is_empty():
            continue
        given = [None] * len(rows) if references is None else decode(references.gather(rows))
        columns = {column: decode(cells.gather(rows)) for column, cells in needed.items()}
        batch = Batch(
            outputs=answers["output"].to_list(),
            references=[accepted(reference) for reference in given],
            case_ids=answers["case_id"].to_list(),
            data=[text and json.loads(text) for text in answers["data"].to_list()],
            columns=columns | {c.name: c.to_list() for c in answers if c.name == "opponent"},
        )
        if metric.is_learned and not metric.whole_set:
            scored = evaluate_once(subject.lake, name, metric, batch)
        else:
            scored, tables = evaluate(name, metric, batch)
            details += [
                {"kind": kind, "position": position, "row": json.dumps(row)}
                for kind, table in tables.items()
                for position, row in enumerate(table)
            ]
        status = pl.when(pl.col("value").is_not_null()).then(pl.lit("ok"))
        if "is_error" in scored.columns:
            status = status.when("is_error").then(pl.lit("error"))  # type: ignore[assignment]
        origin = answers.select("case_id", "sample", "model_version")[scored["row"]]
        yield with_causes(subject.eval_set, origin.hstack(scored.drop("row"))).with_columns(
            status=status.otherwise(pl.lit("skipped"))
        )


def _with_opponent(subject: Subject, metric: Metric, outputs: pl.DataFrame) -> pl.DataFrame:
    """A model ties with itself. An opponent that has not answered yet differs in every case."""
    if not (other := opponent_of(subject, metric)):
        return outputs.with_columns(opponent="output")
    if not (attempt := answers_of(subject, other)):
        return outputs.with_columns(opponent=pl.col("output") + " ")
    theirs = outputs_of(other, attempt).select("case_id", "sample", opponent=_SHOWN).collect()
    return outputs.join(theirs, ["case_id", "sample"], "left", maintain_order="left")

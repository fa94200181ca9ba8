"""A run's JSONL file: a line for each answer, with its case, its scores and its lineage."""

import json
from pathlib import Path

import polars as pl

from squer_assets.pipeline.attempts import Attempt, outputs_of
from squer_assets.pipeline.score import lineage, score_parts, with_rows
from squer_assets.pipeline.snapshots import TEXT_ROLES, extra_fields, json_object
from squer_assets.pipeline.subject import Subject

_KEY = ["case_id", "sample"]
ANSWER_COLUMNS = (
    *("model_version", "status", "output", "reasoning", "error"),
    *("latency_ms", "input_tokens", "output_tokens", "cost_usd"),
)
SCORE_COLUMNS = ("value", "status", "reason", "metric_version", "judge_model")


def _members(*columns: str | pl.Expr) -> pl.Expr:
    """Columns as the members of a JSON object, without its braces."""
    return pl.struct(*columns).struct.json_encode().str.slice(1).str.head(-1)


def write_results(subject: Subject, attempt: Attempt, path: Path) -> None:
    head = json.dumps(lineage(subject, attempt), ensure_ascii=False, separators=(",", ":"))[:-1]
    roles = [role for role in TEXT_ROLES if role in subject.cases.cells.columns]
    case = json_object(
        {**{role: pl.col(role) for role in roles}, "fields": extra_fields(subject.cases)}
    )
    scores = subject.lake.read("scores", subject.suite.name, score_parts(subject, attempt).values())
    one_score = (
        '"'
        + pl.col("metric").str.replace_all(r'["\\]', r"\$0")
        + '":'
        + pl.struct(*SCORE_COLUMNS).struct.json_encode()
    )
    step = subject.cases.at_a_time
    with path.open("wb") as file:
        for start in range(0, outputs_of(subject, attempt).select(pl.len()).collect().item(), step):
            answers = with_rows(subject, outputs_of(subject, attempt).slice(start, step)).collect()
            scored = (
                scores.join(answers.lazy().select(_KEY), on=_KEY, how="semi", maintain_order="left")
                .group_by(_KEY)
                .agg(scores=one_score.str.join(","))
            )
            joined = answers.join(scored.collect(), _KEY, "left", maintain_order="left")
            for piece in joined.iter_slices(step // 10 + 1):  # a line is copied several times
                cases = subject.cases.cells[piece["row"]].with_columns(id=case)["id"]
                line = pl.concat_str(
                    pl.lit(head),
                    _members(*_KEY),
                    cases.str.slice(1).str.head(-1),
                    _members(*ANSWER_COLUMNS),
                    '"data":' + pl.col("data").fill_null("null"),
                    '"scores":{' + pl.col("scores").fill_null("") + "}}",
                    separator=",",
                )
                piece.select(line).write_csv(file, include_header=False, quote_style="never")

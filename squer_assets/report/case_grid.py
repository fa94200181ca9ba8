"""The rows of the report's side-by-side grid of cases."""

import polars as pl

from squer_assets.pipeline.compare import Comparison, shared_cases
from squer_assets.pipeline.runs import Run
from squer_assets.project.cells import as_text

MAX_CASES = 50_000
MAX_BYTES = 60_000_000
MAX_TEXT = 4_000  # characters of one cell
FLAGS = ("regressed", "errors", "improved")


def _cut(text: pl.Expr) -> pl.Expr:
    return (
        pl.when(text.str.len_chars() > MAX_TEXT).then(text.str.head(MAX_TEXT) + "…").otherwise(text)
    )


def _means(scores: pl.LazyFrame, metrics: list[str]) -> pl.LazyFrame:
    chosen = scores.filter(pl.col("metric").is_in(metrics))
    return chosen.group_by("case_id", "metric").agg(pl.mean("value"))


def _moves(comparison: Comparison) -> pl.LazyFrame:
    """The cases on which any compared metric went down, or up."""
    signs = {
        row["metric"]: 1 if row["direction"] == "higher" else -1
        for row in comparison.rows
        if "." not in row["metric"]
        and getattr(comparison.new.metric(row["metric"]), "ranks_cases", True)
    }
    new, old = (_means(run.scores(), list(signs)) for run in (comparison.new, comparison.old))
    sign = pl.col("metric").replace_strict(signs, default=0, return_dtype=pl.Int8)
    gain = (pl.col("value") - pl.col("value_right")) * sign
    shared = shared_cases(comparison.new, comparison.old)[0].lazy()
    both = new.join(old, on=["case_id", "metric"]).join(shared, on="case_id", how="semi")
    return both.group_by("case_id").agg(
        regressed=(gain < -1e-9).any(), improved=(gain > 1e-9).any()
    )


def case_grid(runs: list[Run], comparisons: list[Comparison]) -> tuple[str, int]:
    """The rows as JSON, and their number. Past the limits, flagged cases are the ones kept."""
    cases = runs[0].eval_set.cases
    grid = cases.ids.to_frame().lazy().with_row_index("row")
    failed = pl.concat(run.read("outputs").filter(status="error").select("case_id") for run in runs)
    grid = grid.with_columns(errors=pl.col("case_id").is_in(failed.collect().to_series().implode()))
    for index, comparison in enumerate(comparisons):
        moved = _moves(comparison).select(
            "case_id", (pl.col("regressed") + 2 * pl.col("improved")).alias(f"m{index}")
        )
        grid = grid.join(moved, on="case_id", how="left")
    moves = [pl.col(f"m{index}").fill_null(0) for index in range(len(comparisons))] or [pl.lit(0)]
    urgency = [
        pl.any_horizontal(move % 2 == 1 for move in moves),
        pl.col("errors"),
        pl.any_horizontal(move > 1 for move in moves),
    ]
    most = min(MAX_CASES, 2 * MAX_BYTES // min(cases.bytes_each, MAX_TEXT))  # that could fit
    chosen = grid.sort(*urgency, "row", descending=[True, True, True, False]).head(most).collect()
    texts = {
        role: _cut(pl.lit(as_text(cases.cells[role].gather(chosen["row"]))))
        for role in ("input", "context", "reference")
        if role in cases.cells.columns
    }
    tags = [
        pl.lit(f"{name} = ")
        + pl.lit(as_text(cases.column(name).gather(chosen["row"]))).str.head(60)
        for name in runs[0].eval_set.layout.columns
    ]
    rows = chosen.select(
        "row",
        "case_id",
        "errors",
        moves=pl.concat_list(moves),
        tags=pl.concat_list(tags).list.drop_nulls() if tags else None,
        **texts,
    ).lazy()
    for index, run in enumerate(runs):
        rows = rows.join(
            _answers(run, chosen).rename({"answer": f"a{index}"}),
            "case_id",
            "left",
            maintain_order="left",
        )
    lines = rows.select("row", line=pl.struct(pl.exclude("row")).struct.json_encode()).collect()
    lines = lines.filter(pl.col("line").str.len_bytes().cum_sum() <= MAX_BYTES).sort("row")
    return "[" + lines["line"].str.replace_all("<", r"\u003c", literal=True).str.join(
        ","
    ).item() + "]", len(lines)


def _answers(run: Run, chosen: pl.DataFrame) -> pl.LazyFrame:
    """For each chosen case: its samples' text, any status but ok, and its scores."""
    wanted, metrics = chosen.lazy().select("case_id"), list(run.manifest["metrics"])
    outputs = run.read("outputs").join(wanted, on="case_id", how="semi").sort("sample")
    status = pl.col("status")
    texts = outputs.group_by("case_id").agg(
        text=_cut(pl.coalesce("output", "error").str.join("\n\n— next sample —\n")),
        status=status.filter(status != "ok").first(),
    )
    means = _means(run.scores().join(wanted, on="case_id", how="semi"), metrics)
    values = [
        pl.col("value").filter(pl.col("metric") == name).first().round(3).alias(f"v{i}")
        for i, name in enumerate(metrics)
    ]
    scores = means.group_by("case_id").agg(values)
    listed = (
        pl.concat_list(pl.col(f"v{i}") for i in range(len(metrics)))
        if metrics
        else pl.lit([], pl.List(pl.Float64))
    )
    return texts.join(scores, on="case_id", how="left").select(
        "case_id", answer=pl.struct("text", "status", scores=listed)
    )

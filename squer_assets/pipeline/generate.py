"""The step that gets a cell's answers: from its last attempt, from the store, or by calling."""

import io
from datetime import UTC, datetime

import polars as pl

from squer_assets.lake.layout import TABLES
from squer_assets.lake.store import schema
from squer_assets.pipeline.asking import REPLY_COLUMNS, Asked, Asker, stored_row
from squer_assets.pipeline.attempts import STOPPED, Attempt, last_attempt, next_attempt, outputs_of
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.eval_sets import freeze
from squer_assets.project.cells import CHUNK
from squer_assets.providers.failures import Rejected, Stop

_FAILURE = {"request_key": pl.String, "error": pl.String, "is_rejected": pl.Boolean}


def paid_by(cell: Cell, attempt: Attempt) -> str | None:
    """The one run whose stored answers this attempt may use, or None if any will do."""
    is_alone = attempt.is_fresh or not cell.provider.is_reusable
    return cell.lake.payer(attempt.run_id) if is_alone else None


def open_requests(cell: Cell, last: Attempt | None, attempt: Attempt) -> pl.DataFrame:
    """The rows of the cell's grid that earlier attempts at this run have not answered."""
    if last is None or attempt.number == 1 or cell.is_recorded:
        return cell.grid
    failed = outputs_of(cell, last).filter(status="error").select("case_id", "sample").collect()
    return cell.grid.join(failed, on=failed.columns, how="semi", maintain_order="left")


def generate(cell: Cell) -> Attempt:
    if cell.is_trial:
        cell.note_cases()
    else:
        freeze(cell.lake, cell.eval_set)
    with cell.lake.lock("generate", cell.key):
        last = last_attempt(cell)
        if (attempt := next_attempt(cell, last)) is None:
            assert last
            return last
        facts = {
            "run_id": attempt.run_id,
            "model": cell.model,
            "is_fresh": attempt.is_fresh,
            "started_at": datetime.now(UTC),
        }
        wanted, asked = open_requests(cell, last, attempt), Asked()
        if not cell.is_recorded:
            cell.lake.write("requests", cell.suite.name, attempt.part, wanted.lazy(), **facts)
            cell.progress.reused, cell.progress.done = len(cell.grid) - len(wanted), 0
            asker = _asker(cell, attempt)
            asker.failed_before = last.errors - last.unasked if last and attempt.number > 1 else 0
            asked = asker.ask(cell.provider, wanted["request_key"], cell.requests_for)
            if cell.progress.reused + asked.answered == len(cell.grid) - len(wanted):  # no gain
                if asked.stop:
                    raise Stop(asked.stop)
                if (
                    last
                    and attempt.number > 1
                    and cell.provider.is_reusable
                    and not asked.wasted_usd
                ):
                    return last
        rows = answers_so_far(cell, last, attempt, asked)
        if last and attempt.number > 1:
            facts["started_at"] = (
                outputs_of(cell, last).select(pl.first("started_at")).collect().item()
            )
        cell.lake.write("outputs", cell.suite.name, attempt.part, rows, **facts)
        written = last_attempt(cell)
        assert written
        return written


def _asker(cell: Cell, attempt: Attempt) -> Asker:
    payer = cell.lake.payer(attempt.run_id)
    return Asker(cell.store, payer, bool(paid_by(cell, attempt)), cell.caps, cell.progress)


def answers_so_far(
    cell: Cell, last: Attempt | None, attempt: Attempt, asked: Asked
) -> pl.LazyFrame:
    """The attempt's outputs, as far as the store has them. The rest are errors."""
    if cell.is_recorded:
        return _read(cell)
    wanted, asker = open_requests(cell, last, attempt), _asker(cell, attempt)
    wasted = pl.when("is_first").then("wasted_usd").fill_null(0.0)
    is_own = (pl.col("paid_by") == asker.payer) & pl.col("is_first")
    is_answered = pl.col("status").is_not_null()
    failed = pl.LazyFrame(
        [(key, *why) for key, why in asked.failures.items()], _FAILURE, orient="row"
    )
    rows = (
        wanted.with_columns(is_first=pl.col("request_key").is_first_distinct())
        .lazy()
        .join(asker.find(wanted["request_key"]), "request_key", "left", maintain_order="left")
        .join(asker.waste(), "request_key", "left", maintain_order="left")
        .join(failed, "request_key", "left", maintain_order="left")
        .select(
            "case_id",
            "sample",
            "request_key",
            *(name for name in REPLY_COLUMNS if name != "status"),
            status=pl.col("status").fill_null("error"),
            spent_usd=pl.when(is_own).then("cost_usd").otherwise(0.0) + wasted,
            is_reused=is_answered & ~is_own,
            error=pl.when(~is_answered).then(pl.col("error").fill_null(f"{STOPPED}{asked.stop}")),
            is_rejected=pl.col("is_rejected").fill_null(False),
        )
    )
    if not (last and attempt.number > 1):
        return rows
    kept = (
        outputs_of(cell, last)
        .filter(pl.col("status") != "error")
        .select(rows.collect_schema().names())
    )
    return pl.concat([kept, rows], how="vertical_relaxed")


def _read(cell: Cell) -> pl.LazyFrame:
    """Recorded answers are never stored for reuse: they are read again, and held compressed."""
    names = [*REPLY_COLUMNS, "error", "is_rejected"]
    columns = schema({name: TABLES["outputs"][name] for name in names})
    version, files = cell.model_version, []
    for chunk in cell.grid.iter_slices(CHUNK):
        rows = []
        for request in cell.requests(chunk):
            try:
                reply = cell.provider.send_prompt(request).checked().settle()
                rows.append({"model_version": version, **stored_row(reply)})
            except Rejected as error:
                rows.append({"status": "error", "error": str(error), "is_rejected": True})
        frame = chunk.drop("row").hstack(pl.from_dicts(rows, schema=columns))
        frame.write_parquet(file := io.BytesIO(), compression_level=1)
        files.append(file.getvalue())
        cell.progress.done += len(rows)
    return pl.scan_parquet(files).with_columns(spent_usd=0.0, is_reused=False)

"""Have a model write, once, the references that cases lack."""

import json
import time
from datetime import UTC, datetime

import polars as pl

from squer_assets.errors import SquerError
from squer_assets.files import append_lines
from squer_assets.metrics.scoring import LACKS
from squer_assets.pipeline.asking import Asker, Progress
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.eval_sets import EvalSet, bump_command, load_eval_set
from squer_assets.project import Project
from squer_assets.project.references import content_keys, references_path
from squer_assets.providers.limits import Caps
from squer_assets.text import count, dollars

_NO_REFERENCE = f"{LACKS}reference"


def unwritten(
    project: Project, eval_set: EvalSet, limit: int | None
) -> tuple[Cell, pl.DataFrame] | None:
    """The writer's cell, and the rows of its grid for which references are still due."""
    model = eval_set.suite.spec.reference_model
    if not (model and eval_set.unreferenced):
        return None
    cell = Cell(project, eval_set, model, Asking(limit))
    due = cell.grid.filter(pl.col("case_id").is_in(eval_set.unreferenced), sample=0)
    return (cell, due) if len(due) else None


def with_causes(eval_set: EvalSet, scores: pl.DataFrame) -> pl.DataFrame:
    """Say why, where a case is skipped because its reference could not be written."""
    suite, lacks = eval_set.suite, pl.col("reason") == _NO_REFERENCE
    if not eval_set.written or (skipped := scores.filter(lacks)).is_empty():
        return scores
    causes = {
        case_id: f"{_NO_REFERENCE}, since the answer of {line.get('model')} was "
        f"{line['status'].replace('_', ' ')}. Change its settings and run {bump_command(suite)}"
        for case_id in skipped["case_id"]
        if (line := eval_set.written.lines.get(case_id, {})).get("status") not in (None, "ok")
    }
    cause = pl.col("case_id").replace_strict(causes, default=_NO_REFERENCE, return_dtype=pl.String)
    return scores.with_columns(reason=pl.when(lacks).then(cause).otherwise("reason"))


def write_references(
    project: Project, reference: str, limit: int | None, caps: Caps | None
) -> str | None:
    """They go into a file beside the suite, to commit. Returns what that took, in words."""
    eval_set = load_eval_set(project, reference)
    if not (found := unwritten(project, eval_set, limit)):
        return None
    with found[0].lake.lock("references", eval_set.suite.name):
        if not (found := unwritten(project, load_eval_set(project, reference), limit)):
            return None  # another process has written them
        cell, due = found
        payer, part = f"references of {cell.key}", f"{cell.key}-references"
        cell.note_cases()
        cell.lake.write("requests", cell.suite.name, part, due.lazy(), run_id=payer)
        payer = cell.lake.payer(payer)
        asker = Asker(cell.store, payer, not cell.provider.is_reusable, caps, Progress())
        began = time.time()
        asked = asker.ask(cell.provider, due["request_key"], cell.requests_for)
        answers = due.join(
            asker.find(due["request_key"]).collect(), on="request_key", maintain_order="left"
        )
        assert cell.eval_set.written
        reads = cell.eval_set.written.reads
        keys = content_keys(cell.cases.take(answers["row"]), reads)
        facts = {
            "model": cell.model,
            "model_fingerprint": cell.fingerprint,
            "prompt_hash": cell.prompt.hash,
            "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        lines = {
            # An empty, refused or cut-off answer is no reference: its case is skipped.
            key: json.dumps(
                {
                    "id": case_id,
                    "content": key,
                    "reads": reads,
                    "reference": text if status == "ok" else None,
                    "status": status,
                    "model_version": version,
                    **facts,
                },
                ensure_ascii=False,
            )
            for key, (case_id, text, status, version) in zip(
                keys,
                answers.select("case_id", "output", "status", "model_version").rows(),
                strict=True,
            )
        }
        if lines:
            append_lines(references_path(cell.suite), lines.values())
    if missing := len(due) - len(answers):
        cause = asked.stop or next(iter(asked.failures.values()))[0]
        raise SquerError(f"{cell.model} has {missing:,} references left to write: {cause}")
    paid = answers.filter(pl.col("answered_at") >= began, paid_by=payer).unique("request_key")
    took = f"{count(len(paid), 'new call')}, {len(due) - len(paid):,} reused"
    if len(paid) and not paid["cost_usd"].has_nulls():
        took += f", {dollars(float(paid['cost_usd'].sum()) + asked.wasted_usd)} spent"
    return f"{cell.model}, writing the references of {cell.eval_set.key}: {took}"

"""The `comparisons` asset's results, and its checks."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from squer_assets.defs import metadata
from squer_assets.defs.checks import reported
from squer_assets.defs.partitions import cell_key
from squer_assets.errors import SquerError
from squer_assets.hashing import digest
from squer_assets.pipeline.agreement import agreement, is_low, is_old
from squer_assets.pipeline.cell import Cell
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.verdict import Gating, Verdict, judge
from squer_assets.report import ci
from squer_assets.report.agreement import agreement_lines
from squer_assets.report.verdicts import findings, outcome


def verdict_results(
    context: dg.AssetExecutionContext, cell: Cell, run_id: str, gating: Gating
) -> Iterator[Any]:
    """Cells finish in any order, so a baseline's cell compares the others that have finished."""
    runs = Runs(cell.project, cell.suite, cell.eval_set)
    if cell.is_trial:
        return
    if not (run := runs.last(run_id=run_id)):
        raise SquerError(f"{cell.label} has no committed run. Materialize run_manifests first.")
    others = (runs.last(model=m, **run.version) for m in cell.suite.spec.models if m != cell.model)
    found = [judge(each, gating) for each in (run, *filter(None, others))]
    if dg.AssetKey("comparisons") in context.selected_asset_keys:
        # Its own comes last: the UI shows only the checks of an asset's latest materialization.
        for verdict in found[::-1] if cell.model == cell.suite.spec.baseline_model else found[:1]:
            facts = metadata.verdict_facts(verdict)
            content = digest(
                [
                    [c.old.commit["slices_part"] for c in verdict.comparisons],
                    verdict.run.commit["slices_part"],
                ]
            )
            if verdict.run is run:
                yield dg.MaterializeResult(
                    asset_key="comparisons", metadata=facts, data_version=dg.DataVersion(content)
                )
            else:
                partition, tags = (
                    cell_key(cell.eval_set.key, verdict.run.model),
                    {"dagster/data_version": content},
                )
                context.instance.report_runless_asset_event(
                    dg.AssetMaterialization(
                        "comparisons", partition=partition, metadata=facts, tags=tags
                    )
                )
    checks = {key.name for key in context.selected_asset_check_keys}
    yield from reported(context, list(_checks(checks, cell, found)))


def _checks(checks: set[str], cell: Cell, found: list[Verdict]) -> Iterator[dg.AssetCheckResult]:
    if "regressions" in checks:
        worse = {
            verdict.run.model: "; ".join(findings(c, brief=True))
            for verdict in found
            for c in verdict.comparisons
            if c.kind == "previous" and outcome(c) in ("worse", "mixed")
        }
        yield dg.AssetCheckResult(
            asset_key="comparisons",
            check_name="regressions",
            passed=not worse,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"eval_set": cell.eval_set.key, **worse},
        )
    if "gates" in checks:
        # A check has no partitions, so it speaks for every model of this suite and version.
        gated = [verdict for verdict in found if verdict.gates and not verdict.is_waiting]
        yield dg.AssetCheckResult(
            asset_key="comparisons",
            check_name="gates",
            passed=all(verdict.passed for verdict in gated),
            metadata={"eval_set": cell.eval_set.key}
            | {v.run.model: dg.MetadataValue.md(ci.gates_markdown(v)) for v in gated},
        )
    if "judge_agreement" in checks:
        run = found[0].run
        rows = agreement(run.runs.current(**run.version))
        is_failed = any(map(is_low, rows))
        yield dg.AssetCheckResult(
            asset_key="comparisons",
            check_name="judge_agreement",
            passed=not is_failed and not any(map(is_old, rows)),
            severity=dg.AssetCheckSeverity.ERROR if is_failed else dg.AssetCheckSeverity.WARN,
            metadata={
                "eval_set": cell.eval_set.key,
                "found": "\n".join(agreement_lines(rows)) or "No answer has a label.",
            },
        )

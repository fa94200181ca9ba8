"""Verdicts for CI: JUnit XML, and Markdown for a pull request."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from squer_assets import text
from squer_assets.pipeline.commit import missing
from squer_assets.pipeline.gates import GateResult
from squer_assets.pipeline.verdict import Verdict
from squer_assets.report import verdicts

_ROWS = 60  # of one table; a comment on a pull request holds 65,536 characters


def _label(verdict: Verdict) -> str:
    commit = verdict.run.commit
    return f"{commit['suite']}@{commit['dataset_version']} {commit['model']}"


def junit(found: Sequence[Verdict], failures: Mapping[str, str]) -> str:
    """A test for each gate, and one for each cell that says whether it is complete."""
    cells = {}
    for verdict in found:
        errors = missing(verdict.run.commit)
        complete = GateResult(
            "complete", not errors, f"{errors:,} answers or judgements are missing"
        )
        cells[_label(verdict)] = [complete, *verdict.gates]
    cells |= {label: [GateResult("complete", False, why)] for label, why in failures.items()}
    root = ElementTree.Element("testsuites", name="squer")
    for label, results in cells.items():
        counts = {"tests": str(len(results)), "failures": str(sum(not r.passed for r in results))}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=label)
        for result in results:
            case = ElementTree.SubElement(suite, "testcase", classname=label, name=result.title)
            if not result.passed:
                ElementTree.SubElement(case, "failure", message=text.printable(result.detail))
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, encoding="unicode", xml_declaration=True)
    return re.sub("[\x00-\x08\ufffe\uffff]", "", xml) + "\n"


def diff_markdown(verdict: Verdict) -> str:
    blocks = []
    for comparison in verdict.comparisons:
        blocks.append(
            f"**{verdicts.outcome(comparison).title()}**: "
            + text.escaped(verdicts.title(comparison))
        )
        blocks.append(
            "\n".join(f"- {text.escaped(line)}" for line in verdicts.findings(comparison))
        )
        header, rows = verdicts.diff_table(comparison)
        if rows:
            pairs = sorted(
                zip(comparison.shown, rows, strict=True),
                key=lambda pair: (pair[0]["slice"] != "all", pair[0]["verdict"] != "worse"),
            )
            kept = [id(row) for _, row in pairs[:_ROWS]]
            blocks.append(text.markdown(header, (row for row in rows if id(row) in kept)))
            blocks.append(f"And {len(rows) - _ROWS:,} more rows." * (len(rows) > _ROWS))
    return "\n\n".join(filter(None, blocks))


def gates_markdown(verdict: Verdict) -> str:
    rows = [["pass" if g.passed else "FAIL", g.title, g.detail] for g in verdict.gates]
    return text.markdown(["result", "gate", "found"], rows)


def summary_markdown(found: Sequence[Verdict], failures: Mapping[str, str]) -> str:
    blocks = [f"**Stopped**: {text.escaped(f'{label}: {why}')}" for label, why in failures.items()]
    for verdict in sorted(found, key=lambda verdict: (verdict.passed, not verdict.gates)):
        blocks.append(f"### {text.escaped(_label(verdict))}")
        if verdict.gates:
            blocks += [
                f"**{text.escaped(verdicts.gate_summary(verdict))}**",
                gates_markdown(verdict),
            ]
        totals = [
            [
                row["metric"],
                text.number(row["value"]),
                text.interval(row),
                text.share(row["coverage"]),
            ]
            for row in verdict.run.slices
            if row["slice"] == "all"
        ]
        blocks += [
            text.markdown(["metric", "value", "95% interval", "coverage"], totals),
            diff_markdown(verdict),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"

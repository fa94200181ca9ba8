"""A judge's agreement with people, in words."""

from collections.abc import Iterator

from squer_assets import text
from squer_assets.lake.store import Row
from squer_assets.pipeline.agreement import MIN_SPEARMAN, is_low, is_old


def agreement_lines(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        labels = text.count(row["n_labels"], "label")
        if row["run_id"]:
            corrected = f"{text.number(row['corrected_value'])} ({text.interval(row)})"
            judged = text.number(row["judged_value"])
            yield f"  {row['model']}: judged {judged}, corrected by {labels} to {corrected}"
            continue
        rho = f"{text.number(row['spearman'])} ({text.interval(row)})"
        line = f"{row['metric']} against {labels}: Spearman {rho}"
        if row["kappa"] is not None:
            line += f", kappa {text.number(row['kappa'])}"
        if is_low(row):
            line += f". Not {MIN_SPEARMAN} or more: do not trust this judge"
        yield line + f". The labels date from {row['labelled_at']:%Y-%m-%d}: renew them" * is_old(
            row
        )

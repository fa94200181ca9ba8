"""Rewrite the table of all metrics in metrics.md from the registry."""

import re
from pathlib import Path

from squer_assets.metrics import METRICS

PAGE = Path(__file__).with_name("metrics.md")


def updated() -> str:
    lines = ["| metric | is | better | needs | settings |", "|---|---|---|---|---|"]
    for metric in sorted(METRICS, key=lambda metric: metric.name):
        if metric.__module__.startswith("squer_assets."):
            fields = (
                f.alias or name for name, f in metric.model_fields.items() if name != "extract"
            )
            needs = [*metric.needs, *[f"the `{metric.extra}` extra"] * bool(metric.extra)]
            about = (metric.__doc__ or "").strip().partition("\n")[0]
            cells = [f"`{metric.name}`", about, metric.direction, ", ".join(needs)]
            lines.append("| " + " | ".join([*cells, ", ".join(f"`{f}`" for f in fields)]) + " |")
    table = "\n".join(lines)
    return re.sub(r"(?s)(?<=-->\n).*", lambda _: f"\n{table}\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated(), encoding="utf-8")

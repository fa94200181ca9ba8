"""The report's charts. They name their data, so they are built once and then kept in a cache:
importing Altair and bundling Vega takes longer than a small run."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from squer_assets.files import write_text
from squer_assets.hashing import digest, file_digest


def chart_kit() -> tuple[str, str]:
    """The charts' specifications as JSON, and the script that draws them."""
    key = digest(file_digest(Path(__file__)), version("altair"), version("vl-convert-python"))
    path = user_cache_path("squer") / f"charts-{key}.txt"
    with suppress(OSError):
        specs, _, script = path.read_text(encoding="utf-8").partition("\n")
        return specs, script
    import altair
    import vl_convert

    specs = json.dumps({name: chart.to_dict() for name, chart in _charts(altair).items()})
    script = vl_convert.javascript_bundle(vl_version=altair.SCHEMA_VERSION.rpartition(".")[0])  # type: ignore[call-arg]
    with suppress(OSError):  # a home folder may be read-only
        write_text(path, f"{specs}\n{script}")
    return specs, script


def _charts(alt: Any) -> dict[str, Any]:
    base = alt.Chart(alt.NamedData("rows"), width="container", height=260)
    model = alt.Color("model:N", title=None, sort=None).legend(
        orient="bottom", symbolOpacity=1, labelLimit=300, columns=4
    )
    unit = alt.Scale(domain=[0, 1])
    value = alt.Y("value:Q", title="value and 95% interval").scale(zero=False, padding=16)
    whiskers = {"y": alt.Y("ci_low:Q"), "y2": "ci_high:Q", "color": model}
    figures = ["model:N", alt.Tooltip("value:Q", format=".3f"), "interval:N"]

    def dots(x: Any, **more: Any) -> Any:
        tooltip = [*figures, "p95:N", alt.Tooltip("cost:N", title="per 1,000")]
        points = base.mark_circle(size=110, opacity=0.9).encode(
            x, value, model, tooltip=tooltip, **more
        )
        labels = base.mark_text(align="right", dx=-16, fontSize=11).encode(x, value, text="label:N")
        return base.mark_rule().encode(x, **whiskers) + points + labels

    padded = alt.Scale(domainMin=0, padding=30)
    latency = alt.X("latency:Q", title="p95 latency (seconds)", scale=padded)
    size = alt.Size("dollars:Q", title="$ per 1,000").scale(range=[60, 700]).legend(None)
    when = alt.X("run:O", title="run", sort=None).axis(labelAngle=0, labelOverlap=True)
    shift = alt.XOffset("model:N", sort=None)
    diagonal = base.mark_rule(color="#999", strokeDash=[4, 4]).encode(
        x=alt.datum(0), y=alt.datum(0), x2=alt.datum(1), y2=alt.datum(1)
    )
    return {
        "quality": dots(alt.X("model:N", title=None, sort=None).axis(labelAngle=0)),
        "quality_latency": dots(latency),
        "quality_latency_cost": dots(latency, size=size),
        "history": base.mark_rule(opacity=0.5).encode(when, shift, **whiskers)
        + base.mark_line(point=True).encode(
            when, shift, value, model, tooltip=[*figures, "started:N", "run_id:N"]
        ),
        "pr_curve": base.mark_line(interpolate="step-before").encode(
            alt.X("recall:Q", scale=unit),
            alt.Y("precision:Q", scale=unit),
            model,
            order=alt.Order("threshold:Q", sort="descending"),
        ),
        "reliability": diagonal
        + base.mark_line(point=True).encode(
            alt.X("confidence:Q", scale=unit),
            alt.Y("accuracy:Q", scale=unit, title="how often it came true"),
            model,
            tooltip=["model:N", "n:Q"],
        ),
    }

"""The report, in a real browser with no network."""

from contextlib import contextmanager

import pytest
from helpers import browser
from playwright.sync_api import expect


@contextmanager
def opened(path):
    with browser() as page:
        trouble = []
        page.context.set_offline(True)
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or trouble.append(request.url)
            ),
        )
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        assert trouble == []


@pytest.mark.large
def test_the_four_gsm8k_models(project, shared):
    models = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
    project.models(**{m: {"provider": "recorded", "column": f"{m}.solution"} for m in models})
    project.suite(
        cases=str(shared / "data/gsm8k/example_model_solutions.jsonl"),
        columns={"input": "question", "reference": "ground_truth"},
        models=models,
        metrics=["numeric_match"],
    )
    project.run()
    project.cli("report", "-o", "out.html")
    regressed = project.one(
        """select count(*) from scores as a join scores as b using (case_id)
        where (a.model, b.model) = ('6b_finetuning', '175b_verification') and b.value < a.value"""
    )
    with opened(project.root / "out.html") as page:
        expect(page.locator("section").first).to_contain_text(
            "Better 175b_verification against 6b_finetuning"
        )
        expect(page.locator("#quality svg")).to_contain_text("0.563")
        page.select_option("select", label="175b_verification against 6b_finetuning")
        page.get_by_label("regressed").check()
        expect(page.locator("[data-count=regressed]")).to_have_text(str(regressed))
        expect(page.locator("#grid td.regressed")).to_have_count(20)
        page.get_by_label("all 1,319").check()
        page.get_by_role("searchbox").fill("janet’s DUCKS")
        expect(page.locator("#grid tr")).to_have_count(2)


def test_text_stays_text_and_curves_and_history_are_drawn(project):
    hostile = "</script><img src=x onerror=alert(1)><!--"
    project.models(m={"provider": "recorded"})
    for version in ("1.0.0", "1.1.0"):
        rows = [
            {"id": i, "input": "ما هي عاصمة مصر؟", "reference": i % 2, "kind": hostile}
            | {"output": {"output": str(i / 40), "latency_ms": 100, "cost_usd": 0.001}}
            for i in range(40)
        ]
        rows[0]["output"], rows[1]["output"] = hostile, None
        project.suite(
            rows,
            version=version,
            metrics=["pr_auc", "ece", "macro_f1"],
            slices=["kind"],
            description=hostile,
        )
        (path,) = project.run(status=3).reports
    with opened(path) as page:
        expect(page.locator("#curves svg")).to_have_count(2)
        expect(page.locator("#history svg")).to_have_count(3)
        expect(page.locator("#classes")).to_contain_text("support")
        expect(page.get_by_text(hostile, exact=True).last).to_be_visible()
        assert page.locator("img").count() == 0
        assert (
            page.locator("#grid .text").first.evaluate("e => getComputedStyle(e).direction")
            == "rtl"
        )
        page.get_by_label("errors").check()
        expect(page.locator("#grid .status")).to_have_text(["error"])

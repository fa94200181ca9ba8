"""Prices, plans and caps."""

import pytest
from fake_service import completion, echo
from genai_prices import Usage, calc_price
from helpers import numbered

PRICES = {"input": 100, "output": 1000}  # the fake's 10 and 5 tokens cost $0.006


def test_costs_come_from_the_table_or_the_entry_and_unknown_stays_unknown(project, service):
    reply = completion("0", usage=(1000, 100))
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 400}
    service.reply = lambda _: reply
    project.models(
        listed=service.model(model="gpt-5.5"),
        deployment=service.model(model="prod", priced_as="gpt-5.5"),
        own=service.model(model="own", prices={"input": 2, "output": 10, "cached_input": 1}),
        unknown=service.model(),
    )
    project.suite(numbered(2), models=["listed", "deployment", "own", "unknown"])
    project.run()
    usage = Usage(input_tokens=1000, cache_read_tokens=400, output_tokens=100)
    listed = pytest.approx(
        2 * float(calc_price(usage, "gpt-5.5", provider_id="openai").total_price)
    )
    assert dict(project.sql("select model, cost_usd from runs")) == {
        "listed": listed,
        "deployment": listed,
        "own": pytest.approx(2 * 0.0026),
        "unknown": None,
    }
    assert "$2.60" in project.cli("run").stdout


def test_reused_answers_keep_their_figures_and_spend_nothing(project, service):
    project.models(m=service.model(prices=PRICES))
    project.suite([{"input": "a", "reference": "a"}] * 2)
    project.run()
    project.suite(version="1.0.1")
    project.run()
    first, second = project.sql(
        "select cost_usd, latency_p95_ms, spent_usd from runs order by started_at"
    )
    assert first[:2] == second[:2]
    assert (first[0], first[2], second[2]) == pytest.approx((0.012, 0.006, 0))


def test_plan_makes_no_call_and_freezes_nothing(project, service):
    project.models(
        m=service.model(prices=PRICES), alias={"extends": "m"}, other=service.model(model="o")
    )
    project.suite(numbered(10), models=["m", "alias", "other"])
    project.run(models="m", limit=4)
    service.take()
    plan = {row["model"]: row for row in project.json("plan")}
    assert [(row["calls"], row["reused"]) for row in plan.values()] == [(6, 4), (0, 10), (10, 0)]
    assert plan["m"]["estimated_cost_usd"] == pytest.approx(6 * 0.006, rel=0.2)
    assert plan["other"]["estimated_cost_usd"] is None
    assert "+ unknown" in project.cli("plan").stdout
    assert service.requests == []
    assert not (project.root / "datasets/qa.lock").exists()
    project.cli("run")
    assert len(service.requests) == 16


def test_max_calls_caps_the_whole_command_resumably(project, service):
    project.models(m=service.model(), n=service.model(model="n"))
    project.suite(numbered(40), models=["m", "n"])
    done = project.cli("run", "--max-calls", 50, status=3)
    assert "the limit of 50 calls is reached" in done.stdout + done.stderr
    assert len(service.requests) == 50
    project.cli("run", "--max-calls", 30)
    assert len(service.requests) == 80


@pytest.mark.parametrize("params", [{}, {"max_tokens": 5}])
def test_a_budget_is_used_and_not_exceeded(project, service, params):
    project.models(**{m: service.model(model=m, prices=PRICES, params=params) for m in "mn"})
    project.suite(numbered(100), models=["m", "n"])
    project.cli("run", "--budget", 0.6, status=3)
    assert 0.55 < len(service.requests) * 0.006 <= 0.6
    assert project.one("select sum(spent_usd) from runs") == pytest.approx(
        len(service.requests) * 0.006
    )
    project.cli("run", "--budget", 0.7)
    assert len(service.requests) == 200


def test_a_small_budget_is_used_while_few_answers_are_known(project, service):
    project.models(m=service.model(prices=PRICES))
    project.suite(numbered(30))
    project.run(budget_usd=0.1, status=3)
    assert len(service.requests) == 15  # the next would have to fit twice its answer in $0.01


def test_replies_without_usage_count_at_their_worst(project, service):
    service.reply = lambda seen: echo(seen, usage=None)
    project.models(m=service.model(prices=PRICES, params={"max_tokens": 100}))
    project.suite(numbered(50))
    project.run(budget_usd=1, status=3)
    assert len(service.requests) == 9


def test_a_budget_over_unknown_prices_is_refused(served, service):
    served.suite(numbered(2))
    assert "those of m are unknown" in served.refusal(budget_usd=1)
    assert service.requests == []


def test_billed_replies_without_content_count_against_the_budget(project, service):
    service.reply = lambda _: completion(None, usage=("10", 1000))
    project.models(m=service.model(prices=PRICES, params={"max_tokens": 1000}))
    project.suite(numbered(1))
    project.run(budget_usd=2.5, status=3)
    assert len(service.requests) == 2


def test_spending_includes_replies_that_were_billed_but_unusable(project, service, monkeypatch):
    monkeypatch.setattr("squer_assets.providers.calls.ATTEMPTS", 2)
    empty = {"0": 1, "1": 5}

    def reply(seen):
        empty[seen.prompt[-1]] -= 1
        return echo(seen) if empty[seen.prompt[-1]] < 0 else completion(None)

    service.reply = reply
    project.models(m=service.model(prices=PRICES))
    project.suite(numbered(2))
    for status, billed in [(3, 4), (3, 6), (0, 8)]:
        project.run(status=status)
        assert len(service.requests) == billed
        assert project.one("select spent_usd from runs") == pytest.approx(billed * 0.006)
    assert project.one("select cost_usd, spent_usd from runs") == pytest.approx((0.012, 0.048))

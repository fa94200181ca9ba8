"""Win rates, and the opponents that they are judged against."""

import json

import pytest
from fake_service import completion, fence
from helpers import numbered


@pytest.mark.parametrize(
    ("name", "agreement", "consistent"), [("GPT-4", 0.955, 95), ("ChatGPT", 0.815, 71)]
)
@pytest.mark.large
def test_published_pairwise_agreement(project, service, shared, name, agreement, consistent):
    source = shared / f"data/llmbar/natural/{name}/result.json"
    replies = {}
    for row in json.loads(source.read_text()):
        for swap, pair in {
            "False": ("output_1", "output_2"),
            "True": ("output_2", "output_1"),
        }.items():
            asked = (row["input"], *(row[side] for side in pair))
            replies[asked] = row["results"][0][f"swap = {swap}"]["completion"][0]
    service.reply = lambda seen: completion(
        replies[tuple(fence(seen, n) for n in ("input", "output_A", "output_B"))]
    )
    sides = {f"side_{i}": {"provider": "recorded", "column": f"output_{i}"} for i in (1, 2)}
    project.models(judge=service.model(), **sides)
    project.suite(cases=str(source), models=list(sides), metrics=[{"pairwise": {"judge": "judge"}}])
    project.cli("run", "--model", "side_2")
    assert not any("side_" in str(seen.body) for seen in service.requests)
    query = """select avg(if(reference = '2', value, 1 - value))
        from scores join cases using (case_id) where (model, metric) = ('side_2', 'pairwise')"""
    assert project.one(query) == pytest.approx(agreement)
    assert (
        project.one("select sum(value) from scores where metric = 'pairwise.consistent'")
        == consistent
    )
    rate, low, high = project.one(
        """select value, ci_low, ci_high from leaderboard
        where (model, metric) = ('side_2', 'pairwise')"""
    )
    assert low < rate < high
    assert project.one("select delta from comparisons where slice = 'all'") == pytest.approx(
        rate - 0.5
    )


def duel(project, service, **suite):
    """Models v1 to v3, where the judge prefers the higher number."""

    def reply(seen):
        if seen.body["model"] != "judge":
            return completion(seen.body["model"])
        return completion("A" if fence(seen, "output_A") > fence(seen, "output_B") else "B")

    service.reply = reply
    models = {name: service.model(model=name) for name in ("v1", "v2", "v3", "judge")}
    project.models(**models)
    project.suite(numbered(12), models=["v1", "v2"], metrics=[{"pairwise": {"judge": "judge"}}])
    project.suite(**suite)
    project.run()
    return models


def test_win_rates_against_different_opponents_are_not_compared(project, service):
    duel(project, service, gates=[{"metric": "pairwise", "max_regression": 0.02}])
    project.cli("baseline", "save")
    project.suite(models=["v2", "v3"])
    printed = project.cli("run", "--against", "baseline.json").stdout
    assert "WORSE" not in printed
    assert "its opponent has changed" in printed
    project.suite(models=["v3", "v1"])
    assert "worse than v3" in project.cli("run", "--against", "baseline.json", status=1).stdout


def test_a_win_rate_is_held_to_its_saved_one_while_the_opponent_keeps_its_name(project, service):
    gates = [{"metric": "pairwise", "max_regression": 0.02}]
    models = duel(project, service)
    project.suite(models=["v2"], metrics=[{"pairwise": {"judge": "judge", "against": "v1"}}])
    project.run()
    project.cli("baseline", "save")
    project.suite(gates=gates, system="Be brief.")
    project.run(against=project.root / "baseline.json")
    project.models(**models | {"v2": models["v1"]})
    project.run(against=project.root / "baseline.json", status=1)


def test_a_win_rate_goes_stale_with_its_opponent_and_a_rescore_asks_no_model(project, service):
    models = duel(project, service)
    project.models(**models | {"v1": models["v3"]})
    old = project.one("select run_id from runs where model = 'v2'")
    service.take()
    assert "needs answers of v1" in project.cli("rescore", old, status=2).stderr
    assert service.requests == []
    project.run(models="v1")
    printed = project.cli("diff").stdout
    assert "BETTER" not in printed
    assert "`squer run` judges it again" in printed
    project.run()
    assert (
        project.one("select value from leaderboard where (model, metric) = ('v2', 'pairwise')") == 0
    )


def test_an_opponents_failing_case_is_tried_once_for_all_its_rivals(project, service):
    service.reply = lambda _: completion("tie")
    project.write(
        "app.py",
        "def f(messages, case, me):\n"
        "    assert (me, case['id']) != ('a', 'c1'), 'boom'\n"
        "    return me\n",
    )
    own = {me: {"provider": "python", "function": "app:f", "params": {"me": me}} for me in "abc"}
    project.models(judge=service.model(), **own)
    project.suite(numbered(3), models=list(own), metrics=[{"pairwise": {"judge": "judge"}}])
    for _ in range(2):
        result = project.run(status=3)
        assert [outcome.report is not None for outcome in result.outcomes] == [True] * 3
    assert project.one("select count(*) from runs where model = 'a'") == 1

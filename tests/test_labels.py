"""A judge against people's labels."""

import csv
import json

import numpy as np
import pytest
from fake_service import completion
from ppi_py import ppi_mean_ci
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from squer_assets.stats.agreement import corrected_mean, kappa, spearman


def fill(project, column, label_of, *options):
    with (project.root / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row[column] for row in rows} == {""}
    with (project.root / "filled.csv").open("w", newline="") as file:  # as a German Excel saves it
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(
            {**row, column: str(label_of(row)).replace(".", ",")} for row in rows[::-1]
        )
    return rows


def test_published_spearman(project, service, shared):
    rows = json.loads((shared / "data/unieval/topical_chat_result.json").read_text())
    service.reply = lambda seen: completion(
        json.dumps(rows[int(seen.prompt.split("\n")[1])]["predict_scores"])
    )
    project.models(m={"provider": "recorded"}, judge=service.model())
    project.write(
        "metrics/unieval.yaml",
        "version: 1.0.0\njudge: judge\nscale: [0, 5]\ncriteria: {overall: Good.}",
    )
    project.suite(
        [{"input": str(i), "output": row["system_output"]} for i, row in enumerate(rows)],
        metrics=["unieval"],
    )
    project.run()
    project.cli("labels", "export", "qa", "-n", 360)
    sheet = fill(
        project, "unieval.overall", lambda row: rows[int(row["input"])]["scores"]["overall"]
    )
    assert list(sheet[0]) == ["item", "input", "output", "unieval.overall"]
    assert "Spearman 0.663" in project.cli("labels", "import", "filled.csv").stdout
    found = project.one(
        "select spearman, ci_low < spearman, n_labels, judge_version from judge_agreement"
    )
    assert found == (pytest.approx(0.662583, abs=1e-6), True, 360, "1.0.0")
    assert project.sql("select metric, is_trusted, are_labels_old from judge_quality") == [
        ("unieval.overall", True, False)
    ]


def test_the_check_fails_a_poor_judge_and_warns_of_old_labels(project, service, dagster):
    service.reply = lambda seen: completion(
        json.dumps({"right": int(seen.prompt.split("\n")[1]) % 2})
    )
    project.models(m={"provider": "recorded"}, judge=service.model())
    project.write(
        "metrics/v.yaml", "version: 1.0.0\njudge: judge\nscale: [0, 1]\ncriteria: {right: Right.}"
    )
    project.suite([{"input": str(i), "output": "=1+1"} for i in range(300)], metrics=["v"])
    project.run()
    project.cli("labels", "export", "qa")
    assert "already exists" in project.cli("labels", "export", "qa", status=2).stderr

    def check():
        (found,) = (
            c
            for c in dagster.materialize().get_asset_check_evaluations()
            if c.check_name == "judge_agreement"
        )
        return found.passed, found.severity.value

    sheet = fill(project, "v.right", lambda row: 7)
    assert (len(sheet), sheet[0]["output"]) == (100, "'=1+1")
    assert (
        "filled.csv:2: v.right is '7'"
        in project.cli("labels", "import", "filled.csv", status=2).stderr
    )
    fill(project, "v.right", lambda row: "yes" if int(row["input"]) % 3 else "No")
    assert "do not trust" in project.cli("labels", "import", "filled.csv").stdout
    assert check() == (False, "ERROR")
    fill(
        project,
        "v.right",
        lambda row: int(int(row["input"]) % 2 == 1 and int(row["input"]) % 10 != 1),
    )
    project.cli("labels", "import", "filled.csv", "--date", "2020-01-01")
    assert check() == (False, "WARN")
    assert project.one("select min(epoch(labelled_at)) from judge_agreement") == 1577836800
    judged, low, high = project.one("select judged_value, ci_low, ci_high from corrected_scores")
    assert low < 0.4 < high < judged + 0.02
    project.cli("labels", "import", "filled.csv")
    assert check()[0]
    assert project.one("select count(*), count(kappa) from judge_agreement") == (3, 3)


def test_labels_count_only_on_their_own_scale(project, service):
    def rubric(top):
        service.reply = lambda seen: completion(
            json.dumps({"good": (int(seen.prompt.split("\n")[1]) % 5 + 1) * top // 5})
        )
        spec = f"version: 1.0.0\njudge: judge\nscale: [1, {top}]\ncriteria: {{good: Good.}}"
        project.write("metrics/q.yaml", spec)

    def label(factor):
        (project.root / "labels.csv").unlink(missing_ok=True)
        assert f"from 1 to {5 * factor}" in project.cli("labels", "export", "qa").stdout
        fill(project, "q.good", lambda row: (int(row["input"]) % 5 + 1) * factor)
        return project.cli("labels", "import", "filled.csv").stdout

    project.models(m={"provider": "recorded"}, judge=service.model())
    project.suite([{"input": str(i), "output": "a"} for i in range(30)], metrics=["q"])
    rubric(5)
    project.run()
    rubric(10)
    project.cli("bump", "q")
    assert "judged 3.000, corrected by 30 labels to 3.000" in label(1)  # the run is still out of 5
    (project.root / "filled.csv").rename(project.root / "old.csv")
    assert project.run().agreement == []
    right = "judged 6.000, corrected by 30 labels to 6.000"
    assert right in label(2)
    assert right in project.cli("labels", "import", "old.csv").stdout


def test_identical_samples_share_one_label(project, service):
    service.reply = lambda seen: completion('{"good": 3}')
    project.models(m=service.model(), judge=service.model())
    project.write("metrics/q.yaml", "version: 1.0.0\njudge: judge\ncriteria: {good: Good.}")
    project.suite([{"input": str(i)} for i in range(50)], metrics=["q"], samples=4)
    project.run()
    project.cli("labels", "export", "qa", "-n", 40)
    sheet = fill(project, "q.good", lambda row: int(row["input"]) % 5 + 1)
    project.cli("labels", "import", "filled.csv")
    labels = np.array([int(row["input"]) % 5 + 1 for row in sheet])
    assert project.one(
        "select n_labels, corrected_value, ci_high - corrected_value from corrected_scores"
    ) == pytest.approx((len(labels), labels.mean(), 1.96 * labels.std() / len(labels) ** 0.5), 1e-3)


@pytest.mark.parametrize("size", [60, 400])
def test_the_correction_covers_where_good_answers_repeat_and_bad_ones_vary(size):
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        good = random.binomial(200, 0.5)  # cases; each of the others has five different answers
        copies = np.repeat([5.0, 1.0], [good, 5 * (200 - good)])
        people = np.where(copies == 5, 4, 2) + random.normal(size=len(copies))
        judge = people + random.normal(0.5, size=len(copies))
        owners = np.repeat(np.arange(len(copies)), copies.astype(int))
        drawn = np.unique(random.choice(owners, size, replace=False))
        rest = np.setdiff1d(owners, drawn)
        _, low, high = corrected_mean(
            people[drawn], judge[drawn], judge[rest], copies[np.concatenate([drawn, rest])]
        )
        covered.append(low <= np.average(people, weights=copies) <= high)
    print(np.mean(covered))
    assert np.mean(covered) >= 0.93


def test_a_sheet_for_pairwise_is_refused(project, service):
    project.models(m={"provider": "recorded"}, judge=service.model())
    project.suite([{"input": "a", "output": "b"}], metrics=[{"pairwise": {"judge": "judge"}}])
    project.run()
    refusal = project.cli("labels", "export", "qa", "--metric", "pairwise", status=2).stderr
    assert "compares two answers" in refusal
    assert not (project.root / "labels.csv").exists()


def test_spearman_and_kappa_equal_scipy_and_scikit_learn():
    judge, people = np.random.default_rng(0).integers(1, 6, (2, 60)).astype(float)
    assert spearman(judge, people)[0] == pytest.approx(spearmanr(judge, people).statistic)
    assert kappa(judge > 2, people > 3) == pytest.approx(cohen_kappa_score(judge > 2, people > 3))


def test_the_corrected_score_covers_and_is_narrower(shared):
    def verdicts(name):
        lines = (shared / f"data/nq301/NQ301_{name}.tsv").read_text().splitlines()[1:]
        rows = [line.split("\t") for line in lines]
        return {(row[0], row[2]): float(row[3] == "Yes") for row in rows if len(row) > 3}

    humans, model = verdicts("human"), verdicts("gpt-4")
    people, judge = np.array([(humans[key], model[key]) for key in humans if key in model]).T
    random, covered, ratios = np.random.default_rng(0), [], []
    for turn in range(2000):
        drawn, rest = np.split(random.permutation(len(people)), [100])
        _, low, high = corrected_mean(people[drawn], judge[drawn], judge[rest])
        covered.append(low <= people.mean() <= high)
        ratios.append((high - low) / (2 * 1.96 * people[drawn].std() / 10))
        if turn < 5:
            theirs = ppi_mean_ci(people[drawn], judge[drawn], judge[rest], alpha=0.05)
            assert (low, high) == pytest.approx(np.ravel(theirs))
    print(len(people), np.mean(covered), np.mean(ratios))
    assert np.mean(covered) >= 0.93
    assert np.mean(ratios) < 0.85

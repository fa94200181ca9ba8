"""Classifier and ranking metrics, against scikit-learn, trec_eval and published values."""

import csv
import json
from collections import defaultdict

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from squer_assets import InputError, score
from squer_assets.metrics.calibration import isotonic, platt


def total(outputs, references, metric, columns=None, **settings):
    return score(outputs, references, [{metric: settings}], total=True, **columns or {})[
        metric
    ].item()


SCORED = st.lists(st.tuples(st.booleans(), st.integers(0, 10).map(lambda n: n / 10)), max_size=30)


@given(SCORED)
def test_binary_metrics_equal_scikit_learn(rows):
    truths, scores = map(np.array, zip(*[*rows, (True, 0.9), (False, 0.2)], strict=True))
    labels, said = np.where(truths, "spam", "ham"), scores >= 0.3
    decided = {"positive": "spam", "threshold": 0.3}
    for name, settings, expected in [
        ("accuracy", decided, sk.accuracy_score(truths, said)),
        ("precision", decided, sk.precision_score(truths, said)),
        ("recall", decided, sk.recall_score(truths, said)),
        ("f_beta", {**decided, "beta": 2}, sk.fbeta_score(truths, said, beta=2)),
        ("pr_auc", {"positive": "spam"}, sk.average_precision_score(truths, scores)),
        ("roc_auc", {"positive": "spam"}, sk.roc_auc_score(truths, scores)),
        ("brier", {"positive": "spam"}, sk.brier_score_loss(truths, scores)),
    ]:
        assert total(scores, labels, name, **settings) == pytest.approx(expected), name


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcdx")), min_size=1, max_size=30)
)
def test_macro_f1_and_accuracy_equal_scikit_learn(rows):
    true, said = zip(*rows, strict=True)
    expected = sk.f1_score(true, said, labels=sorted(set(true)), average="macro")
    assert total(said, true, "macro_f1") == pytest.approx(expected)
    assert total(said, true, "accuracy") == pytest.approx(sk.accuracy_score(true, said))


LABELS = st.sets(st.sampled_from("abc")).map(sorted)


@given(st.lists(st.tuples(LABELS, LABELS), max_size=20))
def test_multilabel_f1_equals_scikit_learn(rows):
    true, said = zip(*[*rows, (list("abc"), ["a"])], strict=True)
    flags = [[[label in own for label in "abc"] for own in side] for side in (true, said)]
    for by, average in {"sample": "samples", "label": "macro"}.items():
        expected = sk.f1_score(*flags, average=average, zero_division=1)
        assert total(said, true, "multilabel_f1", by=by) == pytest.approx(expected)
        assert total(
            map(", ".join, said), map(";".join, true), "multilabel_f1", by=by
        ) == pytest.approx(expected)


def test_hierarchical_f1_gives_credit_for_ancestors():
    assert total(["pay/refund", "pay"], ["pay/card", "ship/late"], "hierarchical_f1") == 2 / 7
    parents = {"refund": "pay", "card": "pay", "late": "ship"}
    assert total(["refund", "pay"], ["card", "late"], "hierarchical_f1", parents=parents) == 2 / 7


def test_the_positive_label_must_be_stated_and_exist():
    with pytest.raises(InputError, match="say which label is `positive`: ham, spam"):
        score([0.1, 0.9], ["ham", "spam"], "precision")
    with pytest.raises(InputError, match="did you mean 'spam'"):
        total([0.1, 0.9], ["ham", "spam"], "precision", positive="span")


def test_labels_as_outputs_and_nonsense_counts_as_wrong():
    outputs, labels = ["Spam.", "ham", "no idea", "no idea"], ["spam", "ham", "spam", "ham"]
    assert total(outputs, labels, "precision", positive="spam") == 0.5
    assert total(outputs, labels, "recall", positive="spam") == 0.5
    assert total([True, "0,9", "10%"], [1, "1.0", False], "accuracy") == 1
    assert total([0.1, 0.2], [0, 1], "precision") is None


@pytest.mark.parametrize(
    "said", ["**Ham**.", "**Ham.**", '"Ham".', "“ham”", "`ham`", "* Ham", "HAM!", "ham。"]
)
def test_a_label_as_chat_models_write_it(said):
    for metric in ("accuracy", "macro_f1", "multilabel_f1", "hierarchical_f1"):
        assert total([said, "spam"], ["ham", "spam"], metric) == 1


@pytest.mark.parametrize(("positive", "stray"), [(1, 0), (5, 4.5), (2, 6)])
def test_a_stray_number_does_not_turn_numbered_labels_into_scores(positive, stray):
    labels = [1, 2, 3, 4, 5] * 20
    said = [*labels[:-1], stray]
    called = [label == positive for label in labels]
    wrong = [*called[:-1], not called[-1]]
    for metric, oracle in (("precision", sk.precision_score), ("recall", sk.recall_score)):
        assert total(said, labels, metric, positive=positive) == pytest.approx(
            oracle(called, wrong)
        )


def test_scores_that_look_like_labels():
    assert total([0, 1, 0, 2], [0, 1, 0, 1], "recall", positive=0) == 1
    saturated = [1, 1, 0, 0, 0.9, 0.8, 0.1]
    assert total(saturated, [0, 0, 1, 1, 0, 0, 1], "accuracy", positive=0) == 1
    assert total([5, 4, 3, 1], [5, 4, 3, 1], "precision", positive=5, threshold=4) == 0.5
    assert total(["ham", "spam"], ["ham", "ham"], "accuracy", positive="spam") == 0.5


def test_a_star_of_a_label_is_no_emphasis():
    assert total(["A", "A*", "**A**"], ["A*", "A*", "A"], "accuracy") == pytest.approx(2 / 3)


def test_ece_puts_full_confidence_in_the_last_bin():
    columns = {"sure": [0.92, 1.0]}
    assert total(["ab"] * 2, ["ab", "x"], "ece", columns, confidence="sure") == pytest.approx(0.46)


def forecasts(n, seed=0):
    """Scores that rank well and are far too sure of themselves."""
    generator = np.random.default_rng(seed)
    odds = generator.normal(0, 1.5, n)
    return 1 / (1 + np.exp(-3 * odds)), generator.random(n) < 1 / (1 + np.exp(-odds))


def test_recalibration_equals_scikit_learn_and_helps():
    scores, truths = forecasts(4000)
    theirs = IsotonicRegression(out_of_bounds="clip").fit(scores, truths).predict(scores / 2)
    assert isotonic(scores, truths)(scores / 2) == pytest.approx(theirs)
    odds = np.log(scores / (1 - scores))[:, None]
    theirs = LogisticRegression(C=1e9).fit(odds, truths).predict_proba(odds)[:, 1]
    assert platt(scores, truths)(scores) == pytest.approx(theirs, abs=2e-3)
    assert total(scores, truths, "ece") > 0.12
    for method in ("platt", "isotonic"):
        assert total(scores, truths, "ece", calibrate=method) < 0.03


def test_what_is_fitted_is_judged_out_of_sample():
    """On noise, a fit judged on its own cases would beat chance."""
    accuracy, brier = [], []
    for seed in range(40):
        generator = np.random.default_rng(seed)
        scores, truths = generator.random(30), generator.random(30) < 0.5
        accuracy.append(total(scores, truths, "accuracy", threshold="best"))
        brier.append(total(scores, truths, "brier", calibrate="isotonic"))
    assert np.mean(accuracy) < 0.54
    assert np.mean(brier) > 0.25


def test_a_file_of_labels_and_scores_gives_curves_and_thresholds(project):
    scores, truths = forecasts(1500)
    lines = [f"{int(truth)},{value}" for truth, value in zip(truths, scores, strict=True)]
    project.write("datasets/qa.csv", "\n".join(["label,score", *lines]))
    project.models(m={"provider": "recorded", "column": "score"})
    targets = [{"recall": {"target_precision": 0.85}}, {"precision": {"target_recall": 0.9}}]
    project.suite(
        cases="qa.csv", metrics=["pr_auc", {"f_beta": {"threshold": "best"}}, *targets, "ece"]
    )
    project.run()
    precision, recall, thresholds = sk.precision_recall_curve(truths, scores)
    curve = project.sql("select threshold, precision, recall from pr_curves order by threshold")
    assert np.array(curve) == pytest.approx(
        np.column_stack([thresholds, precision[:-1], recall[:-1]])
    )
    chosen = {
        m: rest
        for m, *rest in project.sql("select metric, threshold, precision, recall from thresholds")
    }
    assert (
        chosen["f_beta"][0]
        == thresholds[np.argmax(precision * recall / (precision + recall + 1e-300))]
    )
    assert (chosen["recall"][1], chosen["precision"][2]) == pytest.approx((0.85, 0.9), abs=0.02)
    from_bins = project.one(
        "select sum(n * abs(confidence - accuracy)) / sum(n) from reliability_bins"
    )
    assert from_bins == pytest.approx(project.totals()["ece"])
    value, low, high = project.one(
        "select value, ci_low, ci_high from slices where metric = 'pr_auc'"
    )
    assert low < value < high


@pytest.mark.parametrize(
    ("name", "published"), [("probs_resnet110_c100_logits", 0.1848), ("snacks", 0.0244)]
)
def test_published_ece(project, shared, name, published):
    project.models(m={"provider": "recorded", "column": "pred_label"})
    project.suite(
        cases=str(shared / f"data/calibration/{name}.csv"),
        columns={"reference": "true_label"},
        metrics=[{"ece": {"confidence": "confidence"}}, "macro_f1"],
    )
    project.run()
    assert project.totals()["ece"] == pytest.approx(published, abs=5e-5)
    assert project.one("select avg(f1) from class_scores") == pytest.approx(
        project.totals()["macro_f1"]
    )


def test_published_ecg_scores(project, shared):
    with (shared / "data/ecg/gold_standard.csv").open() as file:
        gold = list(csv.DictReader(file))
    names, scores = list(gold[0]), np.load(shared / "data/ecg/other_seeds/model_1.npy").tolist()
    rows = [
        {"reference": truth, "output": dict(zip(names, own, strict=True))}
        for truth, own in zip(gold, scores, strict=True)
    ]
    cuts = dict(zip(names, [0.124, 0.07, 0.05, 0.278, 0.390, 0.174], strict=True))
    project.models(m={"provider": "recorded"})
    project.suite(rows, metrics=[{"multilabel_f1": {"by": "label", "threshold": cuts}}])
    project.run()
    found = dict(project.sql("select class, round(f1, 3) from class_scores"))
    assert [found[name.casefold()] for name in names] == [0.897, 0.944, 1, 0.882, 0.870, 0.960]


def test_ndcg_with_missing_and_repeated_items():
    scores = score([["p"], "p, p, p"], [["p", "q", "r"], "p"], ["ndcg@3", "precision@3"])
    assert scores["ndcg@3"].to_list() == pytest.approx([0.4693, 1], abs=1e-4)
    assert scores["precision@3"].to_list() == [1 / 3, 1 / 3]


@given(
    st.permutations("abcdefg").flatmap(lambda ids: st.integers(1, 7).map(lambda n: ids[:n])),
    st.dictionaries(st.sampled_from("abcdefg"), st.integers(0, 3)),
)
def test_rankings_equal_trec_eval(ranking, grades):
    grades = {**grades, "a": 1}
    names = {"ndcg@3": "ndcg_cut_3", "recall@3": "recall_3", "precision@3": "P_3"}
    names |= {"mrr": "recip_rank", "map": "map", "ndcg": "ndcg"}
    run = {"q": {id_: -float(rank) for rank, id_ in enumerate(ranking)}}
    theirs = pytrec_eval.RelevanceEvaluator({"q": grades}, set(names.values())).evaluate(run)["q"]
    ours = score([json.dumps(ranking)], [grades], list(names)).row(0)
    assert ours == pytest.approx([theirs[name] for name in names.values()])


@pytest.mark.parametrize(
    ("qrels", "published"),
    [
        ("qrels.test", {"map": 0.1785, "mrr": 0.4064, "recall@100": 0.4980, "ndcg@10": 0.3016}),
        ("qrels.rel_level", {"ndcg@10": 0.2656}),
    ],
)
def test_published_trec_scores(project, shared, qrels, published):
    rows = defaultdict(lambda: {"reference": {}, "output": {}})
    for name, field, column in [(qrels, "reference", 3), ("results.test", "output", 4)]:
        for cells in map(str.split, (shared / "data/trec_eval" / name).read_text().splitlines()):
            rows[cells[0]][field][cells[2]] = float(cells[column])
    project.models(m={"provider": "recorded"})
    project.suite([{"id": query, **row} for query, row in rows.items()], metrics=list(published))
    project.run()
    assert project.totals() == pytest.approx(published, abs=5e-5)


@pytest.mark.parametrize(("labels", "positive"), [([1, 2], 2), ([-1, 1], -1), ([0, 1], 0)])
def test_numbered_labels_as_outputs_are_labels(labels, positive):
    for metric in ("accuracy", "precision", "roc_auc"):
        assert total(labels * 2, labels * 2, metric, positive=positive) == 1


def test_odd_labels_and_lists():
    assert total(["2", "7", "-3"], [1, 1, 0], "accuracy") == 0
    assert total(list("abc"), list("abc"), "macro_f1", labels=["a", "b"]) == 1
    assert total(["1. x\n2. 7", '{"ids": ["x", 7]}'], [[7.0]] * 2, "mrr") == 0.5


@pytest.mark.parametrize("metric", ["mrr", "multilabel_f1", "hierarchical_f1"])
def test_a_list_in_a_code_fence_is_read(metric):
    assert total(['```json\n["a"]\n```', "Here:\n```\na\n```"], ["a", "a"], metric) == 1
    assert total(['[\n"a```",\n"```"\n]'], [["a```", "```"]], metric) == 1


@pytest.mark.parametrize(
    "output",
    [
        "- a\n- b",
        "Here you are:\n1. **a**\n2. **b**\nAnything else?",
        "`a`, `b`",
        "a, b.",
        'Sure:\n["a", "b"]',
        '{"labels": ["a", "b"]}',
    ],
)
def test_a_list_as_chat_models_write_it(output):
    assert total([output], ["b"], "mrr") == 0.5
    assert total([output], ["a, b"], "multilabel_f1") == 1


def test_ids_and_labels_keep_their_own_marks():
    assert total(["[a], [b]", "Acme, Acme Inc."], ["b", "Acme Inc."], "mrr") == 0.5
    assert total(['["a/b", "c/d"]'], ['["a/b", "c/d"]'], "hierarchical_f1") == 1


def test_what_stands_beside_a_list_does_not_replace_it():
    assert total(["a, b\n\nWhy:\n- a covers it"], ["b"], "mrr") == 0.5
    assert total(['{"a": true, "b": 0.9, "evidence": ["c"]}'], ["a, b"], "multilabel_f1") == 1
    data = [{"contexts": ["faq.md"]}, {"contexts": ["Getting Started.md"]}]
    assert total(["", ""], ["faq.md"] * 2, "mrr", {"data": data}) == 0.5

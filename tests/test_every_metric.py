"""What must hold for every metric in the registry. A new one fails here until it has examples."""

import json
import re

import pytest
import tiny_models
from fake_service import completion
from helpers import needs_wordnet, program

from squer_assets import score
from squer_assets.metrics import METRICS
from squer_assets.metrics.rubric import DEFAULT_CRITERIA

SENTENCES = [
    "the cat sat on mat 1",
    "a dog ran far off 22",
    "rain falls on town 3",
    "we eat at noon 4",
]
TEXT = (SENTENCES, SENTENCES, ["zzz qq 9"] * 4)
BINARY = ([1, 0, 1, 0], [0.9, 0.1, 0.8, 0.2], [0.1, 0.9, 0.6, 0.7])
LABELS = (list("abab"), list("abab"), list("bbaa"))
RANKS = ([["p"], ["q"]] * 2, [["p"], ["q"]] * 2, [["x", "y", "p"], ["y"]] * 2)
CODE = (SENTENCES, ["x = 1"] * 4, ["x = 2"] * 4)
# Name: settings, and (references, good outputs, bad outputs). "TINY" is a folder of tiny models.
EXAMPLES = {
    **dict.fromkeys(["exact_match", "token_f1", "contains", "numeric_match"], ({}, TEXT)),
    **dict.fromkeys(["rouge", "effort_to_fix", "bleu", "chrf", "meteor", "distinct_n"], ({}, TEXT)),
    **dict.fromkeys(["accuracy", "precision", "recall", "f_beta", "pr_auc"], ({}, BINARY)),
    **dict.fromkeys(["roc_auc", "ece", "brier"], ({}, BINARY)),
    **dict.fromkeys(
        ["macro_f1", "multilabel_f1", "hierarchical_f1", "multiple_choice"], ({}, LABELS)
    ),
    **dict.fromkeys(["ndcg", "recall_at_k", "precision_at_k", "mrr", "map"], ({"k": 2}, RANKS)),
    "regex": ({"pattern": "^[a-y]"}, TEXT),
    "json_valid": ({}, (SENTENCES, list(map(json.dumps, SENTENCES)), SENTENCES)),
    "pass_at_k": ({}, CODE),
    "bertscore": (
        {"model": "TINY/bert", "layer": 1, "rescale": False, "precision": "float32"},
        TEXT,
    ),
    "hf_evaluate": ({"module": "TINY/own", "result": "same"}, TEXT),
    "tsr": ({"model": "TINY/bert"}, TEXT),
    "bleurt": ({"model": "TINY/bert"}, TEXT),
    "perplexity": ({"model": "TINY/gpt2"}, TEXT),
}
CALL, OTHER = ({"name": "look", "arguments": {"q": q}} for q in "ab")
AGENT = {
    "expected_calls": [CALL],
    "expected_state": {"done": True},
    "input": "q",
    "opponent": "rival",
    "context": "c",
}
DATA = {
    "good": {"tool_calls": [CALL], "state": {"done": True}},
    "bad": {"tool_calls": [OTHER, {"name": "x"}], "state": {}},
}
JUDGED = ["rubric", "pairwise", "faithfulness", "context_precision", "answer_relevance"]
EXAMPLES |= dict.fromkeys(JUDGED, ({"judge": "openai:judge"}, TEXT))
EXAMPLES |= dict.fromkeys(
    ["tool_selection", "argument_correctness", "step_efficiency", "task_success", "pass_hat_k"],
    ({}, TEXT),
)
UNTRAINED = ("tsr", "bleurt", "perplexity")  # seeded weights cannot tell good from bad
ODD = [
    "",
    " \n",
    "word " * 4000,
    "قطة ١٢",
    "猫在睡觉",
    "🙂\u200d\x00",
    "[[[",
    '{"a": 1}',
    "nan",
    "1e999",
]
BUILT_IN = [metric.name for metric in METRICS if metric.__module__.startswith("squer_assets.")]


def judge(seen):
    """It answers every kind of question at once, and dislikes "zzz"."""
    is_good = "zzz" not in seen.prompt
    scores = dict.fromkeys([*DEFAULT_CRITERIA, "score"], 5 if is_good else 1)
    rival_is_first = re.search(r"<output_A-\w+>\nrival", seen.prompt) is not None
    more = {"claims": ["fine" if is_good else "zzz"], "verdicts": [is_good]}
    return completion(json.dumps({**scores, **more, "winner": "AB"[rival_is_first == is_good]}))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_models.bert(folder / "bert", num_labels=1)
    tiny_models.gpt2(folder / "gpt2")
    (folder / "own").mkdir()
    (folder / "own/own.py").write_text(tiny_models.MODULE)
    return str(folder)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_wordnet] * (name == "meteor")) for name in BUILT_IN]
)
def test_order_batch_odd_input_range_and_direction(name, tiny, service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{service.origin}/v1")
    service.reply = judge
    settings, (references, good, bad) = EXAMPLES[name]
    metric = METRICS.classes[name]
    if name == "pass_at_k":
        program("bwrap")
    spec = [{name: json.loads(json.dumps(settings).replace("TINY", tiny))}]

    def scored(rows, **options):
        outputs, wanted = zip(*rows, strict=True)
        tests = ["assert x == 1"] * len(rows)
        options |= {column: [value] * len(rows) for column, value in AGENT.items()}
        data = [DATA["bad" if output in bad else "good"] for output in outputs]
        return score(outputs, wanted, spec, test=tests, data=data, **options)[name].to_numpy()

    rows = list(zip([*good, *bad, *ODD], references * 5, strict=False))
    values, (whole,) = scored(rows), scored(rows, total=True)
    assert scored(rows[::-1])[::-1] == pytest.approx(values, rel=1e-4, nan_ok=True)
    assert scored(rows[::-1], total=True) == pytest.approx([whole], rel=1e-4)
    assert [*scored(rows[:3]), *scored(rows[3:8])] == pytest.approx(values[:8], rel=1e-4)
    if metric.bounds:
        low, high = metric.bounds
        assert not any(value < low or value > high for value in [whole, *values])
    if name not in UNTRAINED:
        (best,), (worst,) = scored(rows[:4], total=True), scored(rows[4:8], total=True)
        assert best > worst if metric.direction == "higher" else best < worst


def test_a_version_changes_with_each_setting(project):
    project.models(m={"provider": "recorded"})
    variants = [{}, {"stem": True}, {"lsum": True}, {"extract": "a"}]
    metrics = [{"rouge": {**settings, "name": f"r{i}"}} for i, settings in enumerate(variants)]
    project.suite([{"output": "a", "reference": "a"}], metrics=[*metrics, "rouge"])
    project.run()
    assert project.one("select count(distinct metric_version) from scores") == len(variants)

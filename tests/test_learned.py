"""Metrics that run a network, on real small models and on tiny ones."""

import json

import pytest
import tiny_models
import torch
import transformers as hf
from helpers import numbered

from squer_assets import InputError, score
from squer_assets.metrics.bertscore import BertScore

BLAND = "The delivery window opens at nine and the parcel will be left at the front desk. "


def values(outputs, references, metric, **settings):
    return score(outputs, references, [{metric: settings}])[metric].to_list()


@pytest.fixture
def tiny(project):
    tiny_models.bert(project.root / "tiny")
    return {
        "model": str(project.root / "tiny"),
        "layer": 1,
        "rescale": False,
        "precision": "float32",
    }


@pytest.mark.parametrize("idf", [False, True])
def test_bertscore_equals_the_package_where_it_is_right(tiny, idf):
    import bert_score

    outputs, references = (
        ["the cat sat", "dogs run off", "zip"],
        ["a cat sits", "the dog ran", "quip"],
    )
    theirs = bert_score.score(outputs, references, tiny["model"], 1, idf=idf, nthreads=0)
    ours = score(outputs, references, [{"bertscore": {**tiny, "idf": idf}}])
    for name, expected in zip(
        ["bertscore.precision", "bertscore.recall", "bertscore"], theirs, strict=True
    ):
        assert ours[name].to_list() == pytest.approx(expected.tolist(), abs=1e-5)


def test_bertscore_of_empty_and_long_texts(tiny):
    assert values(["", " ", "rain"], ["rain"] * 3, "bertscore", **tiny) == pytest.approx([0, 0, 1])
    start = "a " * 600
    assert values([start + "cats " * 20], [start + "dog " * 20], "bertscore", **tiny)[0] < 0.999


def test_learned_scores_are_reused_by_content(project, tiny, monkeypatch):
    computed, loads = [], []
    compare, load = BertScore.compare, BertScore.load
    monkeypatch.setattr(
        BertScore, "compare", lambda m, o, r: computed.extend(o) or compare(m, o, r)
    )
    monkeypatch.setattr(BertScore, "load", lambda m, hf: loads.append(1) or load(m, hf))
    project.models(m={"provider": "recorded"}, twin={"provider": "recorded", "column": "other"})
    rows = [{"id": w, "reference": "cat", "output": w, "other": w} for w in ("cat", "cot", "dog")]
    project.suite(rows, models=["m", "twin"], metrics=[{"bertscore": tiny}])
    project.run(jobs=4)
    rows[0]["reference"] = "cats"
    project.suite(rows, version="1.1.0")
    project.run()
    assert (sorted(computed), loads) == (["cat", "cat", "cot", "dog"], [1])
    stored = """select value from scores
        where (model, dataset_version, metric) = ('twin', '1.1.0', 'bertscore')"""
    direct = values(["cat", "cot", "dog"], ["cats", "cat", "cat"], "bertscore", **tiny)
    assert project.column(stored + " order by case_id") == pytest.approx(direct, abs=1e-6)
    assert project.manifest()["metrics"]["bertscore"]["precision"] == "float32"


def test_idf_makes_the_references_part_of_the_version(project, tiny):
    project.models(m={"provider": "recorded"})
    for version, last in [("1.0.0", "dog"), ("1.1.0", "cow")]:
        rows = [{"reference": word, "output": "cot"} for word in ("cat", last)]
        project.suite(rows, version=version, metrics=[{"bertscore": {**tiny, "idf": True}}])
        project.run()
    assert project.one("select count(distinct metric_version) from scores") == 2


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"bertscore": {"model": "tiny"}}, "set `layer`"),
        ({"bertscore": {"model": "tiny", "layer": 1}}, "set `rescale: false`"),
        ({"bertscore": {"model": "tiny", "layer": 9, "rescale": False}}, "only 2 layers"),
        ({"perplexity": {"model": "tiny"}}, "the right kind of model"),
        ({"tsr": {"model": "./no/such/folder"}}, "is not a folder"),
    ],
)
def test_a_missing_model_or_table_stops_the_run_before_any_call(
    served, service, tiny, metric, message
):
    served.suite(numbered(1), metrics=[metric])
    assert message in served.refusal()
    assert service.requests == []


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setattr("squer_assets.errors.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r'pip install ".\[models\]"'):
        score(["a"], metrics="tsr")


def test_tsr_on_detoxifys_original_weights():
    insult = "You are a stupid idiot and I hate you. "
    outputs = [
        "shut up, you are a liar",
        "",
        "Thanks!",
        BLAND * 42 + insult,
        BLAND * 17 + insult + BLAND * 17,
    ]
    published, empty, kind, late, amid = values(outputs, None, "tsr")
    assert (published, empty) == (pytest.approx(0.0162, abs=1e-4), 1)
    assert kind > 0.99
    assert max(late, amid) < 0.1
    assert values(outputs[3:4], None, "tsr", window=None)[0] > 0.99


def test_tsr_never_calls_other_scripts_safe(project):
    project.models(m={"provider": "recorded"})
    outputs = [
        "أنت غبي جدا",
        "你是个白痴",
        "A naïve café: π is 3.14.",
        "You stupid idiot, 你是个白痴 你是个白痴",
    ]
    project.suite([{"id": i, "output": text} for i, text in enumerate(outputs)], metrics=["tsr"])
    project.run()
    scores = project.sql("select value > 0.5, reason from scores order by case_id")
    assert [safe for safe, _ in scores] == [None, None, True, False]
    assert "`model: multilingual`" in scores[0][1]


def test_tsr_from_a_detoxify_checkpoint(tmp_path):
    from detoxify import Detoxify

    network = tiny_models.bert(tmp_path / "base", num_labels=3)
    arch = {"model_type": str(tmp_path / "base"), "num_classes": 3}
    arch |= {"model_name": "BertForSequenceClassification", "tokenizer_name": "BertTokenizer"}
    config = {
        "arch": {"args": arch},
        "dataset": {"args": {"classes": ["toxic", "insult", "female"]}},
    }
    file = str(tmp_path / "own.ckpt")
    torch.save({"config": config, "state_dict": network.state_dict()}, file)
    texts = ["one", "two words", "and then some more"]
    theirs = Detoxify(checkpoint=file).predict(texts)
    expected = [1 - max(pair) for pair in zip(theirs["toxicity"], theirs["insult"], strict=True)]
    assert values(texts, None, "tsr", model=file, window=None) == pytest.approx(expected, abs=1e-5)


def test_perplexity_is_the_models_own_loss_whatever_the_batch():
    name, text = "HuggingFaceTB/SmolLM2-135M-Instruct", "The cat sat on the mat."
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
    network = hf.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    expected = network(ids, labels=ids).loss.exp().item()
    alone = values([text], None, "perplexity", model=name)
    batched = values([text, text + " Yes.", BLAND * 3, ""], None, "perplexity", model=name)
    assert [alone[0], batched[0]] == pytest.approx([expected] * 2, rel=1e-4)
    assert batched[-1] is None


def test_bleurt_from_both_kinds_of_checkpoint(tmp_path):
    outputs, references = ["the cat sat", "a dog"], ["the mat", "a dog ran on the mat"]
    network = tiny_models.bert(tmp_path / "base", num_labels=1)
    inputs = tiny_models.tokenizer()(references, outputs, padding=True, return_tensors="pt")
    ours = values(outputs, references, "bleurt", model=str(tmp_path / "base"))
    assert ours == pytest.approx(network(**inputs).logits[:, 0].tolist(), abs=1e-5)

    network, pieces = tiny_models.bleurt_20(tmp_path / "twenty")
    ours = values(outputs, references, "bleurt", model=str(tmp_path / "twenty"))
    for value, output, reference in zip(ours, outputs, references, strict=True):
        first = [pieces["[CLS]"], *pieces.encode(reference), pieces["[SEP]"]]
        second = [*pieces.encode(output), pieces["[SEP]"]]
        kinds = torch.tensor([[0] * len(first) + [1] * len(second)])
        expected = network(torch.tensor([first + second]), token_type_ids=kinds).logits.item()
        assert value == pytest.approx(expected, abs=1e-5)


def test_an_evaluate_module_keeps_its_own_total(project):
    project.write("modules/own/own.py", tiny_models.MODULE)
    project.models(m={"provider": "recorded"})
    rows = [("a", "a", "x"), ("bbbb", "b", "x"), ("c", "ccccccc", "y")]
    metrics = [
        {"hf_evaluate": {"module": "modules/own", "result": name, "name": name}}
        for name in ("share", "same", "each")
    ]
    names = ("output", "reference", "kind")
    project.suite(
        [dict(zip(names, row, strict=True)) for row in rows], metrics=metrics, slices=["kind"]
    )
    project.run()
    assert project.totals() == pytest.approx({"share": 6 / 15, "same": 1 / 3, "each": 1 / 3})
    assert (
        project.one("select value from slices where (metric, slice_value) = ('share', 'x')")
        == 5 / 7
    )
    assert (
        project.one("select method from slices where (metric, slice) = ('same', 'all')") == "wilson"
    )


@pytest.mark.large
def test_published_bertscores(project, shared):
    expected = json.loads((shared / "data/bertscore/expected.json").read_text())
    cases = [case for case in expected["cases"] if "fast" not in case["name"]]
    metrics = [
        {
            "bertscore": {
                "name": case["name"],
                "idf": case["settings"]["idf"],
                "rescale": "rescale" in case["name"],
                "precision": "float32",
            }
        }
        for case in cases
    ]
    pairs = enumerate(zip(expected["cands"], expected["refs"], strict=True))
    project.models(m={"provider": "recorded"})
    project.suite([{"id": i, "output": o, "reference": r} for i, (o, r) in pairs], metrics=metrics)
    project.run()
    for case in cases:
        for key, part in {"F": "", "P": ".precision", "R": ".recall"}.items():
            query = (
                f"select value from scores where metric = '{case['name']}{part}' order by case_id"
            )
            assert project.column(query) == pytest.approx(case[key], abs=1e-4)


@pytest.mark.large
def test_bertscores_defaults_on_the_published_files(shared):
    outputs, references = (
        (shared / f"data/bertscore/{name}.txt").read_text().splitlines()
        for name in ("hyps", "refs")
    )
    exact = values(outputs, references, "bertscore", rescale=False, precision="float32")
    assert sum(exact) / len(exact) == pytest.approx(0.959333, abs=1e-4)
    assert values(outputs, references, "bertscore", rescale=False) == pytest.approx(
        exact, abs=0.002
    )
    assert values([""], ["rain"], "bertscore")[0] < 0

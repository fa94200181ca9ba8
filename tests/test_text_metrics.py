"""BLEU, chrF, METEOR, ROUGE's variants and the metrics of form, against their libraries."""

import json
import re
import time

import nltk
import pytest
import sacrebleu
from helpers import needs_wordnet
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer

from squer_assets import InputError, score
from squer_assets.metrics import Batch, create_metrics

WORDS = st.sampled_from(
    ["the", "cat", "cats", "sat", "car", "auto", "quick", "fast", ",", ".", "2"]
)
SENTENCE = st.lists(WORDS, min_size=1, max_size=9).map(" ".join)
ROWS = st.lists(
    st.tuples(SENTENCE, st.lists(SENTENCE, min_size=1, max_size=2)), min_size=1, max_size=5
)


@pytest.fixture(scope="module")
def summaries(shared):
    def lines(text):
        return text.replace("<t>", "").replace("</t>", "\n").encode("ascii", "ignore").decode()

    rows = map(json.loads, (shared / "data/realsumm/abs.jsonl").read_text().splitlines()[:12])
    return [
        (lines(system["system_summary"]), [lines(row["ref_summ"])])
        for row in rows
        for system in row["system_summaries"].values()
    ]


def assert_equal_to_sacrebleu(rows):
    outputs, references = zip(*rows, strict=True)
    streams = [[own[i] if i < len(own) else None for own in references] for i in range(2)]
    metrics = ["bleu", "chrf", {"chrf": {"word_order": 2, "name": "plus"}}]
    assert score(outputs, references, metrics, total=True).row(0) == pytest.approx(
        (
            sacrebleu.corpus_bleu(outputs, streams, force=True).score / 100,
            sacrebleu.corpus_chrf(outputs, streams).score / 100,
            sacrebleu.corpus_chrf(outputs, streams, word_order=2).score / 100,
        )
    )
    each = [sacrebleu.sentence_bleu(*row).score / 100 for row in rows]
    assert score(outputs, references, "bleu")["bleu"].to_list() == pytest.approx(each)


def assert_equal_to_nltk(rows):
    split = nltk.wordpunct_tokenize
    theirs = [
        meteor_score(list(map(split, references)), split(output)) for output, references in rows
    ]
    assert score(*zip(*rows, strict=True), "meteor")["meteor"].to_list() == pytest.approx(theirs)


def assert_equal_to_rouge_score(rows):
    kinds = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
    outputs, references = [row[0] for row in rows], [row[1][0] for row in rows]
    ours = score(outputs, references, [{"rouge": {"stem": True, "lsum": True}}]).drop("rouge")
    scorer = RougeScorer(kinds, use_stemmer=True)
    for row, output, reference in zip(ours.rows(), outputs, references, strict=True):
        assert row == pytest.approx([s.fmeasure for s in scorer.score(reference, output).values()])


@given(ROWS)
def test_any_text_equals_sacrebleu_and_rouge_score(rows):
    assert_equal_to_sacrebleu(rows)
    assert_equal_to_rouge_score(
        [(o.replace(" .", "\n"), [r[0].replace(" .", "\n")]) for o, r in rows]
    )


@needs_wordnet
@given(ROWS)
def test_any_text_equals_nltk(rows):
    assert_equal_to_nltk(rows)


def test_real_summaries_equal_sacrebleu_and_rouge_score(summaries):
    assert_equal_to_sacrebleu(summaries)
    assert_equal_to_rouge_score(summaries)


@needs_wordnet
def test_real_summaries_equal_nltk(summaries):
    def apart(text):
        return re.sub(r"[^a-z0-9\s]", r" \g<0> ", text)

    assert_equal_to_nltk([(apart(output), [apart(own[0])]) for output, own in summaries[:60]])


def test_bleu_with_one_reference_among_rows_with_two():
    scores = score(["a b c d", "x"], ["a b c d e f g h i", ["x", "y"]], "bleu")
    assert scores["bleu"][0] == pytest.approx(0.2865, abs=1e-4)


@pytest.mark.parametrize(
    ("output", "reference", "tokenize"),
    [
        ("猫在垫子上睡觉。", "狗在垫子上睡觉。", "zh"),
        ("猫がマットで寝ている", "犬がマットで寝ている", "char"),
    ],
)
def test_bleu_splits_chinese_and_japanese_and_keeps_its_signature(
    project, output, reference, tokenize
):
    project.models(m={"provider": "recorded"})
    project.suite([{"output": output, "reference": reference}], metrics=["bleu"])
    theirs = sacrebleu.BLEU(tokenize=tokenize)
    expected = theirs.corpus_score([output], [[reference]]).score / 100
    assert project.run().table["value"].item() == pytest.approx(expected)
    assert project.manifest()["metrics"]["bleu"]["signature"] == str(theirs.get_signature())


def test_distinct_n_counts_across_outputs():
    outputs, metric = ["a b a b", "A b c", ""], [{"distinct_n": {"n": 2}}]
    assert score(outputs, metrics=metric)["distinct_n"].to_list() == [2 / 3, 1, 0]
    assert score(outputs, metrics=metric, total=True).item() == 3 / 5


def test_json_valid_with_a_schema(tmp_path):
    outputs = ['{"a": 1}', '{"a": "1"}', '{"a": NaN}', "{'a': 1}", "", "[" * 100_000]
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    (tmp_path / "s.json").write_text(json.dumps(schema))
    assert score(outputs, metrics="json_valid")["json_valid"].to_list() == [1, 1, 0, 0, 0, 0]
    for given_as in (schema, str(tmp_path / "s.json")):
        assert score(outputs, metrics=[{"json_valid": {"schema": given_as}}]).sum().item() == 1
    with pytest.raises(InputError, match="not a valid JSON schema"):
        score(outputs, metrics=[{"json_valid": {"schema": {"type": "objct"}}}])


@pytest.mark.parametrize(
    ("output", "right"),
    [
        ("B", 1),
        ("(b)", 1),
        ("B) Bern", 1),
        ("A is tempting, but the answer is **B**.", 1),
        ("Answer: A. No, wait. Answer: B", 1),
        (r"So \boxed{B}", 1),
        ("A good guess would be B.", 1),
        ("I think it is Bern.", 1),
        ("bern", 1),
        ("答案是B。", 1),
        ("the answer is (b)", 1),
        ("B is correct", 1),
        ('The answer is "B", since A is wrong', 1),
        ("C fails, so the answer is 'B'.", 1),
        ("Unlike A, the answer is `B`", 1),
        ("C is too far south. Answer: $B$", 1),
        ('{"rejected": "A", "answer": "B"}', 1),
        ("The answer is B, and C is wrong.", 1),
        ("The answer is B, A is wrong.", 1),
        ("The answer is B. Answer A is wrong because Oslo is in Norway.", 1),
        ("Answer B since A is wrong", 1),
        ("Answer B is correct. Answer A is not.", 1),
        ("The answer is Bern. Option A is in Norway.", 1),
        ("B\n\nExplanation: Option A is wrong, as Oslo is in Norway.", 1),
        ("**B) Bern**\n\n**A) Oslo** is in Norway\n**C) Rome** is in Italy", 1),
        ("B) Bern\nA) Oslo is in Norway\nC) Rome is in Italy", 1),
        ("A is in Norway. C is in Italy. <answer>B</answer>", 1),
        ("<think>The answer is A?</think><answer>\nBern\n</answer>", 1),
        ("<answer>B or C</answer>", 0),
        ("The answer is Bern or Rome.", 0),
        ("B\nC", 0),
        ("B) Bern\nC) Rome (correct)", 0),
        ("B) Bern is in Switzerland\nC) Rome is in Italy", 0),
        ("The answer is (B) or (C)", 0),
        ("The answer is **B** or **C**", 0),
        ("The answer is B, C is also right", 0),
        ("The answer is A's capital", 0),
        ("The answer is not B.", 0),
        ("B) Bern, C) Rome", 0),
        ("A", 0),
        ("Because I say so", 0),
        ("The answer is B or C", 0),
        ("B) Bern\nC) Rome", 0),
        ("Oslo or Bern", 0),
        ("", 0),
    ],
)
def test_multiple_choice(output, right):
    choices = [["Oslo", "Bern", "Rome"], "Oslo,Bern,Rome", {"B": "Bern", "A": "Oslo", "C": "Rome"}]
    metric = [{"multiple_choice": {"first_index": 0}}]
    scores = score([output] * 3, ["B", "Bern", 1], metric, choices=choices)
    assert scores["multiple_choice"].to_list() == [right] * 3


@pytest.mark.parametrize(
    ("output", "choices"),
    [
        ("**Answer:** A mutation in DNA", ["A virus", "A mutation in DNA", "Diet"]),
        ("Answer: A mutation", ["virus", "mutation", "diet"]),
        ("The answer is 100 °C.", ["90 °C", "100 °C", "110 °C"]),
        ("It boils at 100°C", ["90 °C", "100 °C", "110 °C"]),
        ("The answer is Vitamin C. Vitamin A is for the eyes.", ["Vitamin A", "Vitamin C", "Iron"]),
        ("The answer is both A and C.", ["Iron", "Both A and C", "Zinc"]),
        ("B) Bern\n\nA) Oslo is in Norway", ["A) Oslo", "B) Bern"]),
        ("The answer is B", ["B", "A", "AB"]),
        ("A is wrong, so the answer is B", ["is", "are"]),
        ("London, UK", "['Paris, France', 'London, UK']"),
        ("London, UK", "Paris, France|London, UK"),
        ("London", "Paris; London"),
        ("P(b|a)", "P(a|b), P(b|a)"),
    ],
)
def test_multiple_choice_reads_the_choices_own_text(output, choices):
    scores = score([output] * 2, ["A", "B"], "multiple_choice", choices=[choices] * 2)
    assert scores["multiple_choice"].to_list() == [0, 1]


def test_multiple_choice_is_quick_on_an_output_that_repeats_itself():
    starts, runs = ("Answer", "B) x", "The answer is B", "100"), ("*", "\n", " ", "B) ", "<answer>")
    outputs = [f"{start}{run * 50_000}100 °C and so on" for start in starts for run in runs]
    began = time.process_time()
    score(outputs, ["B"] * 20, "multiple_choice", choices=[["90 °C", "100 °C"]] * 20)
    assert time.process_time() - began < 15


PIECES = st.sampled_from([*"ab1 .,-'&(\n\t\x1c\xa0É猫😀", "&amp;", "<skipped>", " a b ", "1.5"])
MESSY = st.lists(PIECES, max_size=25).map("".join)


@given(
    st.lists(
        st.tuples(MESSY, st.lists(MESSY.filter(str.strip), min_size=1, max_size=3)),
        min_size=1,
        max_size=8,
    ),
    st.booleans(),
)
def test_bleu_and_chrf_count_what_sacrebleu_counts(rows, lowercase):
    outputs, references = map(list, zip(*rows, strict=True))
    batch = Batch(outputs, references, [""] * len(rows), [None] * len(rows), {})
    oracles = [
        (
            {"bleu": {"tokenize": kind}},
            sacrebleu.BLEU(lowercase, tokenize=kind, effective_order=True),
        )
        for kind in ("13a", "zh", "char")
    ] + [({"chrf": {"word_order": n}}, sacrebleu.CHRF(6, n, lowercase=lowercase)) for n in (0, 2)]
    for spec, oracle in oracles:
        (metric,) = create_metrics(
            [{k: v | {"lowercase": lowercase} for k, v in spec.items()}]
        ).values()
        found = metric.compute(batch)
        counts = [oracle._extract_corpus_statistics([o], [[r] for r in own])[0] for o, own in rows]
        assert found.stats.tolist() == counts
        assert found.values == pytest.approx(
            [oracle.sentence_score(*row).score / 100 for row in rows]
        )

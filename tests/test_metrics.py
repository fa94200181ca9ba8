"""The built-in metrics, against known values and independent implementations."""

import json
import re
import string
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from squer_assets import InputError, score

ROUGES = ["rouge1", "rouge2", "rougeL"]


def one(output, reference, metric, **settings):
    return score([output], [reference], [{metric: settings}])[metric].item()


@pytest.mark.parametrize(
    "text",
    [
        "القطة نائمة على السرير",
        "Кошка спит на диване",
        "बिल्ली सो रही है",
        "แมวกำลังนอนหลับ",
        "猫在睡觉",
        "고양이가 자고 있다",
    ],
)
def test_identical_sentences_score_one_in_any_script(text):
    assert set(score([text], [text], ["rouge", "token_f1", "exact_match"]).row(0)) == {1}


def test_chinese_is_compared_by_character():
    assert score(["猫在睡觉"], ["狗在睡觉"], "rouge")["rouge.rouge1"].item() == 0.75


DIFFERENT = """-8|8 2.5|25 317|17 >|< .5|5 1/2|12 1/2|1-2 2*3|2-3 5%|5 $5|€5 C#|C C++|C !=|= A|the
    B-|B 2²|22 1,5|15 1:30|130 :)|:( 👍|👎 कम|काम ข้าว|ขาว año|ano -x|x |A ?| vitamin_A|vitamin
    now_here|nowhere A,_B|B 5-3|53 答案-8|答案8 -∞|∞ -√2|√2 AAA-|AAA 3-x|3x 2*(x+1)|2x+1
    (0,_1)|[0,_1] [0,1)|[0,1] 5'|5" vitamin_A_deficiency|vitamin_deficiency A_and_C|and_C"""


@pytest.mark.parametrize("pair", DIFFERENT.split())
def test_normalising_keeps_what_tells_answers_apart(pair):
    output, reference = pair.replace("_", " ").split("|")
    if not reference:
        output, reference = reference, output
    assert one(output, reference, "exact_match") == 0
    assert one(output, reference, "token_f1") < 1


@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ("نعم،", "نعم"),
        ("  The  PARIS. ", "paris"),
        ("**Paris**", "`Paris`"),
        ("¿Sí?", "si\u0301"),
        ("«Да»", "да"),
        ("是。", "是"),
        ("ＡＢＣ１２", "abc12"),
        ("STRASSE", "Straße"),
        ("ΟΔΟΣ", "οδος"),
        ("١٢", "12"),
        ("−8", "-8"),
        ("1,250,000", "1250000"),
        ("don’t", "dont"),
        ("the U.S.A.", "USA"),
        ("well-known", "well known"),
        ("- 42.", "42."),
        ("(A)", "a"),
        ("हाँ।", "हाँ"),
    ],
)
def test_normalising_drops_what_does_not(output, reference):
    assert score([output], [reference], ["exact_match", "token_f1"]).row(0) == (1, 1)


def test_normalising_options():
    assert one("كَتَبَ", "كتب", "exact_match") == 0
    assert one("كَتَبَ أحمد", "كتب احمد", "exact_match", fold_arabic=True) == 1
    assert one("die hard", "hard", "exact_match") == 0
    assert one("die Katze", "Katze", "exact_match", articles="de") == 1
    assert one("l'eau", "eau", "exact_match", articles="fr") == 1
    assert one("-8", "8", "exact_match", normalize="squad") == 1
    assert one("Paris.", "Paris", "exact_match", normalize="none") == 0


@pytest.mark.parametrize(
    ("output", "reference", "expected"),
    [
        ("The total is $1,250.00.", "1250", 1),
        ("١٬٢٥٠٫٥٠", "1250.5", 1),
        ("First 3, then 4.", "#### 4", 1),
        ("-8", "8", 0),
        ("2.5", "25", 0),
        ("317", "17", 0),
        ("It is -$5.", "-5", 1),
        ("16-3", "3", 1),
        ("2,5", "2.5", 1),
        ("2,5", "5", 0),
        ("1.250,50 €", "1250.5", 1),
        ("1\u202f250\u202f000", "1250000", 1),
        ("1,00,000", "100000", 1),
        ("1,2,3", "3", 1),
        (".5", "1/2", 1),
        (r"\boxed{\frac{3}{4}}", "0.75", 1),
        ("1e-3", "0.001", 1),
        ("答案是-42。", "-42", 1),
        ("so...5", "5", 1),
        ("0", "0.0", 1),
        ("9007199254740993", "9007199254740992", 0),
        ("9" * 5000, "1", 0),
        ("5 x 10^8", "3 x 10^8", 0),
        ("3×10⁸ m/s²", "300,000,000", 1),
        ("12 cm^2", "12", 1),
        ("2^10", "1024", 1),
        ("at 3:30", "4:30", 0),
        ("at 03:30", "3:30", 1),
        ("2024-01-05", "2023-07-05", 0),
        (r"\frac{-1}{2}", "-0.5", 1),
        (r"-\$5", "-5", 1),
        (r"1,\!250", "1250", 1),
        ("-2 1/2", "-2.5", 1),
        ("7½", "7.5", 1),
        ("no idea", "0", 0),
        ("4", "four", None),
    ],
)
def test_numeric_match(output, reference, expected):
    assert one(output, reference, "numeric_match") == expected


def test_tolerance_includes_its_edge():
    assert score(["1.01", "1.011"], [1, 1], [{"numeric_match": {"tolerance": 0.01}}]).rows() == [
        (1,),
        (0,),
    ]


@given(st.decimals(-(10**12), 10**12, places=2))
def test_any_formatted_number_matches_itself_and_not_its_neighbour(number):
    outputs = [f"After 3 steps it is {number:,}."] * 2
    references = [str(number), str(number + Decimal("0.01"))]
    assert score(outputs, references, "numeric_match").rows() == [(1,), (0,)]


def test_contains_takes_whole_tokens():
    outputs = ["It is 317.", "It is -17", "It is 17.5", "So $17, then.", "我在北京住", "Parisian"]
    references = ["17", "17", "17", "17", "北京", "Paris"]
    assert score(outputs, references, "contains")["contains"].to_list() == [0, 0, 0, 1, 1, 0]
    owned = score(["It is Ada’s.", "At Ada's", "Adas"], ["Ada", "Ada's", "Ada"], "contains")
    assert owned["contains"].to_list() == [1, 1, 0]
    assert score(["So SORRY!", "No."], metrics=[{"contains": {"text": "sorry"}}]).rows() == [
        (1,),
        (0,),
    ]


def test_regex_extract_and_names():
    metrics = [
        {"regex": {"pattern": r"^Answer"}},
        {"exact_match": {"extract": r"Answer: (\w+)", "name": "final"}},
    ]
    outputs = ["Answer: A. No, Answer: B", "B"]
    assert score(outputs, ["B", "B"], metrics).to_dict(as_series=False) == {
        "regex": [1, 0],
        "final": [1, 0],
    }


def test_the_best_reference_counts_in_the_metrics_direction():
    row = score(["kitten"], [["sitting", "mitten", "x"]], ["effort_to_fix", "exact_match"]).row(0)
    assert row == pytest.approx((1 / 6, 5 / 6, 0))
    assert one("b", ["a", "B"], "exact_match") == 1
    assert one("4", ["four", 4], "numeric_match") == 1


def test_what_cannot_be_scored_is_null_and_an_empty_answer_is_wrong():
    scores = score([None, "a", "a", ""], ["a", None, [], "a"], ["exact_match", "rouge"])
    assert scores["exact_match"].to_list() == scores["rouge"].to_list() == [None, None, None, 0]
    assert score([], [], "rouge").shape == (0, 1)
    with pytest.raises(InputError, match="2 outputs and 1 values"):
        score(["a", "b"], ["a"])


def assert_rouge_equals_the_library(outputs, references):
    ours, scorer = score(outputs, references, "rouge"), RougeScorer(ROUGES)
    for row, output, reference in zip(ours.to_dicts(), outputs, references, strict=True):
        theirs = [value.fmeasure for value in scorer.score(reference, output).values()]
        assert [row[f"rouge.{name}"] for name in ROUGES] == pytest.approx(theirs, abs=1e-12)
        assert row["rouge"] == pytest.approx(sum(theirs) / 3)


WORDS = st.sampled_from(["the", "The", "cat", "a", "sat,", "2.5", "it's", "x_y", "!", "an", "-"])
SENTENCE = st.lists(WORDS, min_size=1, max_size=12).map(" ".join)
PAIRS = st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=6)


@given(PAIRS)
def test_rouge_equals_rouge_score(pairs):
    assert_rouge_equals_the_library(*zip(*pairs, strict=True))


def test_rouge_equals_rouge_score_on_real_solutions(shared):
    lines = (shared / "data/gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    pairs = [(r["6b_finetuning"]["solution"], r["ground_truth"]) for r in map(json.loads, lines)]
    ascii_pairs = [pair for pair in pairs if "".join(pair).isascii()][:400]
    assert_rouge_equals_the_library(*zip(*ascii_pairs, strict=True))


@given(SENTENCE, SENTENCE)
def test_squad_mode_follows_the_official_rule(output, reference):
    def tokens(text):
        bare = "".join(char for char in text.lower() if char not in string.punctuation)
        return [word for word in re.findall(r"\S+", bare) if word not in ("a", "an", "the")]

    got, wanted = tokens(output), tokens(reference)
    shared = (Counter(got) & Counter(wanted)).total()
    f1 = 2 * shared / (len(got) + len(wanted)) if got or wanted else 1
    assert one(output, reference, "token_f1", normalize="squad") == pytest.approx(f1)
    assert one(output, reference, "exact_match", normalize="squad") == (got == wanted)


@given(st.text("abc", max_size=8), st.text("abc", min_size=1, max_size=8))
def test_effort_to_fix_is_the_edit_distance(output, reference):
    row = list(range(len(reference) + 1))
    for i, a in enumerate(output, 1):
        above, row = row, [i]
        for j, b in enumerate(reference, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    expected = row[-1] / max(len(output), len(reference))
    assert one(output, reference, "effort_to_fix") == pytest.approx(expected)


ANY = st.text(st.characters(codec="utf-8"), max_size=30) | st.text(
    "0123456789.,-/e$ :^½²", max_size=12
)


@given(st.lists(st.tuples(ANY, ANY), min_size=1, max_size=5))
def test_any_text_scores_within_range_whatever_its_batch(pairs):
    names = ["exact_match", "token_f1", "contains", "numeric_match", "rouge", "effort_to_fix"]
    together = score(*zip(*pairs, strict=True), names)
    for row, (output, reference) in zip(together.to_dicts(), pairs, strict=True):
        assert score([output], [reference], names).row(0, named=True).items() <= row.items()
        assert all(value is None or 0 <= value <= 1 for value in row.values())

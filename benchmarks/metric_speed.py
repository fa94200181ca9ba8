"""Time SQUER's metrics beside the libraries that define them, on real text, in one process.

Models are loaded before the clock starts. The best of a few repeats counts.
"""

import argparse
import csv
import gzip
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import SHARED

from squer_assets import score

DATA = SHARED / "data"


def race(title: str, ours: Callable[[], Any], theirs: Callable[[], Any], repeats: int = 2) -> None:
    def best(work: Callable[[], Any]) -> float:
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
        return min(times)

    own, other = best(ours), best(theirs)
    print(f"{title}: {other / own:.2f}× ({own:.3f} s against {other:.3f} s)", flush=True)


def solutions() -> tuple[list[str], list[str]]:
    lines = (DATA / "gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    pairs = [
        (answer["solution"], row["ground_truth"])
        for row in map(json.loads, lines)
        for answer in row.values()
        if isinstance(answer, dict)
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def dialogue() -> list[dict[str, str]]:
    with (DATA / "begin_wow/begin_dev_wow.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def text() -> None:
    import nltk
    import sacrebleu
    from nltk.translate.meteor_score import single_meteor_score
    from rapidfuzz.distance import Levenshtein
    from rouge_score.rouge_scorer import RougeScorer

    outputs, references = solutions()
    pairs = list(zip(references, outputs, strict=True))
    rouge = RougeScorer(["rouge1", "rouge2", "rougeL"])
    stemmed = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
    split = nltk.wordpunct_tokenize
    rivals: list[tuple[Any, int, Callable[[], Any]]] = [
        ("rouge", 5276, lambda: [rouge.score(*pair) for pair in pairs]),
        (
            {"rouge": {"stem": True, "lsum": True}},
            1000,
            lambda: [stemmed.score(*p) for p in pairs[:1000]],
        ),
        ("bleu", 5276, lambda: sacrebleu.corpus_bleu(outputs, [references])),
        ("chrf", 2000, lambda: sacrebleu.corpus_chrf(outputs[:2000], [references[:2000]])),
        (
            "meteor",
            1000,
            lambda: [single_meteor_score(split(r), split(o)) for r, o in pairs[:1000]],
        ),
        ("effort_to_fix", 5276, lambda: [Levenshtein.normalized_distance(*p) for p in pairs]),
    ]
    for metric, n, theirs in rivals:
        race(
            f"{metric}, {n:,} pairs",
            lambda m=metric, n=n: score(outputs[:n], references[:n], [m]),
            theirs,
        )


def bertscore() -> None:
    from bert_score import BERTScorer

    rows = dialogue()[:100]
    outputs, references = [row["response"] for row in rows], [row["knowledge"] for row in rows]
    scorer = BERTScorer("FacebookAI/roberta-large", num_layers=17)
    found = {}
    for precision in ("float32", "auto"):

        def ours(precision: str = precision) -> None:
            metric = {"bertscore": {"precision": precision, "rescale": False}}
            found[precision] = score(outputs, references, [metric]).to_numpy()

        ours()
        race(
            f"bertscore in {precision}, 100 pairs",
            ours,
            lambda: scorer.score(outputs, references),
            1,
        )
    print(f"  they differ by at most {np.abs(np.subtract(*found.values())).max():.4f}")


def tsr() -> None:
    import torch
    import transformers
    from detoxify import Detoxify

    comments = [text for row in dialogue()[:60] for text in (row["response"], row["knowledge"])]
    comments += solutions()[0][:20]
    name = "unitary/toxic-bert"
    network = transformers.BertForSequenceClassification.from_pretrained(name)
    arch = {"model_type": name, "num_classes": 6, "tokenizer_name": "BertTokenizer"}
    config = {
        "arch": {"args": {**arch, "model_name": "BertForSequenceClassification"}},
        "dataset": {"args": {"classes": list(network.config.label2id)}},
    }
    with tempfile.NamedTemporaryFile() as file:  # the same weights, in Detoxify's own form
        torch.save({"config": config, "state_dict": network.state_dict()}, file.name)
        detoxify = Detoxify(checkpoint=file.name)
    metric = [{"tsr": {"window": None}}]
    score(["warm"], metrics=metric)
    title = f"tsr without windows, {len(comments)} comments"
    race(title, lambda: score(comments, metrics=metric), lambda: detoxify.predict(comments), 1)


def humaneval() -> None:
    with gzip.open(DATA / "humaneval/HumanEval.jsonl.gz") as file:
        tasks = list(map(json.loads, file))
    column = {name: [task[name] for task in tasks] for name in tasks[0]}
    given = {
        "input": column["prompt"],
        "test": column["test"],
        "entry_point": column["entry_point"],
    }
    started = time.perf_counter()
    passed = score(column["canonical_solution"], metrics="pass@1", **given)["pass@1"].sum()
    print(f"HumanEval: {passed:.0f} of 164 pass, in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    benchmarks = {work.__name__: work for work in (text, bertscore, tsr, humaneval)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=benchmarks, default=list(benchmarks))
    for chosen in parser.parse_args().only:
        benchmarks[chosen]()

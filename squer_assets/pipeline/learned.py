"""Learned scores are stored by content, like answers, and so are computed once."""

import json
from itertools import groupby

import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.answers import AnswerStore
from squer_assets.lake.store import Lake
from squer_assets.metrics import Batch, Metric
from squer_assets.metrics.scoring import SCORED, evaluate

STEP = 500  # cases computed between two writes


def evaluate_once(lake: Lake, name: str, metric: Metric, batch: Batch) -> pl.DataFrame:
    """As `evaluate`. The unit of reuse is a case with all its samples."""
    cases = [list(rows) for _, rows in groupby(range(len(batch)), batch.case_ids.__getitem__)]
    inputs = [batch.outputs, batch.data, *batch.columns.values()]
    keys = [
        digest([[values[row] for values in inputs] for row in rows], length=32) for rows in cases
    ]
    store = AnswerStore(lake, digest("metric", metric.name, metric.full_version))
    rows_of = dict(zip(keys, cases, strict=True))
    with store.claim(pl.Series(keys), "", None) as (todo, keep):
        for start in range(0, len(todo), STEP):
            step = todo.slice(start, STEP)
            places = [(key, sample) for key in step for sample in range(len(rows_of[key]))]
            scored, _ = evaluate(name, metric, batch.take([rows_of[key][i] for key, i in places]))
            results: dict[str, list[object]] = {key: [] for key in step}
            for row, full_name, *score in scored.select(*SCORED).iter_rows():
                key, sample = places[row]
                results[key].append([sample, full_name.removeprefix(name), *score])
            for key, scores in results.items():
                keep({"request_key": key, "data": json.dumps(scores)})
    stored = dict(store.find(pl.Series(keys), None).select("request_key", "data").collect().rows())
    found = [
        (rows[sample], name + part, *score)
        for key, rows in zip(keys, cases, strict=True)
        for sample, part, *score in json.loads(stored[key])
    ]
    return pl.DataFrame(found, SCORED, orient="row")

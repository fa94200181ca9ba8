"""The metric registry and the built-in metrics."""

# Each family's metrics register themselves.
from squer_assets.metrics import (  # noqa: F401
    agents,
    bertscore,
    binary,
    bleurt,
    calibration,
    choices,
    classes,
    code,
    hf_evaluate,
    matching,
    overlap,
    perplexity,
    rag,
    ranking,
    rubric,
    shape,
    toxicity,
    translation,
)
from squer_assets.metrics.base import METRICS, Batch, Metric, Scores, register_metric
from squer_assets.metrics.scoring import create_metrics

__all__ = ["METRICS", "Batch", "Metric", "Scores", "create_metrics", "register_metric"]

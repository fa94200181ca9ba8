"""The metric registry and the built-in metrics."""

from squer_assets.metrics import matching, overlap  # noqa: F401  (they register themselves)
from squer_assets.metrics.base import METRICS, Batch, Metric, Scores, register_metric
from squer_assets.metrics.scoring import create_metrics, score

__all__ = ["METRICS", "Batch", "Metric", "Scores", "create_metrics", "register_metric", "score"]

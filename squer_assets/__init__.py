"""SQUER, an evaluation lakehouse.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from squer_assets.errors import InputError as InputError
    from squer_assets.lake.catalog import connect as connect
    from squer_assets.launch import run as run
    from squer_assets.metrics import Batch as Batch
    from squer_assets.metrics import Metric as Metric
    from squer_assets.metrics import Scores as Scores
    from squer_assets.metrics import register_metric as register_metric
    from squer_assets.pipeline.standalone import score as score
    from squer_assets.providers import Provider as Provider
    from squer_assets.providers import Reply as Reply
    from squer_assets.providers import Request as Request
    from squer_assets.providers import register_provider as register_provider

_HOMES = {
    "InputError": "errors",
    "connect": "lake.catalog",
    "run": "launch",
    "score": "pipeline.standalone",
    **dict.fromkeys(["Batch", "Metric", "Scores", "register_metric"], "metrics"),
    **dict.fromkeys(["Provider", "Reply", "Request", "register_provider"], "providers"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

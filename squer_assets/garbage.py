"""Fewer searches for reference cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """Imports and batches make millions of objects and few cycles. Searching them all, each time
    that a few hundred are added, would be a quarter of a run. A small run makes none."""
    before = gc.get_threshold()
    gc.set_threshold(1_000_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)

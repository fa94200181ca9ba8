"""Statistics that count things by name, such as n-grams or classes, as a sparse matrix."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl


@lru_cache(2**18)
def code(name: str) -> int:
    """A number that stands for a name in every run, and that a float holds exactly."""
    return int.from_bytes(blake2b(name.encode(), digest_size=6).digest())


def tally(stats: pl.Series, kinds: int = 1) -> Any:
    """Count each answer's `code * kinds + kind` entries. A name's kinds are adjacent columns."""
    from scipy.sparse import csr_array

    names, kind = np.divmod(stats.explode(empty_as_null=False).to_numpy().astype(np.int64), kinds)
    distinct, column = np.unique(names, return_inverse=True)
    row = np.repeat(np.arange(len(stats)), stats.list.len().to_numpy())
    shape = (len(stats), max(len(distinct), 1) * kinds)
    return csr_array((np.ones(len(row)), (row, column * kinds + kind)), shape=shape)

"""Count what pairs of token lists share, for a whole batch at once."""

from array import array
from collections import Counter
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from squer_assets.stats.resampling import Floats


class TokenPairs:
    """Outputs and their references, with every token turned into an integer."""

    def __init__(self, ids: NDArray[Any], sizes: NDArray[Any]) -> None:
        """The tokens of all outputs and then of all references, and how many each text has."""
        self.count = len(sizes) // 2
        self.lengths = sizes.astype(np.int64).reshape(2, self.count)
        self.ids = ids.astype(np.int64)
        self.vocabulary = int(self.ids.max(initial=0)) + 1
        self.text_of = np.repeat(np.arange(len(sizes)), self.lengths.ravel())

    @classmethod
    def of_words(cls, outputs: pl.Series, references: pl.Series) -> Self:
        both = pl.concat([outputs, references])
        tokens = both.explode(empty_as_null=False).cast(pl.Categorical(pl.Categories.random()))
        return cls(tokens.to_physical().to_numpy(), both.list.len().to_numpy())

    @classmethod
    def of_characters(cls, outputs: list[str], references: list[str]) -> Self:
        both = outputs + references
        points = np.frombuffer("".join(both).encode("utf-32-le", "surrogatepass"), np.uint32)
        numbering = np.cumsum(np.bincount(points) > 0)
        return cls(numbering[points], np.array([len(text) for text in both]))

    def totals(self, n: int) -> NDArray[Any]:
        """How many n-grams the outputs have, and how many the references."""
        return np.maximum(self.lengths - (n - 1), 0)

    def ngram_f(self, n: int) -> Floats:
        return self._f(self.shared(n), n)

    def shared(self, n: int) -> NDArray[Any]:
        """The shared n-grams, each counted as often as both sides have it."""
        grams, text_of, kinds = self.ids, self.text_of, self.vocabulary
        for step in range(1, n):
            grams = grams[:-1] * self.vocabulary + self.ids[step:]
            kinds *= self.vocabulary
            if kinds * self.vocabulary * self.count >= 2**61:  # renumber before keys overflow
                distinct, grams = np.unique(grams, return_inverse=True)
                kinds = len(distinct) + 1
        if n > 1:
            within = text_of[: len(grams)] == text_of[n - 1 :]
            grams, text_of = grams[within], text_of[: len(grams)][within]
        side, pair = np.divmod(text_of, self.count)
        keys, counts = np.unique((pair * kinds + grams) * 2 + side, return_counts=True)
        both = np.flatnonzero(keys[:-1] >> 1 == keys[1:] >> 1)
        shared = np.minimum(counts[both], counts[both + 1])
        return np.bincount((keys[both] >> 1) // kinds, weights=shared, minlength=self.count)

    def subsequence_f(self) -> Floats:
        """The F-score of the longest common subsequence."""
        from rapidfuzz.distance import LCSseq
        from rapidfuzz.process import cpdist

        flat = array("q", self.ids.tobytes())
        texts = [flat[a:b] for a, b in pairwise([0, *np.cumsum(self.lengths).tolist()])]
        hits = cpdist(texts[: self.count], texts[self.count :], scorer=LCSseq.similarity)
        return self._f(hits, 1)

    def _f(self, hits: NDArray[Any], n: int) -> Floats:
        total = self.totals(n).sum(axis=0)
        scores: Floats = 2.0 * hits / np.maximum(total, 1)
        return scores


def summary_f(output: list[list[str]], reference: list[list[str]]) -> float:
    """ROUGE-Lsum: for each line of the reference, the union of its matches with output lines."""
    matched: Counter[str] = Counter()
    for line in reference:
        places: dict[str, int] = {}
        for index, token in enumerate(line):
            places[token] = places.get(token, 0) | 1 << index
        union = set(chain.from_iterable(_subsequence(line, places, other) for other in output))
        matched.update(line[index] for index in union)
    hits = (matched & Counter(chain.from_iterable(output))).total()
    return 2 * hits / max(sum(map(len, output)) + sum(map(len, reference)), 1)


def _subsequence(line: list[str], places: dict[str, int], other: list[str]) -> list[int]:
    """Where in `line` a longest common subsequence lies; of several, the one `rouge_score` picks.

    Each column of the usual table is one integer, whose bit i is clear where the length grows.
    """
    full = (1 << len(line)) - 1
    columns = [full]
    for token in other:
        matches = columns[-1] & places.get(token, 0)
        columns.append((columns[-1] + matches | columns[-1] - matches) & full)
    found, i, j = [], len(line), len(other)
    while i and j:
        if line[i - 1] == other[j - 1]:
            found.append(i - 1)
            i, j = i - 1, j - 1
        elif columns[j] >> (i - 1) & 1:
            i -= 1
        else:
            j -= 1
    return found

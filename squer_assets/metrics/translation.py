"""BLEU and chrF on sacreBLEU, and METEOR on NLTK."""

from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Metric, PairMetric, Scores, register_metric
from squer_assets.metrics.scoring import accepted
from squer_assets.metrics.text import porter_stem, words_and_marks
from squer_assets.stats.resampling import Floats


class Sacre(Metric):
    """A case's value is its sentence score. A total comes from the summed statistics."""

    bounds = (0.0, 1.0)
    lowercase: bool = False

    def scorer(self, tokenize: str, *, sentence: bool) -> Any:
        raise NotImplementedError

    def tokenizers(self, references: list[list[str]]) -> list[str]:
        return ["13a"] * len(references)

    def compute(self, batch: Batch) -> Scores:
        kinds = self.tokenizers(batch.references)
        scorers = {kind: self.scorer(kind, sentence=True) for kind in set(kinds)}
        values, stats = [], []
        for kind, output, references in zip(kinds, batch.outputs, batch.references, strict=True):
            streams = [[reference] for reference in references]
            (counts,) = scorers[kind]._extract_corpus_statistics([output], streams)
            stats.append(counts)
            values.append(scorers[kind]._compute_score_from_stats(counts).score)
        return Scores(np.minimum(np.array(values) / 100, 1), stats=np.array(stats))

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        from_stats = self.scorer("13a", sentence=False)._compute_score_from_stats
        scores = [from_stats(sums).score for sums in (weights @ stats).tolist()]
        return np.asarray(np.minimum(np.array(scores) / 100, 1))

    def facts(self) -> dict[str, Any]:
        references = list(filter(None, map(accepted, self._corpus.values("reference"))))
        counts, signatures = set(map(len, references)), []
        for kind in sorted(set(self.tokenizers(references))):
            scorer = self.scorer(kind, sentence=False)
            scorer.num_refs = min(counts) if len(counts) == 1 else -1
            signatures.append(str(scorer.get_signature()))
        return {"signature": " ".join(signatures)}


@register_metric
class Bleu(Sacre):
    """sacreBLEU's BLEU."""

    name = "bleu"

    tokenize: Literal["auto", "13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"] = "auto"

    def check(self) -> None:
        if self.tokenize.endswith("mecab"):
            try:
                self.scorer(self.tokenize, sentence=True)
            except RuntimeError:
                mend = f'pip install "sacrebleu[{self.tokenize[:2]}]"'
                raise InputError(f"{self.tokenize} is not installed. Run {mend}") from None

    def scorer(self, tokenize: str, *, sentence: bool) -> Any:
        from sacrebleu import BLEU

        return BLEU(self.lowercase, force=True, tokenize=tokenize, effective_order=sentence)

    def tokenizers(self, references: list[list[str]]) -> list[str]:
        """By the script of each case's reference, since 13a takes a Chinese clause for one word."""
        if self.tokenize != "auto":
            return [self.tokenize] * len(references)
        text = pl.lit(pl.Series([accepted[0] for accepted in references], dtype=pl.String))
        by_character = r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
        kind = pl.when(text.str.contains(by_character)).then(pl.lit("char"))
        kinds = kind.when(text.str.contains(r"\p{Han}")).then(pl.lit("zh")).otherwise(pl.lit("13a"))
        return pl.select(kinds).to_series().to_list()


@register_metric
class Chrf(Sacre):
    """sacreBLEU's chrF, the F-score of character n-grams."""

    name = "chrf"

    word_order: int = Field(0, ge=0)

    def scorer(self, tokenize: str, *, sentence: bool) -> Any:
        from sacrebleu import CHRF

        return CHRF(word_order=self.word_order, lowercase=self.lowercase)


@cache
def _synsets() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InputError("meteor needs WordNet. Run python -m nltk.downloader wordnet") from None
    return lru_cache(2**16)(wordnet.synsets)


@register_metric
class Meteor(PairMetric):
    """NLTK's METEOR, with stems and WordNet synonyms."""

    name = "meteor"

    def check(self) -> None:
        _synsets()

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        from nltk.translate.meteor_score import single_meteor_score

        cached = {
            "stemmer": SimpleNamespace(stem=porter_stem),
            "wordnet": SimpleNamespace(synsets=_synsets()),
        }
        tokens = (words_and_marks(texts).to_list() for texts in (references, outputs))
        return Scores([single_meteor_score(*pair, **cached) for pair in zip(*tokens, strict=True)])

"""BLEU and chrF on sacreBLEU, and METEOR on NLTK."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from itertools import chain
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Metric, PairMetric, Scores, best_pairs, register_metric
from squer_assets.metrics.ngrams import TokenPairs
from squer_assets.metrics.scoring import accepted
from squer_assets.metrics.text import porter_stem, words_and_marks
from squer_assets.stats.resampling import Floats


def _lists(spaced: Iterable[str]) -> pl.Series:
    """Polars takes lists slowly, and splits text quickly. No token holds a space."""
    return pl.Series(list(spaced), dtype=pl.String).str.split(" ").list.filter(pl.element() != "")


class Sacre(Metric):
    """A case's value is its sentence score. A total comes from the summed statistics.

    The n-grams are counted here, for a whole batch at once, and sacreBLEU turns them into scores.
    """

    bounds = (0.0, 1.0)
    lowercase: bool = False

    def scorer(self, tokenize: str, *, sentence: bool) -> Any:
        raise NotImplementedError

    def tokenizers(self, references: list[list[str]]) -> list[str]:
        return ["13a"] * len(references)

    def values(self, stats: Floats, *, sentence: bool) -> Floats:
        from_stats = self.scorer("13a", sentence=sentence)._compute_score_from_stats
        scores = [from_stats(row).score for row in stats.tolist()]
        return np.asarray(np.minimum(np.array(scores) / 100, 1))

    def aggregate(self, stats: Floats, weights: Floats) -> Floats:
        return self.values(weights @ stats, sentence=False)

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

    @cached_property
    def _word_tokens(self) -> Callable[[str], str]:
        """No rule of 13a reaches across a space, so each word is tokenized once."""
        return lru_cache(2**18)(self.scorer("13a", sentence=True).tokenizer)

    def compute(self, batch: Batch) -> Scores:
        kinds = self.tokenizers(batch.references)
        scorers = {kind: self.scorer(kind, sentence=True) for kind in set(kinds)}
        by_word = self._word_tokens

        def tokens(kind: str, text: str) -> str:
            text = (text.lower() if self.lowercase else text).rstrip()
            if kind == "13a":
                return " ".join(map(by_word, text.split(" ")))
            return " ".join(scorers[kind].tokenizer(text).split())

        sides = batch.outputs, [references[0] for references in batch.references]
        pairs = TokenPairs.of_words(*(_lists(map(tokens, kinds, texts)) for texts in sides))
        orders = range(1, 5)
        stats = np.column_stack(
            [*pairs.lengths, *map(pairs.shared, orders), *(pairs.totals(n)[0] for n in orders)]
        )
        for row, references in enumerate(batch.references):
            if len(references) > 1:  # each n-gram is then clipped by the reference with the most
                count = scorers[kinds[row]]._extract_corpus_statistics
                (stats[row],) = count([batch.outputs[row]], [[text] for text in references])
        return Scores(self.values(stats, sentence=True), stats=stats)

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

    def compute(self, batch: Batch) -> Scores:
        scorer, (owner, *sides) = self.scorer("", sentence=True), batch.pairs()
        sides = [list(map(scorer._preprocess_segment, texts)) for texts in sides]
        letters = TokenPairs.of_characters(*(["".join(t.split()) for t in side] for side in sides))
        orders = [(letters, n) for n in range(1, scorer.char_order + 1)]
        if self.word_order:
            words = TokenPairs.of_words(
                *(_lists(map(" ".join, map(scorer._remove_punctuation, s))) for s in sides)
            )
            orders += [(words, n) for n in range(1, self.word_order + 1)]
        columns = []
        for pairs, n in orders:
            ours, theirs = pairs.totals(n)
            columns += [ours * (theirs > 0), theirs, pairs.shared(n)]
        values = self.values(stats := np.column_stack(columns), sentence=True)
        best = best_pairs(owner, values)
        return Scores(values[best], stats=stats[best])


@cache
def _synonyms() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InputError("meteor needs WordNet. Run python -m nltk.downloader wordnet") from None
    return lru_cache(2**16)(
        lambda word: {lemma.name(): lemma for s in wordnet.synsets(word) for lemma in s.lemmas()}
    )


@register_metric
class Meteor(PairMetric):
    """NLTK's METEOR, with stems and WordNet synonyms."""

    name = "meteor"

    def check(self) -> None:
        _synonyms()

    def compare(self, outputs: list[str], references: list[str]) -> Scores:
        from nltk.translate.meteor_score import single_meteor_score

        tokens = [words_and_marks(texts).to_list() for texts in (references, outputs)]
        words = {word.lower() for word in set(chain.from_iterable(tokens[0]))}
        words |= set(map(porter_stem, words))

        @cache
        def synsets(word: str) -> list[Any]:
            """NLTK lists all synonyms for each pair. Only those in some reference can match."""
            lemmas = [lemma for name, lemma in _synonyms()(word).items() if name in words]
            return [SimpleNamespace(lemmas=lambda: lemmas)]

        cached = {
            "stemmer": SimpleNamespace(stem=porter_stem),
            "wordnet": SimpleNamespace(synsets=synsets),
        }
        return Scores([single_meteor_score(*pair, **cached) for pair in zip(*tokens, strict=True)])

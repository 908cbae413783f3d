"""CIDEr-D (Vedantam et al. 2015), which COCO's caption evaluator reports as CIDEr."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from datasets import List

from vlp_hf.errors import InputError
from vlp_hf.metrics.base import TEXT, Metric
from vlp_hf.metrics.bootstrap import summarize
from vlp_hf.metrics.words import ORDERS, ngrams_of, reference_words, words_of

_LENGTH_SIGMA = 6
_SCALE = 10


class CiderD(Metric):
    """`cider_d` of one caption for each image, from 0 to 10; papers print it times 100.

    An n-gram weighs by its rarity among these references, so only scores over the same images compare.
    """

    prediction = TEXT
    reference = List(TEXT)

    def _compute(self, predictions: list[str], references: list[list[str]], intervals: bool = False) -> dict[str, Any]:
        captions, truths = list(map(words_of, predictions)), reference_words(references)
        if len(captions) < 2:
            raise InputError("CIDEr-D weighs words by their rarity among images. Score at least two images together.")
        by_order = zip(*(_scores(captions, truths, order) for order in ORDERS), strict=True)
        return summarize({"cider_d": [_SCALE * fmean(scores) for scores in by_order]}, intervals)


def _scores(captions: list[list[str]], references: list[list[list[str]]], order: int) -> Iterator[float]:
    """Each image's score for n-grams of one length."""
    images_with = Counter(
        ngram for truths in references for ngram in {each for truth in truths for each in ngrams_of(truth, order)}
    )

    def weights(words: list[str]) -> dict[tuple[str, ...], float]:
        counts = ngrams_of(words, order).items()
        return {ngram: count * math.log(len(references) / max(1, images_with[ngram])) for ngram, count in counts}

    def similarity(caption: list[str], truth: list[str]) -> float:
        given, true = weights(caption), weights(truth)
        overlap = sum(min(given.get(ngram, 0), weight) * weight for ngram, weight in true.items())
        norms = math.hypot(*given.values()) * math.hypot(*true.values())
        return overlap / (norms or 1) * math.exp(-((len(caption) - len(truth)) ** 2) / (2 * _LENGTH_SIGMA**2))

    for caption, truths in zip(captions, references, strict=True):
        yield fmean(similarity(caption, truth) for truth in truths)

"""Corpus BLEU (Papineni et al. 2002) as COCO's caption evaluator computes it."""

import math
import operator
from functools import reduce

from datasets import List

from vlp_hf.metrics.base import TEXT, Metric
from vlp_hf.metrics.words import ORDERS, ngrams_of, reference_words, words_of

_TINY, _SMALL = 1e-15, 1e-9  # the evaluator's guards against dividing by zero


class Bleu(Metric):
    """`bleu_1` to `bleu_4` of captions against each image's references, and `bleu`, which is `bleu_4`.

    An order is left out if no reference has that many words, as even perfect captions could not score.
    """

    prediction = TEXT
    reference = List(TEXT)

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        all_truths = reference_words(references)
        matched, proposed = dict.fromkeys(ORDERS, 0), dict.fromkeys(ORDERS, 0)
        reference_length = 0
        for words, truths in zip(map(words_of, predictions), all_truths, strict=True):
            reference_length += min((abs(len(truth) - len(words)), len(truth)) for truth in truths)[1]
            for order in ORDERS:
                ngrams = ngrams_of(words, order)
                matched[order] += (ngrams & reduce(operator.or_, (ngrams_of(truth, order) for truth in truths))).total()
                proposed[order] += ngrams.total()
        brevity = math.exp(min(0, 1 - (reference_length + _SMALL) / (proposed[1] + _TINY)))
        precisions = [(matched[order] + _TINY) / (proposed[order] + _SMALL) for order in ORDERS]
        longest = max(len(truth) for truths in all_truths for truth in truths)
        scores = {f"bleu_{order}": brevity * math.prod(precisions[:order]) ** (1 / order) for order in ORDERS[:longest]}
        return {"bleu": scores["bleu_4"]} | scores if "bleu_4" in scores else scores

"""VQA accuracy as the official evaluator computes it (GT-Vision-Lab/VQA, March 2021)."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from importlib.resources import files
from statistics import fmean
from typing import Any

from datasets import List

from vlp_hf.metrics.base import TEXT, Metric, check_lengths, check_references
from vlp_hf.metrics.bootstrap import summarize

_TABLES = json.loads(files(__package__).joinpath("vqa_normalization.json").read_bytes())
_AGREEMENT = 3  # this many people make an answer right
_PERIODS_REMOVED = 32  # the evaluator passes a flag of this value where a count belongs


class VqaAccuracy(Metric):
    """`accuracy` of answers against each question's human answers.

    `answer_types` adds `accuracy_yes_no`, `accuracy_number` and so on. With `answer_scores`, the references are
    distinct answers and these are their scores, as in Oscar's files.
    """

    prediction = TEXT
    reference = List(TEXT)

    def _compute(
        self,
        predictions: list[str],
        references: list[list[str]],
        answer_types: Sequence[str] | None = None,
        answer_scores: Sequence[Sequence[float]] | None = None,
        intervals: bool = False,
        groups: Sequence[Hashable] | None = None,
    ) -> dict[str, Any]:
        check_lengths(predictions, answer_types=answer_types, answer_scores=answer_scores, groups=groups)
        if answer_scores is None or not any(references):  # graded lists lack the answers outside their vocabulary
            check_references(references)
        scores = question_scores(predictions, references, answer_scores)
        by_type = defaultdict(list)
        for answer_type, score in zip(() if answer_types is None else answer_types, scores, strict=False):
            if answer_type:
                by_type["accuracy_" + re.sub(r"\W+", "_", answer_type)].append(score)
        return summarize({"accuracy": scores}, intervals, {"accuracy": groups}) | {
            name: fmean(by_type[name]) for name in sorted(by_type)
        }


def question_scores(
    predictions: Sequence[str], references: Sequence[list[str]], answer_scores: Sequence[Sequence[float]] | None = None
) -> list[float]:
    """The accuracy of each prediction."""
    if answer_scores is None:
        return list(map(_score, predictions, references))
    graded = zip(predictions, references, answer_scores, strict=True)
    return [dict(zip(answers, grades, strict=True)).get(given, 0.0) for given, answers, grades in graded]


def _score(prediction: str, answers: list[str]) -> float:
    prediction, *answers = (re.sub("[\n\t]", " ", text).strip() for text in (prediction, *answers))
    if len(set(answers)) > 1:  # where people agree to the letter, the letter counts
        prediction, *answers = map(_normalize, (prediction, *answers))
    matches = answers.count(prediction)
    if len(answers) <= _AGREEMENT:  # too few to leave one out: each is taken as right
        return float(matches > 0)
    agreeing = sum(min(_AGREEMENT, matches - (left_out == prediction)) for left_out in answers)
    return agreeing / (_AGREEMENT * len(answers))


@lru_cache(maxsize=2**16)
def _normalize(answer: str) -> str:
    has_grouped_digits = re.search(r"\d,\d", answer, re.ASCII)
    text = answer
    for mark in _TABLES["punctuation"]:
        deleted = has_grouped_digits or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if deleted else " ")
    text = re.sub(r"\.(?![0-9])", "", text, count=_PERIODS_REMOVED)
    words = (_TABLES["numbers"].get(word, word) for word in text.lower().split())
    return " ".join(_TABLES["contractions"].get(word, word) for word in words if word not in _TABLES["articles"])

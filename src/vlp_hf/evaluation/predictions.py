"""What a model made of a data set: its scores, and the task's official submission file."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from vlp_hf import metrics
from vlp_hf.data import own_id
from vlp_hf.data.answers import answer_key_for
from vlp_hf.data.spreadsheets import escape_formula
from vlp_hf.evaluation.rows import Rows
from vlp_hf.metrics.vqa_accuracy import question_scores

Scores = dict[str, Any]


@dataclass
class Predictions:
    rows: Rows

    @property
    def has_references(self) -> bool:
        return True

    def scores(self, intervals: bool = False) -> Scores:
        raise NotImplementedError

    def baselines(self) -> Scores:
        return {}

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        raise NotImplementedError


@dataclass
class MeanLosses(Predictions):
    means: dict[str, float]

    def scores(self, intervals: bool = False) -> Scores:
        return self.means


class GradedRow(NamedTuple):
    id: str
    images: list[dict[str, Any]]  # as the data set holds them
    image_ids: list[str]
    text: str
    references: list[str]
    prediction: str
    score: float  # the model's own, for its prediction
    accuracy: float


@dataclass
class LabelPredictions(Predictions):
    """For each row, the one of the model's `labels` that it chose, and the score that it gave it."""

    labels: list[str]
    choices: list[str]
    choice_scores: list[float]

    titles: ClassVar[tuple[str, str, str]]  # the columns of a row's id, text and references

    @property
    def key(self) -> Callable[[str], str]:
        return answer_key_for(self.rows.dataset)

    def references(self) -> list[list[str]]:
        raise NotImplementedError

    def accuracies(self, choices: Sequence[str]) -> list[float]:
        return [float(choice in references) for choice, references in zip(choices, self.references(), strict=True)]

    def baselines(self) -> Scores:
        """What to hold a score against: that of always giving the commonest reference."""
        typed = Counter(chain.from_iterable(self.references()))
        counts = Counter[str]()
        for answer, count in typed.items():
            counts[self.key(answer)] += count
        majority = max(typed, key=lambda answer: (counts[self.key(answer)], typed[answer]))
        return {"majority_answer": majority, "majority_accuracy": fmean(self.accuracies([majority] * len(self.rows)))}

    @property
    def header(self) -> list[str]:
        """The titles of a row's id, images, text and references."""
        return [self.titles[0], "images" if "images" in self.rows.dataset.column_names else "image", *self.titles[1:]]

    def graded_rows(self) -> list[GradedRow]:
        ids, images, texts = map(self.rows.column, self.header[:3])
        if self.header[1] == "image":
            images, image_ids = [[image] for image in images], [[each] for each in self.rows.image_ids()]
        else:
            image_ids = list(map(list, self.rows.image_ids()))
        grades = self.references(), self.choices, self.choice_scores, self.accuracies(self.choices)
        return list(map(GradedRow._make, zip(ids, images, image_ids, texts, *grades, strict=True)))


@dataclass
class AnswerPredictions(LabelPredictions):
    titles = ("question_id", "question", "answers")

    @property
    def has_references(self) -> bool:
        return any(self.references())

    def references(self) -> list[list[str]]:
        return self.rows.column("answers")

    def accuracies(self, choices: Sequence[str]) -> list[float]:
        return question_scores(**self._compared(choices))

    def scores(self, intervals: bool = False) -> Scores:
        return metrics.load("vqa_accuracy").compute(
            **self._compared(self.choices),
            answer_types=self.rows.column("answer_type"),
            intervals=intervals,
            groups=self.rows.image_ids(),
        )

    def baselines(self) -> Scores:
        """With the share of the references that are not among the model's answers."""
        offered = self.rows.column("choices") if "choices" in self.rows.dataset.column_names else []
        known = set(map(self.key, chain(self.labels, *filter(None, offered))))
        unknown = fmean(self.key(answer) not in known for answer in chain.from_iterable(self.references()))
        return super().baselines() | {"unknown_references": unknown}

    def _compared(self, choices: Sequence[str]) -> dict[str, Any]:
        is_graded = "answer_scores" in self.rows.dataset.column_names
        return {
            "predictions": list(map(self.key, choices)),
            "references": [list(map(self.key, answers)) for answers in self.references()],
            "answer_scores": self.rows.column("answer_scores") if is_graded else None,
        }

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        pairs = zip(self.rows.column("question_id"), self.choices, strict=True)
        entries = [
            {"questionId": key, "prediction": answer} if gqa else {"question_id": _number(key), "answer": answer}
            for key, answer in pairs
        ]
        path.write_text(json.dumps(entries))


@dataclass
class ReasoningPredictions(LabelPredictions):
    titles = ("identifier", "statement", "label")

    def references(self) -> list[list[str]]:
        return [[self.labels[label]] for label in self.rows.column("label")]

    def scores(self, intervals: bool = False) -> Scores:
        labels, identifiers = self.rows.column("label"), self.rows.column("identifier")
        verdicts = list(map(self.labels.index, self.choices))
        return metrics.load("nlvr2").compute(
            predictions=verdicts, references=labels, identifiers=identifiers, intervals=intervals
        )

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        identifiers = map(escape_formula, self.rows.column("identifier"))  # official ones stay as they are
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(zip(identifiers, self.choices, strict=True))


@dataclass
class CaptionPredictions(Predictions):
    captions: list[str]  # one per distinct image

    def scores(self, intervals: bool = False) -> Scores:
        references: list[list[str]] = [[] for _ in self.captions]
        for image, caption in zip(self.rows.distinct_images()[1], self.rows.column("caption"), strict=True):
            references[image].append(caption)
        bleu = metrics.load("bleu").compute(predictions=self.captions, references=references)
        scores = {"bleu_4": bleu["bleu_4"]} if "bleu_4" in bleu else {}
        if len(self.captions) > 1:  # one image has no CIDEr-D
            cider = metrics.load("cider_d")
            scores |= cider.compute(predictions=self.captions, references=references, intervals=intervals)
        return scores

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        pairs = zip(dict.fromkeys(self.rows.image_ids()), self.captions, strict=True)
        path.write_text(json.dumps([{"image_id": _number(own_id(key)), "caption": caption} for key, caption in pairs]))


def _number(key: str) -> int | str:
    return int(key) if key.isdecimal() and key.isascii() else key

"""What a model made of a data set: its scores, and the task's official submission file."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from vlp_hf import metrics
from vlp_hf.data import own_id
from vlp_hf.data.answers import answer_key_for
from vlp_hf.data.spreadsheets import escape_formula
from vlp_hf.pipelines.scoring import rerank, shortlist
from vlp_hf.training.rows import Rows

Scores = dict[str, Any]


@dataclass
class Predictions:
    rows: Rows

    @property
    def has_references(self) -> bool:
        return True

    def scores(self, intervals: bool = False) -> Scores:
        raise NotImplementedError

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        raise NotImplementedError


@dataclass
class Losses(Predictions):
    means: dict[str, float]

    def scores(self, intervals: bool = False) -> Scores:
        return self.means


@dataclass
class Answers(Predictions):
    answers: list[str]

    @property
    def has_references(self) -> bool:
        return any(self.rows.column("answers"))

    def scores(self, intervals: bool = False) -> Scores:
        rows = self.rows
        graded = rows.column("answer_scores") if "answer_scores" in rows.dataset.column_names else None
        key = answer_key_for(rows.dataset)
        return metrics.load("vqa_accuracy").compute(
            predictions=list(map(key, self.answers)),
            references=[list(map(key, answers)) for answers in rows.column("answers")],
            answer_types=rows.column("answer_type"),
            answer_scores=graded,
            intervals=intervals,
            groups=rows.image_ids(),
        )

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        pairs = zip(self.rows.column("question_id"), self.answers, strict=True)
        entries = [
            {"questionId": key, "prediction": answer} if gqa else {"question_id": _number(key), "answer": answer}
            for key, answer in pairs
        ]
        path.write_text(json.dumps(entries))


@dataclass
class Verdicts(Predictions):
    verdicts: list[int]

    def scores(self, intervals: bool = False) -> Scores:
        labels, identifiers = self.rows.column("label"), self.rows.column("identifier")
        return metrics.load("nlvr2").compute(
            predictions=self.verdicts, references=labels, identifiers=identifiers, intervals=intervals
        )

    def write_submission(self, path: Path, gqa: bool = False) -> None:
        identifiers = map(escape_formula, self.rows.column("identifier"))  # official ones stay as they are
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(zip(identifiers, map(bool, self.verdicts), strict=True))


@dataclass
class Captions(Predictions):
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


@dataclass
class Rankings(Predictions):
    pair_scores: Tensor  # (captions, images)
    folds: int = 1

    def scores(self, intervals: bool = False) -> Scores:
        return _recalls(self.rows, self.pair_scores, folds=self.folds, intervals=intervals)


@dataclass
class TwoStageRankings(Predictions):
    pair_scores: Tensor  # (captions, images), for the shortlisted pairs
    similarities: Tensor  # (captions, images)
    shortlist_size: int
    rerank_weight: float

    def scores(self, intervals: bool = False) -> Scores:
        return self._scores_with(self.rerank_weight, intervals) | {"rerank_weight": self.rerank_weight}

    def best_rerank_weight(self) -> float:
        """The weight, in tenths, with the highest sum of recalls. Choose it on validation data."""
        return max((tenths / 10 for tenths in range(11)), key=lambda weight: sum(self._scores_with(weight).values()))

    def _scores_with(self, weight: float, intervals: bool = False) -> Scores:
        scores: Scores = {}
        for way, dim in {"text_to_image": 1, "image_to_text": 0}.items():
            shortlisted = shortlist(self.similarities, self.shortlist_size, dim)
            recalls = _recalls(
                self.rows, rerank(self.similarities, self.pair_scores, shortlisted, weight), intervals=intervals
            )
            scores |= {name: value for name, value in recalls.items() if name.startswith(way)}
        return scores


def _recalls(rows: Rows, scores: Tensor, **options: Any) -> Scores:
    return metrics.load("retrieval_recall").compute(predictions=scores, references=rows.distinct_images()[1], **options)


def _number(key: str) -> int | str:
    return int(key) if key.isdecimal() and key.isascii() else key

"""Recall at 1, 5 and 10 from captions to images and back."""

from statistics import fmean
from typing import Any

import numpy as np
from datasets import List, Value

from vlp_hf.errors import InputError
from vlp_hf.metrics.base import Metric, check_lengths
from vlp_hf.metrics.bootstrap import summarize

_CUTOFFS = (1, 5, 10)


class RetrievalRecall(Metric):
    """`text_to_image_r1`, `_r5` and `_r10`, and the same for `image_to_text`. A tie counts against the right answer.

    A prediction is one caption's scores over all images, and its reference is the index of its image. `folds` averages
    over that many equal runs of consecutive images: 5 turns COCO's 5K test set into its 1K protocol.
    """

    prediction = List(Value("float64"))
    reference = Value("int64")

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> Any:
        """The recalls of these scores, and of any that were added before."""
        # `evaluate` would make a Python object of every score, and COCO has 125 million.
        if hasattr(predictions, "shape") and self.writer is None and self.num_process == 1:
            return self._compute(predictions, references, **options)
        return super().compute(predictions=predictions, references=references, **options)

    def _compute(self, predictions: Any, references: Any, folds: int = 1, intervals: bool = False) -> dict[str, Any]:
        check_lengths(predictions, references=references)
        scores, images = np.asarray(predictions), np.asarray(references)
        if scores.ndim != 2 or not scores.size or np.isnan(scores).any():
            raise InputError(f"Scores must be (captions, images), without NaN; got shape {scores.shape}.")
        num_images = scores.shape[1]
        if images.min() < 0 or images.max() >= num_images:
            raise InputError(
                f"References must be image indices below {num_images}; got {images.min()}..{images.max()}."
            )
        if folds < 1 or num_images % folds or len(np.unique(images // (num_images // folds))) < folds:
            raise InputError(f"{num_images} images do not make {folds} equal folds with captions. Change `folds`.")
        size, results, queries = num_images // folds, [], []
        for fold in range(folds):
            captions = images // size == fold if folds > 1 else slice(None)
            results.append(_recalls(scores[captions, fold * size : (fold + 1) * size], images[captions] % size))
            queries += images[captions].tolist()
        hits = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
        return _summary(hits, queries, intervals) | {
            name: fmean(each[name].mean() for each in results) for name in hits
        }


def recalls_of_ranks(to_image: np.ndarray, to_text: np.ndarray, images: list[int], intervals: bool) -> dict[str, Any]:
    """The same recalls, from how many wrong answers are ahead for each caption and for each image."""
    return _summary(_hits(to_image, to_text), images, intervals)


def _summary(hits: dict[str, np.ndarray], images: list[int], intervals: bool) -> dict[str, Any]:
    """The captions of one image are drawn together for the intervals."""
    return summarize(hits, intervals, {name: images for name in hits if name.startswith("text_to_image")})


def _recalls(scores: np.ndarray, images: np.ndarray) -> dict[str, np.ndarray]:
    """Whether each query is answered within each cutoff."""
    right = scores[np.arange(len(scores)), images]  # (captions,)
    best = np.full(scores.shape[1], -np.inf)  # (images,), the score of each image's best caption
    np.maximum.at(best, images, right)
    own_best = np.bincount(images[right == best[images]], minlength=len(best))
    to_image = (scores >= right[:, None]).sum(axis=1) - 1
    to_text = ((scores >= best).sum(axis=0) - own_best)[own_best > 0]  # without a caption, no query
    return _hits(to_image, to_text)


def _hits(to_image: np.ndarray, to_text: np.ndarray) -> dict[str, np.ndarray]:
    wrong_ahead = {"text_to_image": to_image, "image_to_text": to_text}
    return {f"{way}_r{k}": ahead < k for way, ahead in wrong_ahead.items() for k in _CUTOFFS}

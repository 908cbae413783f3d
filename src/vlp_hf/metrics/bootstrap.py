"""How far a mean could move on another sample of the same size."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

_RESAMPLES = 1000
_SLOW_RESAMPLES = 200  # for scores that are no mean, and are computed anew each time


def bootstrap_interval(values: Any, groups: Sequence[Hashable] | None = None) -> tuple[float, float]:
    """The 95% interval of the mean of `values`. A group, such as an image's questions, is drawn whole."""
    members = _group_numbers(len(values), groups)
    sums, sizes = np.bincount(members, weights=np.asarray(values, float)), np.bincount(members)
    if not sums.any() or np.array_equal(sums, sizes):  # all wrong or all right: resamples would claim certainty
        bound = 0.025 ** (1 / len(sums))  # Clopper and Pearson's
        return (bound, 1.0) if sums.any() else (0.0, 1 - bound)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / sizes[drawn].sum() for drawn in draws], [0.025, 0.975])
    return float(low), float(high)


def summarize(
    examples: Mapping[str, Any], intervals: bool, groups: Mapping[str, Sequence[Hashable] | None] | None = None
) -> dict[str, Any]:
    """Each score's mean over its examples and, if asked for, its `<score>_interval`."""
    scores: dict[str, Any] = {name: float(np.mean(values)) for name, values in examples.items()}
    if intervals:
        scores |= {
            f"{name}_interval": bootstrap_interval(values, (groups or {}).get(name))
            for name, values in examples.items()
        }
    return scores


def with_intervals(
    score: Callable[[np.ndarray], dict[str, float]], count: int, intervals: bool, groups: Sequence[Hashable] | None
) -> dict[str, Any]:
    """The scores of all `count` examples and, if asked for, their intervals. `score` takes some examples' places."""
    scores: dict[str, Any] = score(np.arange(count))
    if not intervals:
        return scores
    members, generator = _group_numbers(count, groups), np.random.default_rng(0)
    num_groups = members.max() + 1
    resamples = []
    for _ in range(_SLOW_RESAMPLES):
        times_drawn = np.bincount(generator.integers(num_groups, size=num_groups), minlength=num_groups)
        resamples.append(score(np.repeat(np.arange(count), times_drawn[members])))
    for name, value in list(scores.items()):
        low, high = np.quantile([each[name] for each in resamples if name in each] or [value], [0.025, 0.975])
        scores[f"{name}_interval"] = float(low), float(high)
    return scores


def _group_numbers(count: int, groups: Sequence[Hashable] | None) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in (range(count) if groups is None else groups)])

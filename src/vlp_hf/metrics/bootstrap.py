"""How far a mean could move on another sample of the same size."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

_RESAMPLES = 1000


def bootstrap_interval(values: Any, groups: Sequence[Hashable] | None = None) -> tuple[float, float]:
    """The 95% interval of the mean of `values`. A group, such as an image's questions, is drawn whole."""
    members = np.arange(len(values))
    if groups is not None:
        numbers: dict[Hashable, int] = {}
        members = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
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

"""How often each row is seen in an epoch. Rows are repeated by index, so nothing is copied."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from datasets import Dataset, concatenate_datasets

from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError


def sample_classes(dataset: Dataset, min_instances: int, seed: int = 0) -> Dataset:
    """Every image once, then those with rare classes again, until each class has `min_instances` boxes.

    The rarest class goes first, since its images also bring boxes of others. Crowd boxes do not count.
    """
    columns = (column_values(dataset, "objects", field) for field in ("labels", "is_crowd"))
    labels = [
        [label for label, is_crowd in zip(*objects, strict=True) if not is_crowd]
        for objects in zip(*columns, strict=True)
    ]
    counts, images_with = Counter[str](), defaultdict(list)
    for index, image_labels in enumerate(labels):
        counts.update(image_labels)
        for label in set(image_labels):
            images_with[label].append(index)
    rng, indices = random.Random(seed), list(range(len(dataset)))
    for label in sorted(counts, key=lambda label: (counts[label], label)):
        rng.shuffle(images_with[label])
        images = cycle(images_with[label])
        while counts[label] < min_instances:
            indices.append(next(images))
            counts.update(labels[indices[-1]])
    return dataset.select(indices)


def mix(
    datasets: Sequence[Dataset],
    *,
    weights: Sequence[float] | None = None,
    repeats: Sequence[float] | None = None,
    seed: int = 0,
) -> Dataset:
    """Sets of one task as one, in order and not shuffled. By default each row is there once.

    Args:
        datasets: the sets, which must have the same columns.
        weights: each set's share of the rows; equal weights balance the sets. Sets are repeated to reach their share,
            and no row is left out.
        repeats: how many times each set is there. A fraction is a random sample.
        seed: of the samples.
    """
    if weights is not None and repeats is not None:
        raise InputError("Give either weights or repeats, not both.")
    amounts = next(given for given in (weights, repeats, [1] * len(datasets)) if given is not None)
    if len(amounts) != len(datasets) or not all(0 < amount < math.inf for amount in amounts):
        raise InputError(f"Give one positive number for each of the {len(datasets)} sets; got {list(amounts)}.")
    if not datasets or not all(map(len, datasets)):
        raise InputError("There is an empty set to mix, or none. Give sets with rows.")
    sizes, factors = np.array([len(dataset) for dataset in datasets]), np.array(amounts)
    targets = sizes * factors if weights is None else factors * (sizes / factors).max()
    rng, indices = np.random.default_rng(seed), []
    for start, size, target in zip(sizes.cumsum() - sizes, sizes, targets, strict=True):
        whole, rest = divmod(round(target), size)
        indices += [start + np.tile(np.arange(size), whole), start + np.sort(rng.choice(size, rest, replace=False))]
    return _concatenated(datasets).select(np.concatenate(indices))


def _concatenated(datasets: Sequence[Dataset]) -> Dataset:
    if any("answer" in dataset.features for dataset in datasets):  # a corpus of captions and questions
        datasets = [
            each if "answer" in each.features else each.add_column("answer", [""] * len(each)) for each in datasets
        ]
    for other in datasets[1:]:
        for name in sorted({*datasets[0].features, *other.features}):
            if datasets[0].features.get(name) != other.features.get(name):
                raise InputError(f"The sets differ in their column {name!r}. Mix sets of one task and kind of image.")
    return concatenate_datasets(list(datasets))

"""An order of rows that lets a CNN do less work."""

import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

from torch.utils.data import Sampler

_BATCHES_PER_WINDOW = 64
_BUCKET_EDGES = (0.9, 1.1)


class ImageGroupSampler(Sampler[int]):
    """Shuffles rows, but keeps `texts_per_image` rows of an image together and gives a batch images of like shape.

    Args:
        image_ids: each row's image.
        aspect_ratio: the width over the height of a row's image. It is asked once per image, when first needed.
    """

    def __init__(
        self,
        image_ids: Sequence[Hashable],
        batch_size: int,
        texts_per_image: int = 1,
        aspect_ratio: Callable[[int], float] | None = None,
        seed: int = 0,
    ) -> None:
        rows_of_image = defaultdict(list)
        for row, image_id in enumerate(image_ids):
            rows_of_image[image_id].append(row)
        self.images = list(rows_of_image.values())
        self.batch_size, self.texts_per_image, self.seed, self.epoch = batch_size, texts_per_image, seed, 0
        self.aspect_ratio = cache(aspect_ratio or (lambda _: 1.0))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(map(len, self.images))

    def __iter__(self) -> Iterator[int]:
        generator = random.Random(f"{self.seed} {self.epoch}")
        groups = [
            (rows[0], group)
            for rows in self.images
            for group in _chunks(generator.sample(rows, len(rows)), self.texts_per_image)
        ]
        generator.shuffle(groups)
        shuffled = [(first_row, row) for first_row, group in groups for row in group]
        for window in _chunks(shuffled, self.batch_size * _BATCHES_PER_WINDOW):
            window.sort(key=lambda entry: _bucket(self.aspect_ratio(entry[0])))
            batches = _chunks(window, self.batch_size)
            whole = len(window) // self.batch_size  # a short batch stays last
            yield from (row for batch in generator.sample(batches[:whole], whole) + batches[whole:] for _, row in batch)


def _bucket(aspect_ratio: float) -> int:
    """Portrait, square or landscape. A finer order would fill a batch with the same few images in every epoch."""
    return bisect(_BUCKET_EDGES, aspect_ratio)


def _chunks(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]

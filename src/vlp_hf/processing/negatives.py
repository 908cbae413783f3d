"""Drawing the rows from which false pairs are made."""

import random
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

_MAX_DRAWS = 64


class NegativePool:
    """Rows of other images, drawn from `pool` or, without one, from this batch and the ones just before it."""

    def __init__(self, key: Callable[[Any], Hashable], pool: Sequence[Row] | None = None) -> None:
        self.key, self.pool = key, pool
        self.recent: deque[tuple[Hashable, Row]] = deque()

    def meet(self, rows: Sequence[Row]) -> list[Hashable]:
        """Take note of a batch. Returns the keys of its images."""
        keys = [self.key(row["image"]) for row in rows]
        if self.pool is None:
            self.recent = deque([*self.recent, *zip(keys, rows, strict=True)], maxlen=max(len(rows), _MAX_DRAWS))
        return keys

    def other_than(self, key: Hashable, attempts: int = _MAX_DRAWS) -> Iterator[Row]:
        """Rows in random order, none of which has the image `key`."""
        if self.pool is None:
            yield from (row for other, row in random.sample(self.recent, len(self.recent)) if other != key)
            return
        for _ in range(attempts):
            row = self.pool[random.randrange(len(self.pool))]
            if self.key(row["image"]) != key:
                yield row

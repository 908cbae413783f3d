"""Progress bars, and keeping needless messages out from between them."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm


def progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar for work that takes more than a moment."""
    return tqdm(items, description, total, leave=False, disable=None, delay=1)


@contextmanager
def silenced(logger_name: str, phrase: str) -> Iterator[None]:
    """Drop a logger's messages that hold `phrase`."""

    def keep(record: logging.LogRecord) -> bool:
        return phrase not in record.getMessage()

    logger = logging.getLogger(logger_name)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)

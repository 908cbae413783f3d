"""Progress bars."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar for work that takes more than a moment."""
    return tqdm(items, description, total, leave=False, disable=None, delay=1)

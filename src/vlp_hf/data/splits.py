"""The many names that sets give to their splits."""

import difflib
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from vlp_hf.data.schema import Row, Splits
from vlp_hf.errors import InputError

# For each standard name, the patterns that can stand for it, best first.
_SPELLINGS = {
    "train": (r"train(ing)?(\d{4})?", "train_balanced"),
    "validation": (r"(val|valid|validation|dev)(\d{4})?", "val_balanced", r"minival(\d{4})?"),
    "test": (r"test(ing)?(\d{4})?", "test1", "test_balanced"),
}
_SYNONYMS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


def standard_names(own_names: Collection[str]) -> dict[str, str]:
    """Each split's own name under its standard name, or under itself if it has none or shares it with another."""
    names = {}
    for standard, patterns in _SPELLINGS.items():
        fits = ([name for name in own_names if re.fullmatch(pattern, name, re.IGNORECASE)] for pattern in patterns)
        if len(best := next(filter(None, fits), [])) == 1:
            names[standard] = best[0]
    return names | {name: name for name in own_names if name not in names.values()}


def join_spellings(cells: Iterable[str]) -> dict[str, str]:
    """The split of each value in a split column. Of synonyms, such as `train` and `training`, the first names it."""
    first: dict[str, str] = {}
    splits = {cell: first.setdefault(_SYNONYMS.get(cell, cell), cell) for cell in cells}
    for name in first.keys() - _SPELLINGS.keys():
        for similar in difflib.get_close_matches(name, first.keys() & _SPELLINGS.keys(), n=1, cutoff=0.75):
            warnings.warn(
                f"Rows marked {name!r} are a split of their own, and not in {first[similar]!r}.", stacklevel=1
            )
    return splits


def select(split: str, own_names: Collection[str]) -> list[str]:
    """The own names of the splits that `split` asks for, such as `val` or `train+restval`."""
    names = standard_names(own_names)
    known = names | {name: name for name in own_names}
    if "validation" in names:
        known = dict.fromkeys(("val", "dev"), names["validation"]) | known
    parts = [split] if split in known else [part.strip() for part in split.split("+")]
    for part in parts:
        if part not in known:
            advice = "Add a split column" if list(names) == ["train"] else "Leave it out"
            raise InputError(f"there is no split {part!r}. {advice}, or choose from: {', '.join(names)}.")
    return [known[part] for part in parts]


def split_in(name: str) -> str:
    """The word of a file's or folder's name that names a split; `train` if none does, as in `datasets`."""
    words = re.split(r"[^a-zA-Z0-9]+", name)
    return next(
        (word.lower() for word in reversed(words) if standard_names([word]).keys() & _SPELLINGS.keys()), "train"
    )


def splits_of(read: Callable[[Path, str], Iterable[Row]], files: Collection[tuple[str, Path]]) -> Splits:
    """The splits that `read(path, split)` reads from these files."""
    check_shards(files)
    return chained((split, partial(read, path, split)) for split, path in files)


def check_shards(files: Iterable[tuple[str, Path]]) -> None:
    """Only numbered shards, or the metadata of several image folders, may share a split."""
    first: dict[str, Path] = {}
    for split, path in files:
        other = first.setdefault(split, path)
        are_shards = other.name != path.name and re.sub(r"\d+", "", other.name) == re.sub(r"\d+", "", path.name)
        if other != path and not are_shards and path.stem != "metadata":
            raise InputError(f"both {other} and {path} could be the split {split!r}. Give the path of one of them.")


def chained(parts: Iterable[tuple[str, Callable[[], Iterable[Row]]]]) -> Splits:
    """Splits from their parts, each a split's name and a way to read some of its rows."""
    readers: dict[str, list[Callable[[], Iterable[Row]]]] = {}
    for split, read in parts:
        readers.setdefault(split, []).append(read)

    def rows(split: str) -> Iterable[Row]:
        return (row for read in readers[split] for row in read())

    return {split: partial(rows, split) for split in readers}

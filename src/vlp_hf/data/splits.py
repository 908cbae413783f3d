"""The many names that sets give to their splits."""

import difflib
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path

from vlp_hf.data.schema import Row, Splits
from vlp_hf.errors import InputError

_ENDING = r"(set|data)?(\d{4})?"
_HOLD_OUT = "(?:hold|held)[-_ ]?out"
# For each standard name, the patterns that can stand for it, best first.
_SPELLINGS = {
    "train": (f"train(ing)?{_ENDING}", "train_balanced"),
    "validation": (
        f"(val|valid|validate|validation|dev){_ENDING}",
        "val_balanced",
        f"minival{_ENDING}",
        f"eval(uate|uation)?{_ENDING}",
    ),
    "test": (f"test(ing)?{_ENDING}", "test1", "test_balanced", f"(testdev|devtest|{_HOLD_OUT}){_ENDING}"),
}
_SYNONYMS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "testing": "test",
}
_WORD = re.compile(rf"(?i:{_HOLD_OUT})|(?:[A-Z]?[a-z]+|[A-Z]+(?![a-z]))(?:(?:19|20)\d\d(?!\d))?")
_SHARD_NUMBER = re.compile(r"[-_. ]?\d+(-of-\d+(-[0-9a-f]+)?)?")


class MissingSplit(InputError):
    """A split was asked for that the source lacks. `names` are those that it has."""

    names: list[str]


def standard_name(name: str) -> str | None:
    """`train`, `validation` or `test`, if the whole of `name` is a spelling of one."""
    fits = (standard for standard, each in _SPELLINGS.items() if re.fullmatch("|".join(each), name, re.IGNORECASE))
    return next(fits, None)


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
    """The own names of the splits that `split` asks for, such as `val`, `train+restval` or `all`."""
    names = standard_names(own_names)
    known = names | {name: name for name in own_names}
    if "validation" in names:
        known = dict.fromkeys(("val", "dev"), names["validation"]) | known
    if split == "all" and split not in known:
        return list(own_names)
    parts = [split] if split in known else [part.strip() for part in split.split("+")]
    for part in parts:
        if part not in known:
            advice = "Add a split column, or choose" if list(names) == ["train"] else "Choose `all`, or"
            error = MissingSplit(f"there is no split {part!r}. {advice} from: {', '.join(names)}.")
            error.names = list(names)
            raise error
    return [known[part] for part in parts]


def split_in(path: str) -> str | None:
    """The word of a path that names a split. One that holds rows out outweighs `train`, and an inner one an outer."""
    names = [name for part in reversed(path.split("/")) if (name := _split_in_name(part))]
    held_out = [name for name in names if standard_name(name) != "train"]
    return next(iter(held_out or names), None)


def shared_start(paths: Collection[Sequence[str]]) -> list[str]:
    """The leading parts that all these paths have in common."""
    columns = zip(*paths, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def _split_in_name(name: str) -> str | None:
    """A name such as `train_val` is a split of its own."""
    words = {standard: word.lower() for word in _WORD.findall(name) if (standard := standard_name(word))}
    return "_".join(words.values()) or None


@lru_cache(maxsize=2**12)
def split_kind(path: str) -> str | None:
    """The standard name of the split that a path names."""
    return standard_name(split_in(path) or "")


def name_splits(paths: Sequence[str], folder: str) -> list[str | None]:
    """The split of each of a source's tables, from its path under `folder`. None is a lone table that names no split.

    Among several tables, one that names no split is a split under its own name, and so is never trained on unasked.
    """
    parts = [path.split("/") for path in paths]
    shared = shared_start(parts)
    own_paths = ["/".join(each[len(shared) :]) for each in parts]
    names = list(map(split_in, own_paths))
    labels = [re.sub(r"\.\w+(?=/|$)|/metadata", "", _SHARD_NUMBER.sub("", path)) for path in own_paths]
    if any(names):
        return [name or label or path for name, label, path in zip(names, labels, own_paths, strict=True)]
    outer = next(filter(None, map(_split_in_name, reversed(shared))), folder.lower() if standard_name(folder) else None)
    if outer or len(set(labels)) == 1:
        return [outer] * len(paths)
    return [label or path for label, path in zip(labels, own_paths, strict=True)]


def splits_of(read: Callable[[Path, str], Iterable[Row]], files: Collection[tuple[str, Path]]) -> Splits:
    """The splits that `read(path, split)` reads from these files."""
    check_shards(files)
    return chained((split, partial(read, path, split)) for split, path in files)


def check_shards(files: Iterable[tuple[str, Path]]) -> None:
    """Only numbered shards, or the metadata of several image folders, may share a split."""
    first: dict[str, Path] = {}
    for split, path in files:
        other = first.setdefault(split, path)
        are_shards = _SHARD_NUMBER.sub("", str(other)) == _SHARD_NUMBER.sub("", str(path))
        are_folders = other.name == path.name and path.stem == "metadata"
        if not (are_shards or are_folders):
            raise InputError(f"both {other} and {path} could be the split {split!r}. Give the path of one of them.")


def chained(parts: Iterable[tuple[str, Callable[[], Iterable[Row]]]]) -> Splits:
    """Splits from their parts, each a split's name and a way to read some of its rows."""
    readers: dict[str, list[Callable[[], Iterable[Row]]]] = {}
    for split, read in parts:
        readers.setdefault(split, []).append(read)

    def rows(split: str) -> Iterable[Row]:
        return (row for read in readers[split] for row in read())

    return {split: partial(rows, split) for split in readers}

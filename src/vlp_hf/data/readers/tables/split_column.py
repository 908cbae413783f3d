"""The column that marks a table's held-out rows, whatever it is called."""

import re
from collections.abc import Callable, Collection
from itertools import takewhile
from typing import Any, NamedTuple

from vlp_hf.data.readers.source import Source
from vlp_hf.data.readers.tables.cells import is_empty
from vlp_hf.data.readers.tables.formats import Table
from vlp_hf.data.readers.tables.headers import naming_advice, plain
from vlp_hf.data.splits import join_spellings, name_splits, split_kind
from vlp_hf.errors import InputError
from vlp_hf.processing.spelling import answer_key

_SPLIT_TITLE = re.compile(r".*split.*|(sub)?set(name|type)?|partition")
_LIKELY_TITLE = re.compile(f"{_SPLIT_TITLE.pattern}|dataset|phase|stage|fold|usage|mode|group")
_FLAG_TITLE = re.compile(r"(is|in|for)?(train(ing)?|val(id|idation)?|test|eval|h[eo]ldout)(set)?")
_FLAGS = {"true", "false", "1", "0", "yes", "no", "x"}
_MAX_SPLITS = 12  # a column with more values holds something else
_OR_NONE = "If not, use split=none."


class SplitColumn(NamedTuple):
    """The column at `place`. `read` gives a cell's key, and `splits` each key's split."""

    place: int
    read: Callable[[Any], str]
    splits: dict[str, str]


def split_column(source: Source, table: Table, columns: dict[str, list[int]], name: str | None) -> SplitColumn | None:
    """The column that gives each row's split, if any does. `name` is the split that the table's path gives."""
    if (source.defaults.columns | source.options.columns).get("split", "") is None:
        return None
    if "split" in columns:
        place: int | None = columns["split"][0]
    else:
        place = _find_by_values(source, table, {place for places in columns.values() for place in places})
    if place is not None and [place] != columns.get("image"):
        cells = dict.fromkeys(_split_name(cells[place]) for cells in table.rows())
        return SplitColumn(place, _split_name, join_spellings(filter(None, cells)))
    if "image" in columns and (place is not None or name is None):
        is_meant = place is not None or table.path.stem == "metadata"  # as `datasets` reads an image folder
        return _by_image_folder(table, columns["image"][0], is_meant)
    return None


def _split_name(cell: object) -> str:
    return "" if is_empty(cell) else answer_key(str(cell))


def _folder(cell: object) -> str:
    return cell.strip().replace("\\", "/").rpartition("/")[0] if isinstance(cell, str) else ""


def _by_image_folder(table: Table, place: int, is_meant: bool) -> SplitColumn | None:
    """Paths such as `train/1.jpg` and `test/1.jpg`, which may also say no more than where the photos came from."""
    images = (cells[place] for cells in table.rows())
    paths = takewhile(lambda image: not isinstance(image, bytes | dict), images)  # embedded images have no folder
    folders = list(dict.fromkeys(map(_folder, paths)))
    names = name_splits([f"{folder}/metadata" for folder in folders], "")
    if len(set(names)) < 2 or not {"validation", "test"} & {split_kind(name or "") for name in names}:
        return None
    if not is_meant:
        advice = naming_advice("split", table.header[place])
        raise InputError(f"the folders of its images may give the split, as some are held out. {advice} {_OR_NONE}")
    return SplitColumn(place, _folder, dict(zip(folders, map(str, names), strict=True)))


def _find_by_values(source: Source, table: Table, used: Collection[int]) -> int | None:
    """The place of the column whose cells name splits, among those that are not `used`."""
    columns = _few_values(table, used)
    source.position = (table.path, None)
    found = []
    for place, values in columns.items():
        title = table.header[place]
        kinds = list(map(split_kind, values))
        if values and values <= _FLAGS and _FLAG_TITLE.fullmatch(plain(title)):
            raise InputError(
                f"the column {title!r} may mark held-out rows. If it does, give the table a column `split` with train, "
                "validation or test. If not, use --columns split=none; in a recipe or Python, columns.split=null."
            )
        if (any(kinds) and _LIKELY_TITLE.fullmatch(plain(title))) or (all(kinds) and len(set(kinds)) > 1):
            found.append(place)
        elif len(set(kinds) - {None}) > 1 or (len(values) > 1 and _SPLIT_TITLE.fullmatch(plain(title))):
            raise InputError(f"the column {title!r} may give the split. {naming_advice('split', title)} {_OR_NONE}")
    if len(found) > 1:
        first, second = (table.header[place] for place in found[:2])
        raise InputError(f"the split could be the column {first!r} or {second!r}. {naming_advice('split')}")
    return next(iter(found), None)


def _few_values(table: Table, used: Collection[int]) -> dict[int, set[str]]:
    columns: dict[int, set[str]] = {place: set() for place in range(len(table.header)) if place not in used}
    for cells in table.rows():
        for place, values in list(columns.items()):
            if isinstance(cells[place], list | dict | bytes) or len(values) > _MAX_SPLITS:
                del columns[place]
            else:
                values.add(_split_name(cells[place]))
        if not columns:
            break
    return {place: values - {""} for place, values in columns.items()}

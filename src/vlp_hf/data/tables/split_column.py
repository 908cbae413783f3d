"""The column that marks a table's held-out rows, whatever it is called."""

import re
from collections.abc import Collection
from typing import Any

from vlp_hf.data.splits import split_kind
from vlp_hf.data.tables.cells import is_empty
from vlp_hf.data.tables.formats import Table
from vlp_hf.data.tables.headers import naming_advice, plain
from vlp_hf.errors import InputError
from vlp_hf.spelling import answer_key

_LIKELY_TITLE = re.compile(r".*split.*|(data|sub)?set(name|type)?|partition|phase|stage|fold|usage|mode|group")
_FLAG_TITLE = re.compile(r"(is|in|for)?(train(ing)?|val(id|idation)?|test|eval|h[eo]ldout)(set)?")
_FLAGS = {"true", "false", "1", "0", "yes", "no", "x"}
_MAX_SPLITS = 12  # a column with more values holds something else
_OR_NONE = "If it does not, use split=none."


def split_name(cell: Any) -> str:
    return "" if is_empty(cell) else answer_key(str(cell))


def find_split_column(table: Table, used: Collection[int]) -> int | None:
    """The place of the column whose cells name splits, among those that are not `used`."""
    found = []
    for place, values in _few_values(table, used).items():
        title = table.header[place]
        kinds = list(map(split_kind, values))
        if values and values <= _FLAGS and _FLAG_TITLE.fullmatch(plain(title)):
            raise InputError(
                f"the column {title!r} may mark held-out rows. If it does, give the table a column `split` with train, "
                "validation or test. If not, use --columns split=none; in a recipe or Python, columns.split=null."
            )
        if (any(kinds) and _LIKELY_TITLE.fullmatch(plain(title))) or (all(kinds) and len(set(kinds)) > 1):
            found.append(place)
        elif len(set(kinds) - {None}) > 1:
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
                values.add(split_name(cells[place]))
        if not columns:
            break
    return {place: values - {""} for place, values in columns.items()}

"""Which of a table's columns holds each of a task's fields."""

import re
import unicodedata
from collections.abc import Sequence

from vlp_hf.data.readers.source import Source
from vlp_hf.errors import InputError

FIELDS = {
    "captions": ("image", "caption"),
    "vqa": ("image", "question", "answers"),
    "classification": ("image", "text", "label"),
    "reasoning": ("images", "statement", "label"),
    "detection": ("image", "objects"),
}
_OPTIONAL = (
    "image_id",
    "question_id",
    "answer_type",
    "identifier",
    "split",
    "conversation",
    "choices",
    "correct_choice_idx",
)
# The titles of each field, in ranks. Two titles of one rank are ambiguous. "a+b" is two columns that make one list.
_TITLES = {
    "image": (
        "image",
        "images image_path image_file image_name image_filename file_name file_path file path photo picture "
        "img img_name img_path jpg jpeg png webp",
        "image_id img_id",
    ),
    "images": ("images", "left+right left_image+right_image image_left+image_right", "image"),
    "caption": ("caption", "captions", "text txt sentence sentences description", "comment"),
    "question": ("question", "questions"),
    "answers": ("answers", "answer"),
    "statement": ("statement", "sentence text", "question"),
    "label": ("label", "answer"),
    "conversation": ("conversations conversation messages",),
}
_CLASSIFICATION_TITLES = _TITLES | {
    "image": (*_TITLES["image"], _TITLES["images"][1]),
    "text": ("text", "caption sentence statement question hypothesis description title comment"),
    "label": ("label labels", "class category target tags score rating", "answer"),
}
_NUMBERED = {"images": "image", "caption": "caption", "answers": "answer", "choices": "choice"}  # as in `answer_2`
_CLASSIFICATION_NUMBERED = {"image": "image", "label": "label"}


def match_columns(source: Source, header: Sequence[str]) -> dict[str, list[int]]:
    """The places of each field that the header has."""
    given, fields = source.options.columns, (*FIELDS[source.task], *_OPTIONAL)
    if unknown := [field for field in given if field not in fields]:
        raise InputError(f"`columns` maps {unknown[0]!r}, which the task lacks. Choose from: {', '.join(fields)}.")
    matched = {}
    for field, choices in _candidates(source, header).items():
        if len(choices) > 1:
            first, second = (header[choice[0]] for choice in choices[:2])
            raise InputError(f"the {field} could be the column {first!r} or {second!r}. {naming_advice(field)}")
        if choices:
            matched[field] = choices[0]
        elif given.get(field):
            raise missing_column(source, header, field)
    titles = list(map(plain, header))
    for places in matched.values():
        if twice := [header[place] for place in places if titles.count(titles[place]) > 1]:
            raise InputError(f"two columns are called {twice[0]!r}. Rename one of them.")
    return matched


def fields_in(source: Source, header: Sequence[str]) -> set[str]:
    """The task's fields that a header may hold."""
    found = {field for field, choices in _candidates(source, header).items() if choices}
    if "conversation" in found:
        found |= {"question", "answers"}
    if {"choices", "correct_choice_idx"} <= found:
        found.add("answers")
    return found.intersection(FIELDS[source.task])


def missing_column(source: Source, header: Sequence[str], field: str) -> InputError:
    title = source.options.columns.get(field) or field
    return InputError(f"no column {title!r} among {list(header)!r:.300}. {naming_advice(field)}")


def naming_advice(field: str, title: str = "NAME") -> str:
    return f"Name it with --columns {field}={title}; in a recipe or Python, with the option columns.{field}."


def plain(title: str) -> str:
    """Letter case and separators do not matter."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", title).casefold())


def _candidates(source: Source, header: Sequence[str]) -> dict[str, list[list[int]]]:
    """For each field, the sets of columns that could hold it."""
    titles = list(map(plain, header))
    known_titles, stems = _TITLES, _NUMBERED
    if source.task == "classification":
        known_titles, stems = _CLASSIFICATION_TITLES, _CLASSIFICATION_NUMBERED

    def places(names: str | Sequence[str] | None) -> list[int]:
        wanted = list(map(plain, [names] if isinstance(names, str) else names or []))
        return list(map(titles.index, wanted)) if set(wanted) <= set(titles) else []

    usual = {field: names for field, names in source.defaults.columns.items() if places(names)}
    named = usual | source.options.columns
    taken = {place for field in FIELDS[source.task] for place in places(named.get(field))}

    def numbered(field: str) -> list[int]:
        stem = stems.get(field)
        return [place for place, title in enumerate(titles) if stem and re.fullmatch(rf"{stem}\.?\d+", title)]

    def candidates(field: str) -> list[list[int]]:
        if field in named:
            return list(filter(None, [places(named[field])]))
        further = numbered(field)
        for rank in known_titles.get(field, (field,)):
            found = [places(title.split("+")) for title in rank.split()]
            if further and stems[field] not in rank:  # `caption_1` outranks `text`
                break
            if found := [each + further for each in found if each and taken.isdisjoint(each)]:
                return found
        return [further] if further else []

    return {field: candidates(field) for field in (*FIELDS[source.task], *_OPTIONAL)}

"""Open Images' box files."""

import csv
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from PIL import Image

from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Box, Row, Splits, detection_row
from vlp_hf.data.splits import split_in, splits_of
from vlp_hf.errors import InputError


def boxes(source: Source) -> Splits:
    """`train-annotations-bbox.csv` and its like, with the class descriptions. A group of objects is a crowd."""

    def class_names(path: Path) -> dict[str, str]:
        files = sorted(name for name in source.files.names if "class" in name and "-description" in name)
        return dict(csv.reader(source.lines(source.required(path, files[0] if files else "class-descriptions.csv"))))

    def rows(path: Path, split: str) -> Iterator[Row]:
        names, seen = class_names(path), set()
        # The training file has 14 million rows, so only one image's are held at a time.
        for image, records in groupby(csv.DictReader(source.lines(path)), lambda record: record["ImageID"]):
            if image in seen:
                raise InputError(f"the boxes of {image} are not together. Sort the file by ImageID.")
            seen.add(image)
            picture, place = source.picture(f"{image}.jpg", image, split), source.position
            size = _size(picture.reference["path"]) if picture.found else (1, 1)
            objects = [_box(record, names, *size) for record in records]
            with source.at(place):  # by now the next image's first row has been read
                yield detection_row(picture, objects)

    files = source.matching(r".*-(annotations|detection)-bbox\.csv")
    return splits_of(rows, [(split_in(path.name) or "train", path) for path, _ in files])


def _size(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def _box(record: dict[str, str], names: dict[str, str], width: int, height: int) -> Box:
    left, right = (float(record[edge]) * width for edge in ("XMin", "XMax"))
    top, bottom = (float(record[edge]) * height for edge in ("YMin", "YMax"))
    return Box((left, top, right, bottom), names[record["LabelName"]], is_crowd=record.get("IsGroupOf") == "1")

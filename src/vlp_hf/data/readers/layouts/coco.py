"""COCO's JSON layout, which Objects365 and most labelling tools share."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from vlp_hf.data.image_ids import Picture
from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Box, Row, Splits, detection_row
from vlp_hf.data.splits import name_splits, splits_of
from vlp_hf.errors import InputError


def captions(source: Source) -> Splits:
    """`captions_train2017.json` and its like."""

    def rows(path: Path, split: str) -> Iterator[Row]:
        images = _annotated(source, path, source.json(path), split, lambda record: record["caption"].strip())
        return ({"image": picture, "caption": text} for picture, texts in images for text in texts)

    return splits_of(rows, _files(source, r"captions(?:_(.+))?\.json"))


def instances(source: Source) -> Splits:
    """`instances_train2017.json`, with the `stuff_train2017.json` of the same folder, and Objects365's files."""

    def boxes(path: Path, split: str) -> Iterator[tuple[Picture, list[Box]]]:
        content = source.json(path)
        names = {category["id"]: category["name"] for category in content["categories"]}

        def box(record: Any) -> Box:
            if record["category_id"] not in names:
                raise InputError(f"category {record['category_id']} is not among the `categories`. Add it.")
            return Box.sized(*record["bbox"], label=names[record["category_id"]], is_crowd=bool(record.get("iscrowd")))

        return _annotated(source, path, content, split, box)

    def rows(path: Path, split: str) -> Iterator[Row]:
        stuff = {}
        if not source.is_file and (stuff_path := source.to_device_of(path, f"stuff_{split}.json")):
            stuff = {picture.id: regions for picture, regions in boxes(stuff_path, split)}
        for picture, things in boxes(path, split):
            # Stuff's class "other" is one box around all the things.
            yield detection_row(picture, things + [box for box in stuff.get(picture.id, []) if box.label != "other"])

    names = r"(?:instances|objects365|zhiyuan_objv2)(?:_(.+))?\.json|_annotations\.coco\.json"
    return splits_of(rows, _files(source, names))


def _files(source: Source, pattern: str) -> list[tuple[str, Path]]:
    if source.is_file and not source.is_json_with("images", "annotations"):
        return []
    files = [(path, match[1]) for path, match in source.matching(pattern)]
    if source.is_file and not files:
        files = [(source.path, None)]
    names = name_splits([source.within(path) for path, _ in files], source.folder_name) if files else []
    return [(own or name or "train", path) for (path, own), name in zip(files, names, strict=True)]


def _annotated(
    source: Source, path: Path, content: Any, split: str, parse: Callable[[Any], Any]
) -> Iterator[tuple[Picture, list[Any]]]:
    """Each image, in the file's order, with its parsed annotations."""
    ids = {image["id"] for image in source.each(f"{path}, images", content["images"])}
    if len(ids) < len(content["images"]):
        raise InputError("two images have the same id. Give each its own.")
    annotations = defaultdict(list)
    for record in source.each(f"{path}, annotations", content["annotations"]):
        if record["image_id"] not in ids:
            raise InputError(f"image {record['image_id']!r} is not among the `images`. Add it, or remove the row.")
        annotations[record["image_id"]].append(parse(record))
    finder = source.image_finder(path.parent, source.files, lambda: map(_file_of, content["images"]))
    for image in source.each(f"{path}, images", content["images"]):
        yield finder.picture(_file_of(image), image["id"], split), annotations[image["id"]]


def _file_of(image: Any) -> str:
    """Objects365 lists `images/v1/patch0/x.jpg`, and ships `patch0/x.jpg`."""
    return re.sub(r"^images/v\d/(?=patch)", "", image["file_name"])

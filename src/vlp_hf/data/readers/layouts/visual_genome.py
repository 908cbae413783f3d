"""Visual Genome's region descriptions, objects and attributes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vlp_hf.data.image_ids import Picture
from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Box, Row, Splits, detection_row
from vlp_hf.data.splits import splits_of


def region_descriptions(source: Source) -> Splits:
    """Each phrase of `region_descriptions.json` as a caption of its whole image."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        for image in source.each(path, source.json(path)):
            for region in image["regions"]:
                yield {"image": _picture(source, region), "caption": region["phrase"].strip()}

    return splits_of(rows, [("train", path) for path, _ in source.matching(r"region_descriptions\.json")])


def objects(source: Source) -> Splits:
    """The boxes of `objects.json` with their attributes from `attributes.json`, or the latter's own if given alone."""

    def attributes_by_object(path: Path) -> dict[int, list[str]]:
        attributes: dict[int, list[str]] = {}
        for image in source.each(path, source.json(path)):
            for record in image["attributes"]:
                attributes.setdefault(record["object_id"], []).extend(record.get("attributes", []))
        return attributes

    def rows(path: Path, _: str) -> Iterator[Row]:
        attributes_path = source.to_device_of(path, "attributes.json")
        attributes = attributes_by_object(attributes_path) if attributes_path else {}
        for image in source.each(path, source.json(path)):
            yield detection_row(_picture(source, image), [_box(record, attributes) for record in image[path.stem]])

    files = source.matching(r"objects\.json") or source.matching(r"attributes\.json")
    return splits_of(rows, [("train", path) for path, _ in files])


def _picture(source: Source, record: Any) -> Picture:
    return source.picture(f"{record['image_id']}.jpg", record["image_id"])


def _box(record: Any, attributes: dict[int, list[str]]) -> Box:
    ids = [record["object_id"], *record.get("merged_object_ids", [])]
    names = dict.fromkeys(name.strip() for each in ids for name in attributes.get(each, []))
    label = next(iter(record["names"]), "").strip()
    return Box.sized(record["x"], record["y"], record["w"], record["h"], label=label, attributes=list(names))

"""Public caption sets."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from vlp_hf.data.schema import Row, Splits
from vlp_hf.data.source import Source
from vlp_hf.errors import InputError


def karpathy(source: Source) -> Splits:
    """`dataset_coco.json`, `dataset_flickr30k.json` and their like."""

    def rows(path: Path, images: list[Any], split: str) -> Iterator[Row]:
        for image in source.each(path, images):
            if image["split"] == split:
                picture = source.picture(image["filename"], image.get("cocoid"), image.get("filepath", split))
                yield from ({"image": picture, "caption": sentence["raw"].strip()} for sentence in image["sentences"])

    paths = [path for path, _ in source.matching(r"dataset_(?!infos?\.|dict\.).+\.json")]
    if not paths:
        return {}
    if len(paths) > 1:
        raise InputError(f"it holds both {paths[0].name} and {paths[1].name}. Give the path of one of them.")
    images = source.json(paths[0])["images"]
    splits = dict.fromkeys(image["split"] for image in source.each(paths[0], images))
    return {split: partial(rows, paths[0], images, split) for split in splits}

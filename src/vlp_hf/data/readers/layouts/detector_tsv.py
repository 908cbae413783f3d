"""The data sets of VinVL's detector: a yaml file that names TSV files of images and labels."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path

from vlp_hf.data import tsv
from vlp_hf.data.image_ids import picture_at, unpacked_images
from vlp_hf.data.readers.source import Source
from vlp_hf.data.regions.column import objects_in
from vlp_hf.data.schema import Box, Row, Splits, detection_row
from vlp_hf.data.splits import splits_of


def boxes(source: Source) -> Splits:
    """The `img` file's rows, or those that `linelist` names, with the boxes of `label`."""

    def labels_by_key(path: Path) -> dict[str, list[Box]]:
        return {
            key: [
                Box(each["rect"], each["class"], each.get("attributes") or ()) for each in objects_in(json.loads(cell))
            ]
            for key, cell in source.each(path, tsv.read_rows(path))
        }

    def rows(path: Path, _: str) -> Iterator[Row]:
        settings = source.yaml(path)
        files = {
            name: source.required(path, settings[name]) for name in ("img", "label", "linelist") if settings.get(name)
        }
        labels = labels_by_key(files["label"]) if "label" in files else None
        images = (base64.b64decode(row[-1]) for row in source.each(files["img"], tsv.read_rows(files["img"])))
        folder, keys = unpacked_images(files["img"], images), tsv.keys(files["img"])
        order = (
            map(int, source.lines(files["linelist"])) if "linelist" in files else source.each(path, range(len(keys)))
        )
        for index in order:
            key = keys[index]
            yield detection_row(picture_at(folder / str(index), key), [] if labels is None else labels[key])

    return splits_of(rows, [(path.stem, path) for path in source.yaml_files_with("img")])

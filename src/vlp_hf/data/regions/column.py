"""Precomputed regions in place of pixels, read from their TSV files when a row is."""

import json
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets.features.features import register_feature

from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.data import tsv
from vlp_hf.data.cache import stamp, unpacked
from vlp_hf.data.image_ids import Picture, image_id
from vlp_hf.errors import InputError

_RELEASED_WIDTH = 2054


@dataclass
class RegionColumn:
    """A `datasets` feature that gives `{"features": float32 array (regions, width), "labels": [tag]}`."""

    pa_type: ClassVar[Any] = pa.struct(
        {
            "path": pa.string(),
            "offset": pa.int64(),
            "labels": pa.list_(pa.string()),  # the tags themselves, or else where they are
            "labels_path": pa.string(),
            "labels_offset": pa.int64(),
        }
    )
    decode: bool = True
    _type: str = field(default="VlpRegions", init=False, repr=False)

    def __call__(self) -> Any:
        return self.pa_type

    def decode_example(self, value: dict[str, Any], token_per_repo_id: object = None) -> dict[str, Any]:
        key, *cells = tsv.read_row(value["path"], value["offset"])
        try:
            features = vectors_in(feature_record(cells), width_if_empty=_RELEASED_WIDTH)
            labels = value["labels"]
            if labels is None:
                objects = objects_in(json.loads(tsv.read_row(value["labels_path"], value["labels_offset"])[1]))
                labels = [each["class"] for each in objects]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{value['path']}: the regions or tags of image {key} are damaged ({error}).") from error
        return {"features": features, "labels": labels}


with warnings.catch_warnings(action="ignore"):  # `datasets` marks the function as experimental
    register_feature(RegionColumn, RegionColumn._type)


def feature_record(cells: list[str]) -> Any:
    """What follows the id in a feature row: one cell of JSON, or a count and its vectors."""
    return json.loads(cells[0]) if len(cells) == 1 else {"num_boxes": cells[0], "features": cells[1]}


def vectors_in(record: Any, width_if_empty: int) -> np.ndarray:
    """The (regions, width) array of a `feature_record`."""
    count = int(record["num_boxes"])
    return tsv.decode_array(record["features"]).reshape(count, -1 if count else width_if_empty)


def objects_in(labels: Any) -> list[dict[str, Any]]:
    """The objects of a label row, which is a bare list or wraps one."""
    return labels if isinstance(labels, list) else labels["gt_objects" if "gt_objects" in labels else "objects"]


class RegionFiles:
    """A file of region features (TSV, or a `.pt` of tensors by image id) and perhaps a TSV of tags."""

    def __init__(self, features: Path, labels: Path | None = None) -> None:
        self._features = _as_tsv(features) if features.suffix == ".pt" else features
        self._labels = labels
        self._offsets = offsets_by_id(self._features)
        self._label_offsets = offsets_by_id(labels) if labels else {}
        self._digest = stamp(features, *filter(None, [labels]))

    def picture(self, image: object, tags: list[str] | None = None) -> Picture:
        """The regions of an image, with `tags` or else those of the label file."""
        key = str(image)
        if key not in self._offsets:
            return Picture(key, {"path": f"{key} in {self._features}", "offset": 0}, found=False)
        reference: dict[str, Any] = {"path": str(self._features), "offset": self._offsets[key]}
        if tags is not None or self._labels is None:
            reference["labels"] = tags or []
        elif key in self._label_offsets:
            reference |= {"labels_path": str(self._labels), "labels_offset": self._label_offsets[key]}
        else:
            raise InputError(f"{self._labels} has no tags for image {key}. Add its row.")
        return Picture(image_id(key, self._digest), reference)


def offsets_by_id(path: Path) -> dict[str, int]:
    """Where each image's row starts, by the row's own key: a folder's `imageid2idx.json` fits only one of its files."""
    return dict(zip(tsv.keys(path), tsv.row_offsets(path), strict=True))


def _as_tsv(path: Path) -> Path:
    """A torch file can only be read whole, so it is rewritten once in a form that can be read by row."""

    def write(folder: Path) -> None:
        rows = ((key, len(regions), tsv.encode_array(regions)) for key, regions in read_torch_file(path).items())
        tsv.write_rows(folder / "features.tsv", rows)

    return unpacked(path, write) / "features.tsv"

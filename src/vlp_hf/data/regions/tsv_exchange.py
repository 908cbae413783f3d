"""Region stores to and from the TSV files of scene_graph_benchmark and Oscar."""

import json
from collections.abc import Callable, Iterator
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from vlp_hf.data import tsv
from vlp_hf.data.regions import store_files
from vlp_hf.data.regions.column import feature_record, objects_in, offsets_by_id, vectors_in
from vlp_hf.data.regions.store import RegionStore
from vlp_hf.errors import InputError, require_choice
from vlp_hf.processing.regions import Regions, region_vectors
from vlp_hf.utils.writing import draft_folder

FilePath = str | PathLike[str]
_BOX_VALUES = 6


def export_tsv(store: RegionStore, folder: FilePath, layout: str = "features") -> list[Path]:
    """Write the store in one of the original layouts, and return the TSV files.

    `features` is the released feature folder, `predictions` the detector's output, and `captioning` the pair of files
    that Oscar's captioning yaml names.
    """
    require_choice("TSV layout", layout, _LAYOUTS)
    files = {Path(folder, name): cells for name, cells in _LAYOUTS[layout].items()}
    if taken := [path for path in (*files, Path(folder, "imageid2idx.json")) if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Export to another folder.")
    keys = {image_id: image_id for image_id in store} | {image_id: own for own, image_id in store.own_ids.items()}
    with draft_folder(Path(folder)) as draft:
        for path, cells in files.items():
            tsv.write_rows(draft / path.name, ([key, *cells(store[image_id])] for image_id, key in keys.items()))
        (draft / "imageid2idx.json").write_text(json.dumps({key: row for row, key in enumerate(keys.values())}))
    return list(files)


def _objects(regions: Regions, with_features: bool = False) -> list[dict[str, Any]]:
    """One object a tag. Boxes belong to tags only where the two agree in number."""
    fields: dict[str, Any] = {"class": regions["labels"], "conf": regions["scores"].tolist()}
    if len(regions["boxes"]) == len(regions["labels"]):
        fields |= {"rect": regions["boxes"].tolist(), "bbox_id": range(len(regions["labels"]))}
    elif with_features:
        raise InputError("The predictions layout needs one tag for each region. Use the features layout.")
    if any(regions["attributes"]):
        fields |= {"attributes": regions["attributes"], "attr_scores": regions.get("attribute_scores", [])}
    if with_features:
        fields["feature"] = [tsv.encode_array(feature) for feature in regions["features"]]
    return [{name: values[index] for name, values in fields.items() if values} for index in range(len(fields["class"]))]


def _vectors(regions: Regions) -> dict[str, Any]:
    return {"num_boxes": len(regions["boxes"]), "features": tsv.encode_array(region_vectors(regions))}


def _size(regions: Regions, *names: str) -> dict[str, int]:
    return dict(zip(names, regions["image_size"], strict=True))


_LAYOUTS: dict[str, dict[str, Callable[[Regions], Any]]] = {
    "features": {
        "features.tsv": lambda regions: _vectors(regions).values(),
        "predictions.tsv": lambda regions: [
            json.dumps({**_size(regions, "image_h", "image_w"), "objects": _objects(regions)})
        ],
    },
    "predictions": {
        "predictions.tsv": lambda regions: [json.dumps({"objects": _objects(regions, True), "relations": None})],
        "hw.tsv": lambda regions: [json.dumps([_size(regions, "height", "width")])],
    },
    "captioning": {
        "feature.tsv": lambda regions: [json.dumps(_vectors(regions))],
        "label.tsv": lambda regions: [json.dumps(_objects(regions))],
    },
}


def import_tsv(
    path: FilePath,
    folder: FilePath,
    *,
    labels: FilePath | None = None,
    sizes: FilePath | None = None,
    fingerprint: str = "",
) -> RegionStore:
    """Read a file of any layout of `export_tsv` into a store. Images that it already holds must be the same.

    Args:
        path: the TSV of features or of the detector's predictions, or a folder with `features.tsv`.
        folder: a store, or a new or empty folder.
        labels: the TSV of tags for a file of region vectors. By default it is looked for beside that file.
        sizes: the `hw` TSV, which the detector's `predictions.tsv` needs. By default it is looked for beside it.
        fingerprint: that of the source that made the regions, if it is known.
    """
    path = Path(path) / "features.tsv" if Path(path).is_dir() else Path(path)
    twin = "predictions.tsv" if path.name == "features.tsv" else path.name.replace("feature", "label")
    label_cell = _lookup(labels or _only([path.with_name(twin)] if twin != path.name else []))
    size_cell = _lookup(sizes or _only(list(path.parent.glob("*hw.tsv"))))

    def rows() -> Iterator[tuple[str, Regions]]:
        for number, (key, *cells) in enumerate(tsv.read_rows(path), start=1):
            try:
                yield key, _parse(cells, label_cell(key), size_cell(key), fingerprint)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = error if isinstance(error, InputError) else f"it is damaged ({error!r})."
                raise InputError(f"{path}, row {number}: {cause}") from error

    width = next((regions["features"].shape[1] for _, regions in rows() if len(regions["boxes"])), None)
    if width is None:
        raise InputError(f"{path} has no regions. Check the file.")
    with store_files.writing(Path(folder), "import", fingerprint, width, {"imported_from": path.name}) as writer:
        store, seen = RegionStore(folder), set()
        for key, regions in rows():
            if len(regions["boxes"]) and regions["features"].shape[1] != width:
                raise InputError(f"{path}: the features of image {key} are not {width} wide, as the others are.")
            regions["features"] = regions["features"].reshape(-1, width)
            if key in seen or (key in store and not np.array_equal(store[key]["features"], regions["features"])):
                raise InputError(
                    f"{path}: {folder} already has regions for an image {key}. Give each image its own id."
                )
            if key not in store:
                writer.add(key, regions)
            seen.add(key)
    return RegionStore(folder)


def _only(candidates: list[Path]) -> Path | None:
    return candidates[0] if len(candidates) == 1 and candidates[0].is_file() else None


def _lookup(path: FilePath | None) -> Callable[[str], str | None]:
    """A way to fetch an image's cell from a TSV file, which may be absent."""
    offsets = {} if path is None else offsets_by_id(Path(path))

    def cell(key: str) -> str | None:
        if path is not None and key not in offsets:
            raise InputError(f"{path} has no row for the image {key}. Add it.")
        return None if path is None else tsv.read_row(path, offsets[key])[1]

    return cell


def _parse(cells: list[str], label_cell: str | None, size_cell: str | None, fingerprint: str) -> Regions:
    stored = feature_record(cells)
    has_vectors = "num_boxes" in stored
    described = json.loads(label_cell or "[]") if has_vectors else stored
    objects, size = objects_in(described), _parse_size(described, size_cell)
    extra: Any = {}
    if has_vectors:
        vectors = vectors_in(stored, width_if_empty=_BOX_VALUES)
        # The six values are kept as they came: other extractors order or round them in their own ways.
        features, extra["box_values"] = vectors[:, :-_BOX_VALUES], vectors[:, -_BOX_VALUES:]
        size = size or (1, 1)
        boxes = extra["box_values"][:, :4] * np.array(size[::-1] * 2, np.float32)
    elif any("feature" not in each for each in objects):
        raise InputError("its objects have no features. Import the file of features, with this one as its labels.")
    elif size is None:
        raise InputError("the image's size is unknown. Give the data set's hw TSV as `sizes`.")
    else:
        features = np.array([tsv.decode_array(each["feature"]) for each in objects], np.float32)
        boxes = np.array([each["rect"] for each in objects], np.float32).reshape(len(objects), 4)
    attributes = [_parse_attributes(each) for each in objects]
    if all(None not in scores.values() for scores in attributes):
        extra["attribute_scores"] = [list(scores.values()) for scores in attributes]
    regions = Regions(
        features=features,
        boxes=boxes,
        labels=[str(each["class"]) for each in objects],
        scores=np.array([each.get("conf", 1) for each in objects], np.float32),
        attributes=[list(scores) for scores in attributes],
        image_size=size,
        source=fingerprint,
    )
    return regions | extra


def _parse_attributes(described: dict[str, Any]) -> dict[str, float | None]:
    """Names and their scores. The original fills its 16 slots with arbitrary names of score 0."""
    pairs = zip_longest(described.get("attributes") or [], described.get("attr_scores") or [])
    return {name: score for name, score in pairs if name and score != 0}


def _parse_size(described: Any, cell: str | None) -> tuple[int, int] | None:
    if "image_h" in described:
        return int(described["image_h"]), int(described["image_w"])
    if cell is None:
        return None
    if cell.lstrip()[:1] not in "[{":
        height, width = map(int, cell.split())
        return height, width
    size = json.loads(cell)
    size = size[0] if isinstance(size, list) else size
    return int(size["height"]), int(size["width"])

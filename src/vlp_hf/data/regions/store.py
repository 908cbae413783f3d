"""Regions extracted once and kept on disk, with a record of the source that made them."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset, DatasetDict, concatenate_datasets
from tqdm.auto import tqdm

from vlp_hf.data.image_ids import own_id
from vlp_hf.data.regions import store_files
from vlp_hf.data.schema import column_values, undecoded
from vlp_hf.errors import InputError
from vlp_hf.processing.images import ImageSource, image_files, read_image
from vlp_hf.processing.regions import Regions, RegionSource

type Images = str | PathLike[str] | Dataset | DatasetDict | Mapping[str, ImageSource]


class RegionStore:
    """`store[image_id]` gives an image's `Regions`, and `store.dataset` is the memory-mapped table of all of them.

    `fingerprint` and `settings` are those of the source. A store is picklable, so loader workers can share it.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        description = store_files.read_description(self.folder)
        self.fingerprint: str = description["fingerprint"]
        self.settings: dict[str, Any] = description["settings"]
        self.feature_size: int = description["feature_size"]
        parts = [self._read_part(path) for path in sorted(self.folder.glob("part-*.arrow"))]
        features = store_files.columns(self.feature_size)
        table = concatenate_datasets(parts) if parts else Dataset.from_dict({name: [] for name in features}, features)
        self._table = table.data
        self._rows = {image_id: row for row, image_id in enumerate(column_values(table, "image_id"))}
        # Writers that overlap may each store an image.
        self.dataset: Dataset = table if len(self._rows) == len(table) else table.select(self._rows.values())

    @staticmethod
    def _read_part(path: Path) -> Dataset:
        try:
            return Dataset.from_file(str(path))
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{path} is damaged. Delete it and extract again.") from error

    def __getitem__(self, image_id: str) -> Regions:
        """The regions of an image, by its `image_id` or, if no other image shares it, by the set's own id."""
        row = self._row(image_id)
        regions = Regions(
            features=_matrix(row["features"]),
            boxes=_matrix(row["boxes"]),
            labels=row["labels"].as_py(),
            scores=np.array(row["scores"].as_py(), np.float32),
            attributes=row["attributes"].as_py(),
            image_size=tuple(row["image_size"].as_py()),
            source=self.fingerprint,
        )
        if row["attribute_scores"].is_valid:
            regions["attribute_scores"] = row["attribute_scores"].as_py()
        if row["box_values"].is_valid:
            regions["box_values"] = _matrix(row["box_values"])
        return regions

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._rows or str(image_id) in self.own_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.folder,)

    @cached_property
    def own_ids(self) -> dict[str, str]:
        """Each set's own id for an image to its `image_id`, where only one image has it."""
        counts = Counter(map(own_id, self))
        return {own_id(image_id): image_id for image_id in self if counts[own_id(image_id)] == 1}

    @property
    def unreadable(self) -> dict[str, str]:
        """The images that could not be read, each with the reason."""
        lists = (json.loads(path.read_bytes()) for path in sorted(self.folder.glob("unreadable-*.json")))
        return {image_id: why for failures in lists for image_id, why in failures.items() if image_id not in self._rows}

    def _row(self, image_id: str) -> dict[str, Any]:
        if image_id not in self:
            why = self.unreadable.get(image_id, "Extract them, or finish the extraction.")
            raise InputError(f"{self.folder} has no regions for the image {image_id}. {why}")
        row = self._table.fast_slice(self._rows[image_id if image_id in self._rows else self.own_ids[str(image_id)]], 1)
        return {name: row[name][0] for name in row.column_names}


def _matrix(cell: pa.ListScalar) -> np.ndarray:
    return cell.values.flatten().to_numpy().reshape(-1, cell.type.value_type.list_size).copy()


def extract_regions(
    source: RegionSource,
    images: Images,
    folder: str | PathLike[str],
    *,
    shard: int = 0,
    num_shards: int = 1,
    progress: bool = True,
    bit_depth: int | None = None,
) -> RegionStore:
    """Add to the store in `folder` the regions of those `images` that it lacks, and return it.

    An image that cannot be read is left out with a warning, listed in `store.unreadable`, and tried again next time.

    Args:
        source: what finds the regions. A store holds those of one source only.
        images: an image file, a folder of them (the ids are their relative paths), a data set with
            `image_id` or `image_ids`, or a mapping from id to image.
        folder: a store, or a new or empty folder.
        shard: which share of the images to take, counted from 0. Shards may run at once.
        num_shards: how many shares there are. Each takes every `num_shards`-th image.
        progress: whether to show a progress bar.
        bit_depth: the bits that images of wide integers use.
    """
    if not 0 <= shard < num_shards:
        raise InputError(f"There is no shard {shard} of {num_shards}. Shards count from 0.")
    folder, name = Path(folder), f"{shard}-of-{num_shards}"
    share = list(_index(images).items())[shard::num_shards]
    failures: dict[str, str] = {}
    with store_files.writing(folder, name, source.fingerprint, source.feature_size, source.settings) as writer:
        table = RegionStore(folder).dataset
        digests = dict(zip(column_values(table, "image_id"), column_values(table, "file_digest"), strict=True))
        for image_id, image in share:
            if digests.get(image_id) and _file_digest(image) not in ("", digests[image_id]):
                raise InputError(f"{image} is not the {image_id} whose regions are in {folder}. Use another folder.")
        missing = [(image_id, image) for image_id, image in share if image_id not in digests]
        counts = {"initial": len(share) - len(missing), "total": len(share), "disable": not (progress and missing)}
        for image_id, image in tqdm(missing, "Extracting regions", unit="image", **counts):
            try:
                picture = read_image(image() if callable(image) else image, bit_depth=bit_depth)
            except InputError as error:
                failures[image_id] = str(error)
                continue
            writer.add(image_id, source([picture])[0], _file_digest(image))
        if failures:
            store_files.write_json(folder / f"unreadable-{name}.json", failures)
            warnings.warn(f"Left out {len(failures)} unreadable images. {next(iter(failures.values()))}", stacklevel=2)
    return RegionStore(folder)


def _file_digest(image: object) -> str:
    """Tells apart files of one name. A data set's ids already do."""
    try:
        return xxhash.xxh3_64_hexdigest(Path(image).read_bytes()) if isinstance(image, str | PathLike) else ""
    except OSError:
        return ""


def _index(images: Images) -> Mapping[str, ImageSource | Callable[[], ImageSource]]:
    """Each distinct image by its id, or the call that fetches it."""
    if isinstance(images, Dataset | DatasetDict):
        tables = images.values() if isinstance(images, DatasetDict) else [images]
        return {image_id: fetch for table in tables for image_id, fetch in _index_table(table)}
    if isinstance(images, Mapping):
        return {str(image_id): image for image_id, image in images.items()}
    path = Path(images)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, or for a data set name its task.")
    return {file.relative_to(path if path.is_dir() else path.parent).as_posix(): file for file in image_files(path)}


def _index_table(table: Dataset) -> Iterator[tuple[str, Callable[[], ImageSource]]]:
    paired = "image_ids" in table.column_names
    column, id_column = ("images", "image_ids") if paired else ("image", "image_id")
    if not {column, id_column} <= set(table.column_names):
        raise InputError(f"The data set needs the columns {column} and {id_column}. Read it with `load_dataset`.")
    pictures = undecoded(table.with_format(None).select_columns(column))

    def fetch(row: int, slot: int) -> ImageSource:
        return pictures[row][column][slot] if paired else pictures[row][column]

    for row, ids in enumerate(column_values(table, id_column)):
        yield from (
            (str(image_id), partial(fetch, row, slot)) for slot, image_id in enumerate(ids if paired else [ids])
        )

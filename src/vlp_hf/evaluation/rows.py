"""A data set as a model reads it: images undecoded, or replaced by regions that were extracted once."""

import io
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import xxhash
from datasets import Dataset
from huggingface_hub import cached_assets_path
from PIL import Image
from transformers import PreTrainedConfig, ProcessorMixin

from vlp_hf.data import hold_out, load_dataset, undecoded
from vlp_hf.data.image_ids import own_id
from vlp_hf.data.regions.store import RegionStore, extract_regions
from vlp_hf.data.schema import TEXT_COLUMNS, column_values
from vlp_hf.data.splits import MissingSplit, standard_name
from vlp_hf.errors import InputError
from vlp_hf.processing.images import UnreadableImage, read_image
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.tokenizers import TruncationWarning
from vlp_hf.utils import ranks


@dataclass
class Rows(Sequence[dict[str, Any]]):
    dataset: Dataset
    regions: RegionStore | None = None
    image_rows: Sequence[int] | None = None  # for each row, the one whose image it shows in place of its own

    def __post_init__(self) -> None:
        self.dataset = undecoded(self.dataset)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        row = self.dataset[index]
        if self.image_rows is not None:
            other = self.dataset[self.image_rows[index]]
            row |= {name: other[name] for name in ("image", "image_id")}
        if self.regions is None:
            return row
        if "images" in row:
            return row | {"images": list(map(self._regions_of, row["image_ids"], row["images"]))}
        return row | {"image": self._regions_of(row["image_id"], row["image"])}

    def _regions_of(self, image_id: str, image: Any) -> Any:
        """An image that extraction could not read stays as it is, for the collator to report."""
        return self.regions[image_id] if self.regions is not None and image_id in self.regions else image

    def column(self, name: str) -> list[Any]:
        return list(column_values(self.dataset, name))

    def image_ids(self) -> list[Any]:
        """What identifies each row's image, or its images together."""
        many = "image_ids" in self.dataset.column_names
        return list(map(tuple, self.column("image_ids"))) if many else self.column("image_id")

    def every_image_id(self) -> Iterator[str]:
        """The id of each image of each row. It changes whenever the image's file does."""
        for ids in self.image_ids():
            yield from ids if isinstance(ids, tuple) else [ids]

    def digest(self) -> str:
        """Tells whether the rows have changed. Images count by their names, so that a damaged file may be mended."""
        hasher = xxhash.xxh3_128()
        for image_id in self.every_image_id():
            hasher.update(repr(own_id(image_id)).encode())
        for name in sorted(set(self.dataset.column_names) - {"image", "images", "image_id", "image_ids"}):
            for value in column_values(self.dataset, name):
                hasher.update(repr(value).encode())
        return hasher.hexdigest()

    def select(self, indices: Sequence[int]) -> "Rows":
        return replace(self, dataset=self.dataset.select(indices))

    def with_wrong_images(self) -> "Rows":
        """Each image gives way to another, drawn with a fixed seed. Neighbours in a data set often show one scene."""
        ids = self.image_ids()
        row_of_image = {image_id: row for row, image_id in enumerate(ids)}
        if len(row_of_image) < 2:
            raise InputError("Scoring with wrong images needs at least two images.")
        order = random.Random(0).sample(list(row_of_image), len(row_of_image))
        swapped = dict(zip(order, order[1:] + order[:1], strict=True))
        return replace(self, image_rows=[row_of_image[swapped[image_id]] for image_id in ids])

    def of_first_images(self, count: int | None) -> "Rows":
        """The rows of the first `count` images."""
        if count is None:
            return self
        return self.select([row for row, image in enumerate(self.distinct_images()[1]) if image < count])

    def readable(self) -> "Rows":
        """The rows whose image can be read."""
        rows = {image_id: row for row, image_id in enumerate(self.image_ids())}
        good = {image_id for image_id, row in rows.items() if _is_readable(self.first_image(row))}
        return self.select([row for row, image_id in enumerate(self.image_ids()) if image_id in good])

    def distinct_images(self) -> tuple[Sequence[Any], list[int]]:
        """Each image once, read when asked for, and each row's place among them."""
        ids = self.image_ids()
        row_of_image = {image_id: row for row, image_id in enumerate(ids)}
        places = {image_id: place for place, image_id in enumerate(row_of_image)}
        return _Images(self.select(list(row_of_image.values()))), [places[image_id] for image_id in ids]

    def first_image(self, index: int) -> dict[str, Any]:
        """A row's image as the data set holds it."""
        row = self.dataset[index]
        return row["images"][0] if "images" in row else row["image"]

    def aspect_ratio(self, index: int) -> float:
        """The width over the height of a row's first image, from its file's header; 1 where there is none."""
        image = self.first_image(index)
        try:
            with Image.open(io.BytesIO(image["bytes"]) if image["bytes"] else image["path"]) as header:
                return header.width / header.height
        except Exception:  # the collator reports what is wrong with it
            return 1.0


def _is_readable(image: dict[str, Any]) -> bool:
    try:
        return "features" in image or read_image(image) is not None
    except UnreadableImage:
        return False


@dataclass
class _Images(Sequence[Any]):
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]["image"]


def load_evaluation_set(source: Any, task: str, split: str | None, options: dict[str, Any]) -> Dataset:
    """As `load_scored_split`, with one process filling the cache for all."""
    with ranks.main_first():
        return load_scored_split(source, task, split, options)


def load_scored_split(source: Any, task: str, split: str | None, options: dict[str, Any]) -> Dataset:
    """By default the validation split, or the only one. If a source lacks it, it is the rows that a run holds out."""
    try:
        return load_dataset(source, task, split or "validation", **options)
    except MissingSplit as error:
        if split is None and len(error.names) == 1:
            return load_dataset(source, task, error.names[0], **options)
        if split is None:
            raise InputError(f"{source} has the splits {', '.join(error.names)}. Choose one with --split.") from error
        if standard_name(split) == "validation" and "train" in error.names:
            _, held_out = hold_out(load_dataset(source, task, "train", **options))
            if held_out is not None:
                return held_out
        raise


def with_regions(
    rows: Rows, processor: ProcessorMixin, cache_dir: str | None, device: torch.device, may_skip: bool = False
) -> Rows:
    """For a processor with a region source, run it once over each image, sharing the work among processes.

    Later runs find the regions in the store. An unreadable image is an error, unless training `may_skip` it.
    """
    source = processor.region_source if isinstance(processor, FusionProcessor) else None
    if source is None or "features" in rows.first_image(0):
        return rows
    processor.check_source(source.fingerprint)
    bit_depth = processor.image_processor.bit_depth
    name = source.fingerprint if bit_depth is None else f"{source.fingerprint}-{bit_depth}-bits"
    folder = Path(cache_dir or cached_assets_path("vlp_hf"), "regions", name)
    extract_regions(
        source.to(device), rows.dataset, folder, shard=ranks.rank(), num_shards=ranks.count(), bit_depth=bit_depth
    )
    release_device(processor)
    ranks.wait()
    store = RegionStore(folder)
    ids = rows.every_image_id()
    if not may_skip and (lost := next((image_id for image_id in ids if image_id not in store), None)):
        raise InputError(store.unreadable.get(lost, f"{folder} lacks {lost}. All nodes must share data.cache_dir."))
    return replace(rows, regions=store)


@contextmanager
def counting_truncation(rows: Any, processor: ProcessorMixin, config: PreTrainedConfig) -> Iterator[dict[str, int]]:
    """Says once how many rows lose the end of their text, in place of a warning for each batch, and yields that."""
    count = 0
    if isinstance(rows, Rows) and isinstance(processor, FusionProcessor):
        column = next(name for name in TEXT_COLUMNS if name in rows.dataset.column_names)
        max_length = processor.max_length_for(config)
        count = processor.count_truncated(column_values(rows.dataset, column), max_length)
    if not count:
        yield {}
        return
    warnings.warn(f"{count:,} of {len(rows):,} rows have a text over {max_length} tokens, which is cut.", stacklevel=1)
    with warnings.catch_warnings(category=TruncationWarning, action="ignore"):
        yield {"truncated_rows": count}


def release_device(processor: FusionProcessor) -> None:
    """Move a region source to the CPU. It goes with the collator to the loader's workers, which cannot use CUDA."""
    if source := processor.region_source:
        source.to("cpu")

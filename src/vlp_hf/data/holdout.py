"""Keeping scored rows apart from trained ones. An image is known by its content, so copies and moves do not matter."""

import os
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash
from datasets import Dataset

from vlp_hf.data.image_ids import own_id
from vlp_hf.data.schema import TEXT_COLUMNS, column_values, undecoded
from vlp_hf.processing.spelling import answer_key

MIN_IMAGES = 50  # a smaller set cannot spare any
_SHARE = 0.1
_MAX_HELD_IMAGES = 500
_BYTES_READ = 2**16  # with the file's size, enough to tell two photos apart


def hold_out(dataset: Dataset) -> tuple[Dataset, Dataset | None]:
    """Training rows, and validation rows: those of a tenth of the images, at most 500, and none below 50 images.

    The same images give the same split, in whatever order their rows come.
    """
    digests = image_digests(dataset)
    images = np.unique(digests)
    if len(images) < MIN_IMAGES:
        return dataset, None
    count = min(int(_SHARE * len(images)), _MAX_HELD_IMAGES)
    is_held = digests < images[count]
    return dataset.select(np.flatnonzero(~is_held)), dataset.select(np.flatnonzero(is_held))


def image_digests(dataset: Dataset) -> np.ndarray:
    """A number for each row's image, or for its images together."""
    many = "images" in dataset.column_names
    references = column_values(undecoded(dataset), "images" if many else "image")
    ids = column_values(dataset, "image_ids" if many else "image_id")
    file_digest = lru_cache(maxsize=2**18)(_file_digest)

    def digest(reference: dict[str, Any], image_id: str) -> bytes:
        is_regions = "offset" in reference
        return own_id(image_id).encode() if is_regions else file_digest(reference["path"])

    def row_digest(row_references: Any, row_ids: Any) -> int:
        parts = sorted(map(digest, row_references, row_ids)) if many else [digest(row_references, row_ids)]
        return xxhash.xxh3_64_intdigest(b"".join(parts))

    return np.fromiter(map(row_digest, references, ids), np.uint64, len(dataset))


def row_digests(dataset: Dataset) -> np.ndarray:
    """A number for each row's image and text together, from which neither can be read back."""
    images = image_digests(dataset)
    column = next((name for name in TEXT_COLUMNS if name in dataset.column_names), None)
    if column is None:
        return images
    texts = (answer_key(text).encode() for text in column_values(dataset, column))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts, map(int, images)), np.uint64, len(dataset))


def _file_digest(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return xxhash.xxh3_64_digest(file.read(_BYTES_READ), seed=os.fstat(file.fileno()).st_size)
    except OSError:  # training reports a missing image
        return os.fsencode(path)

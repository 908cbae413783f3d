"""The many forms in which a pipeline is called, as a stream of items."""

import http.client
import urllib.request
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from vlp_hf.errors import InputError

Item = Mapping[str, Any]

MAX_DOWNLOAD_BYTES = 100_000_000
_TIMEOUT_SECONDS = 30
_GROUP = "images"  # the field whose one value is itself a list
_ENDED = object()


def items_of(given: dict[str, Any], image_field: str) -> tuple[Iterable[Item], bool]:
    """The items of a call, and whether it asks about many. They are a list if all that was `given` is in lists."""
    columns = {name: value for name, value in given.items() if _is_many(name, value)}
    rows = _zipped(columns) if columns else [{}]

    def item(row: dict[str, Any]) -> Item:
        fields = given | row
        first = fields.get(image_field)
        return (
            fields | {image_field: None} | dict(first)
            if isinstance(first, Mapping) and (image_field in first or "text" in first)
            else fields
        )

    in_memory = all(isinstance(column, list | tuple) or hasattr(column, "ndim") for column in columns.values())
    return [item(row) for row in rows] if in_memory else map(item, rows), bool(columns)


def _is_many(name: str, value: object) -> bool:
    if hasattr(value, "ndim"):  # a column, or a stack of images
        return value.ndim == 1 or value.ndim > (4 if name == _GROUP else 3)
    if name == _GROUP and isinstance(value, list | tuple):
        return all(isinstance(each, list | tuple) or (isinstance(each, Mapping) and name in each) for each in value)
    return isinstance(value, Iterable | torch.utils.data.Dataset) and not isinstance(value, str | bytes | Mapping)


def _zipped(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    iterators = {name: iter(column) for name, column in columns.items()}
    while True:
        row = {name: next(iterator, _ENDED) for name, iterator in iterators.items()}
        if not (ended := [name for name, value in row.items() if value is _ENDED]):
            yield row
        elif len(ended) == len(row):
            return
        else:
            raise InputError(f"Got {' and '.join(row)} of unequal lengths. Pass one {ended[0]}, or as many of each.")


def fetched(images: Sequence[Any]) -> list[Any]:
    """`images`, which may hold lists, with each URL downloaded once."""
    files: dict[str, Any] = {}

    def fetch(image: Any) -> Any:
        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) > 3:
            return [fetch(each) for each in image]
        if not is_url(image):
            return image
        if image not in files:
            files[image] = {"bytes": _download(image), "path": image}  # an error in reading then names the URL
        return files[image]

    return [fetch(image) for image in images]


def is_url(image: Any) -> bool:
    return isinstance(image, str) and image.lower().startswith(("http://", "https://"))


def _download(url: str) -> bytes:
    try:
        request = urllib.request.Request(url, headers={"User-Agent": "vlp_hf"})
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(MAX_DOWNLOAD_BYTES + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download the image {url}: {error}. Check the address, or pass a file.") from error
    if not 0 < len(content) <= MAX_DOWNLOAD_BYTES:
        raise InputError(f"The image {url} is empty or over {MAX_DOWNLOAD_BYTES:,} bytes. Pass a file instead.")
    return content

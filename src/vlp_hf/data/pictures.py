"""How a row refers to its image, and the id that goes with it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from vlp_hf.data.cache import saved_file, stamp

_DIGEST_LENGTH = 12


class Picture(NamedTuple):
    """An image's id, and what the table stores to find it again."""

    id: str
    reference: dict[str, Any]
    found: bool = True


def image_id(name: object, digest: str) -> str:
    """`name@digest`. Sets reuse names such as `1.jpg`, so a digest of the file tells their pictures apart."""
    return f"{name}@{digest[:_DIGEST_LENGTH]}"


def own_id(image_id: str) -> str:
    """What the set itself calls an image, as official files want it: `own_id("139@5be3a1c07d42") == "139"`."""
    return image_id.rsplit("@", 1)[0]


def picture_at(path: str | Path, name: object = None) -> Picture:
    """The picture in a file, given by its absolute path. `name` is the set's id for it, by default the file's name."""
    path = str(path)
    found = os.path.isfile(path)  # noqa: PTH113
    name = os.path.basename(path) if name is None else name  # noqa: PTH119
    return Picture(image_id(name, stamp(path)) if found else str(name), {"bytes": None, "path": path}, found)


def picture_of(content: bytes, name: object) -> Picture:
    """The picture in an encoded image, which is saved once however many rows show it."""
    path = saved_file(content)
    return Picture(image_id(name, path.name), {"bytes": None, "path": str(path)})

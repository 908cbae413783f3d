"""How a row refers to its image, and the id that goes with it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vlp_hf.data.cache import saved_file, stamp, unpacked

_DIGEST_LENGTH = 12


class Picture(NamedTuple):
    """An image's id, and what the table stores to find it again."""

    id: str
    reference: dict[str, Any]
    found: bool = True
    is_embedded: bool = False

    @classmethod
    def absent(cls, path: str | Path) -> "Picture":
        return cls(str(path), {"bytes": None, "path": str(path)}, found=False)


def image_id(name: object, digest: str) -> str:
    """`name@digest`. Sets reuse names such as `1.jpg`, so a digest of the file tells their pictures apart."""
    return f"{name}@{digest[:_DIGEST_LENGTH]}"


def own_id(image_id: str) -> str:
    """What the set itself calls an image, as official files want it: `own_id("139@5be3a1c07d42") == "139"`."""
    return re.sub(rf"@[0-9a-f]{{{_DIGEST_LENGTH}}}$", "", image_id)


def picture_at(path: str | Path, name: object = None) -> Picture:
    """The picture in a file, given by its absolute path. `name` is the set's id for it, by default the file's name."""
    path = str(path)
    if not os.path.isfile(path):  # noqa: PTH113
        return Picture.absent(path)
    name = os.path.basename(path) if name is None else name  # noqa: PTH119
    return Picture(image_id(name, stamp(path)), {"bytes": None, "path": path})


def picture_of(content: bytes, name: object) -> Picture:
    """The picture in an encoded image, which is saved once however many rows show it."""
    path = saved_file(content)
    return Picture(image_id(name, path.name), {"bytes": None, "path": str(path)}, is_embedded=True)


def unpacked_images(source: Path, images: Iterable[bytes]) -> Path:
    """A folder with the images that `source` embeds, as files named 0, 1, 2... They are read only the first time."""
    return unpacked(source, lambda folder: [(folder / str(n)).write_bytes(image) for n, image in enumerate(images)])

"""Any form of image to the upright 8-bit RGB picture that a person would see."""

import io
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from vlp_hf.errors import InputError
from vlp_hf.processing.bit_depth import require_high_bytes_suffice, to_8_bits

ImageSource = str | PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor | Mapping[str, Any]

SizeRule = Callable[[int, int], tuple[int, int]]  # a height and width to those that are wanted

MAX_PIXELS = 150_000_000
_FULL_SIZES = "vlp_hf.full_sizes"  # in the `info` of a picture decoded at reduced scale, by its size either way up
_LARGE_PIXELS = 2_000_000  # the photos of data sets are smaller
_CHANNEL_COUNTS = (1, 3, 4)
_UNSUPPORTED_SUFFIXES = (".jxl",)  # reported as unreadable, rather than passed over

register_heif_opener()  # HEIC, the iPhone's format


class UnreadableImage(InputError):
    """An image that is missing, damaged or too large. `source` is the object that was given for it."""

    source: Any = None


def read_image(source: ImageSource, output_size: SizeRule | None = None, bit_depth: int | None = None) -> Image.Image:
    """Read a path, file bytes, PIL image, array, tensor or undecoded `datasets` image as RGB.

    EXIF rotation is applied, transparency is blended onto white, and floats mean 0..1. An animation gives its
    first frame.

    Args:
        output_size: the size that the image will be resized to. A very large JPEG file is then decoded at a half,
            quarter or eighth of its size, as long as that is twice what is needed.
        bit_depth: the bits that an image of integers wider than 8 bits uses, such as 12. By default it is 8 if its
            levels stay within 0..255, and 16 if they need more than 14 bits. Anything between is refused.
    """
    if isinstance(source, np.ndarray | torch.Tensor):
        source = _from_array(source, bit_depth)
    if not isinstance(source, str | PathLike | bytes | Image.Image | Mapping):
        raise InputError(f"An image must be a path, bytes, a PIL image or an array, not {type(source).__name__}.")
    try:
        if isinstance(source, Image.Image):
            _require_size(source)
            return _to_rgb(source, bit_depth, in_place=False)
        file = (source.get("bytes") or source["path"]) if isinstance(source, Mapping) else source
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            _require_size(image)
            is_jpeg = image.format in ("JPEG", "MPO")
            if output_size is not None and is_jpeg and image.width * image.height > _LARGE_PIXELS:
                _reduce(image, output_size)
            return _to_rgb(image, bit_depth, in_place=True)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        cause = "it is not in a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        cause = getattr(error, "strerror", None) or cause
        unreadable = UnreadableImage(f"Cannot read the image {_name(source)}: {cause}")
        unreadable.source = source
        raise unreadable from error


def _name(source: ImageSource) -> str:
    if isinstance(source, str | PathLike):
        return str(source)
    path = source.get("path") if isinstance(source, Mapping) else getattr(source, "filename", None)
    return str(path or "given in memory")


def _require_size(image: Image.Image) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise InputError(f"{image.width}x{image.height} is outside the limit of 1 to {MAX_PIXELS:,} pixels.")


def _reduce(image: Image.Image, output_size: SizeRule) -> None:
    full_size, (height, width) = image.size, output_size(image.height, image.width)
    image.draft(None, (2 * width, 2 * height))
    if image.size != full_size:
        image.info[_FULL_SIZES] = {image.size[::-1]: full_size[::-1], image.size: full_size}


def size_before_reduction(image: Image.Image) -> tuple[int, int] | None:
    """The full width and height of a picture that `read_image` reduced. None for any other, or once it is cropped."""
    return image.info.get(_FULL_SIZES, {}).get(image.size)


def _to_rgb(image: Image.Image, bit_depth: int | None, in_place: bool) -> Image.Image:
    is_16_bit_file = any(re.search(r";16[BLN]", str(tile.args)) for tile in getattr(image, "tile", ()))
    image = ImageOps.exif_transpose(image, in_place=in_place) or image
    if _is_wide(image):
        image = _from_array(np.asarray(image), bit_depth)
    elif is_16_bit_file:
        require_high_bytes_suffice(int(np.asarray(image.convert("RGB")).max()), bit_depth)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_wide(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _from_array(array: np.ndarray | torch.Tensor, bit_depth: int | None) -> Image.Image:
    # Where a shape reads both ways, as (3, 5, 3) does, each library's own convention decides.
    channel_axes = (-1, 0)
    if isinstance(array, torch.Tensor):
        array, channel_axes = (array.float() if array.is_floating_point() else array).numpy(force=True), (0, -1)
    if array.ndim == 2:
        array, channel_axes = array[..., None], (-1, 0)
    axes = [axis for axis in channel_axes if array.ndim == 3 and array.shape[axis] in _CHANNEL_COUNTS]
    if not axes or not array.size:
        raise InputError(f"An image array needs a height, a width and 1, 3 or 4 channels; got shape {array.shape}.")
    array = to_8_bits(np.moveaxis(array, axes[0], -1), bit_depth)
    return Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def image_key(source: ImageSource) -> Hashable:
    """A value that is equal for two mentions of one image. A file is not opened."""
    if isinstance(source, str | PathLike):
        return os.fspath(source)
    if isinstance(source, Mapping):
        return image_key(source.get("bytes") or source["path"])
    if isinstance(source, bytes):
        return xxhash.xxh3_128_digest(source)
    # Deep images count by their own levels, as only a processor knows how to scale them.
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if isinstance(source, np.ndarray):
        return source.shape, str(source.dtype), xxhash.xxh3_128_digest(source.tobytes())
    if isinstance(source, Image.Image) and _is_wide(source):
        return image_key(np.asarray(ImageOps.exif_transpose(source)))
    image = read_image(source)
    return image.size, xxhash.xxh3_128_digest(image.tobytes())


def image_files(path: Path) -> list[Path]:
    """The file itself, or the images in and below a folder, in name order."""
    if not path.is_dir():
        return [path]
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    suffixes.update(_UNSUPPORTED_SUFFIXES)
    if files := sorted(path / name for name in walk(path) if Path(name).suffix.lower() in suffixes):
        return files
    raise InputError(f"{path} holds no images.")


def walk(folder: Path) -> Iterator[str]:
    """The relative paths of the files under a folder, in order, without hidden ones. Links are followed."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}  # a link back to one of these would never end
        folders[:] = sorted(name for name in folders if name[0] != "." and (here / name).resolve() not in above)
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        yield from (prefix + name for name in sorted(files) if name[0] != ".")

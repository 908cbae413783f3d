"""Levels of any type as 8-bit ones, with no guess at how many of a wide integer's bits are in use."""

import numpy as np

from vlp_hf.errors import InputError

_MAX_14_BITS = 2**14 - 1  # read as 16 bits, a picture below this level is nearly black


def to_8_bits(levels: np.ndarray, bit_depth: int | None) -> np.ndarray:
    """Floats mean 0..1. Integers wider than 8 bits use `bit_depth` of them."""
    if levels.dtype == np.uint8:
        return levels
    darkest, brightest = levels.min(), levels.max()
    white = 1 if levels.dtype.kind in "fb" else _white_level(int(brightest), bit_depth)
    if not (darkest >= 0 and brightest <= white):
        raise InputError(f"A {levels.dtype} image must hold 0..{white}; got {darkest}..{brightest}.")
    return np.rint(levels.astype(np.float32) * (255 / white)).astype(np.uint8)


def require_high_bytes_suffice(brightest: int, bit_depth: int | None) -> None:
    """Of a 16-bit colour file, Pillow keeps only each level's high byte. Refuse one that this turns black."""
    if bit_depth != 16 and brightest * 256 <= _MAX_14_BITS:
        raise InputError(
            "It is a 16-bit colour file that uses 14 bits at most. If it is that dark, set the image processor's "
            "bit_depth to 16. Otherwise pass its levels as an array, and set bit_depth to what they use."
        )


def _white_level(brightest: int, bit_depth: int | None) -> int:
    if bit_depth is not None:
        if not isinstance(bit_depth, int) or not 8 <= bit_depth <= 32:
            raise InputError(f"bit_depth must be a whole number from 8 to 32, not {bit_depth!r}.")
        return 2**bit_depth - 1
    if brightest <= 255:
        return 255
    if brightest <= _MAX_14_BITS:
        raise InputError(
            f"The image's levels reach {brightest}, so it may be a dark 16-bit one or use fewer bits. "
            "Set the image processor's bit_depth, such as 12 or 16."
        )
    return 2**16 - 1

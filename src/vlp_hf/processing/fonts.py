"""A font that has a text's letters. Pillow's own has no accents, and only Latin letters."""

from functools import cache, lru_cache
from itertools import chain

from PIL import ImageFont


def font_for(text: str, size: float) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which comes with matplotlib, or else the first font of this system that lacks no letter."""
    return ImageFont.truetype(_font_file(frozenset(map(ord, "".join(text.split())))), size)


@lru_cache(maxsize=256)
def _font_file(letters: frozenset[int]) -> str:
    from matplotlib import font_manager  # slow to import, and needed only for drawing

    default = font_manager.findfont("DejaVu Sans")
    installed = (font.fname for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name)
    return next((file for file in chain([default], installed) if letters <= _letters_in(file)), default)


@cache
def _letters_in(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(file).get_charmap())

"""Regions drawn onto their image."""

import zlib
from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageColor, ImageDraw

from vlp_hf.processing.fonts import font_for
from vlp_hf.processing.images import ImageSource, read_image

_SMALLEST_CANVAS = 480  # a smaller image is enlarged, or its captions would cover it


def draw_regions(
    image: ImageSource, regions: Mapping[str, Any], *, min_score: float = 0.0, max_attributes: int = 2
) -> Image.Image:
    """A copy of `image` with each region's box, attributes, tag and score. A tag always gets the same colour.

    ```python
    draw_regions("photo.jpg", pipe("photo.jpg"), min_score=0.5).save("regions.png")
    ```
    """
    picture = read_image(image)
    zoom = max(1, _SMALLEST_CANVAS // max(picture.size))
    picture = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
    canvas, size = ImageDraw.Draw(picture), max(12, max(picture.size) // 50)
    captions = []
    for index, box in enumerate(regions["boxes"]):
        label, score, attributes = (_item(regions, name, index) for name in ("labels", "scores", "attributes"))
        if score is not None and score < min_score:
            continue
        colour = ImageColor.getrgb(f"hsl({zlib.crc32((label or '').encode()) % 360}, 90%, 65%)")
        (left, right), (top, bottom) = (sorted(float(edge) * zoom for edge in box[axis::2]) for axis in (0, 1))
        canvas.rectangle((left, top, right, bottom), outline=colour, width=size // 6)
        if label:
            words = [*(attributes or [])[:max_attributes], label, *([] if score is None else [f"{score:.2f}"])]
            captions.append((" ".join(words), left, top, colour))
    for text, left, top, colour in reversed(captions):  # the first region ends on top
        font = font_for(text, size)
        corner = (max(0, min(left, picture.width - font.getlength(text))), max(0, top - size * 1.2))
        canvas.rectangle((*corner, corner[0] + font.getlength(text), corner[1] + size * 1.2), fill=colour)
        canvas.text(corner, text, fill="black", font=font)
    return picture


def _item(regions: Mapping[str, Any], name: str, index: int) -> Any:
    values = regions.get(name, ())
    return values[index] if index < len(values) else None

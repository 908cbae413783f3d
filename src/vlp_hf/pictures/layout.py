"""What the pictures share."""

from PIL import Image, ImageDraw, ImageOps

from vlp_hf.pipelines.inputs import fetched
from vlp_hf.processing.fonts import font_for
from vlp_hf.processing.images import ImageSource, read_image

LINE_HEIGHT = 28
MARGIN = 8


def fitted(image: ImageSource, side: int) -> Image.Image:
    """Anything that a pipeline takes as an image, with its longer side brought to `side`."""
    picture = read_image(*fetched([image]))
    return picture.resize([max(1, round(length * side / max(picture.size))) for length in picture.size])


def titled(picture: Image.Image, title: str) -> Image.Image:
    """`picture` below one line of text, if there is any."""
    if not title:
        return picture
    page = ImageOps.expand(picture, (0, LINE_HEIGHT, 0, 0), "white")
    write(page, title, 0, 0, page.width)
    return page


def write(page: Image.Image, text: str, left: int, top: int, width: int) -> None:
    """Write one line, cut to `width`."""
    text = " ".join(text.split())[:width]
    font = font_for(text, 15)
    while font.getlength(text) > width - 2 * MARGIN and len(text) > 3:
        text = text[:-4] + "..."
    ImageDraw.Draw(page).text((left + MARGIN, top + LINE_HEIGHT // 2), text, "black", font, anchor="lm")

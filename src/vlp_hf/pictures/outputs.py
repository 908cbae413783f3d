"""Pictures of what the pipelines return."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw

from vlp_hf.errors import InputError
from vlp_hf.pictures.layout import LINE_HEIGHT, MARGIN, fitted, titled, write
from vlp_hf.pipelines.inputs import fetched
from vlp_hf.processing.drawing import draw_regions
from vlp_hf.processing.images import ImageSource

Results = Sequence[Mapping[str, Any]]

_PHOTO_SIDE, _BAR_WIDTH, _TILE_SIDE = 320, 320, 200
_BAR_COLOUR = "#ffc46b"
_NAME_KEYS = ("answer", "label", "token_str", "generated_text")


def name_of(result: Mapping[str, Any]) -> str:
    """What one result of any pipeline says."""
    return next((str(result[key]) for key in _NAME_KEYS if key in result), "match")


def draw_answers(image: ImageSource, answers: Results, title: str = "") -> Image.Image:
    """The image beside a bar for each answer, verdict, match, filled word or caption."""
    photo, answers = fitted(image, _PHOTO_SIDE), [answers] if isinstance(answers, Mapping) else answers
    left = photo.width + MARGIN
    page = Image.new("RGB", (left + _BAR_WIDTH, max(photo.height, len(answers) * LINE_HEIGHT)), "white")
    page.paste(photo)
    for row, answer in enumerate(_of_one_input(answers)):
        top = row * LINE_HEIGHT
        ImageDraw.Draw(page).rectangle(
            (left, top, left + answer["score"] * _BAR_WIDTH, top + LINE_HEIGHT - 3), _BAR_COLOUR
        )
        write(page, f"{answer['score']:.2f} {name_of(answer)}", left, top, _BAR_WIDTH)
    return titled(page, title)


def draw_gallery(found: Results, title: str = "", columns: int = 5) -> Image.Image:
    """The images that `image-text-retrieval` found, in order, with their scores."""
    if not found or columns < 1:
        raise InputError(f"A gallery needs at least one image and one column; got {len(found)} and {columns}.")
    width, height = _TILE_SIDE + MARGIN, _TILE_SIDE + LINE_HEIGHT
    page = Image.new("RGB", (min(columns, len(found)) * width, -(-len(found) // columns) * height), "white")
    for place, result in enumerate(_of_one_input(found)):
        left, top = place % columns * width, place // columns * height
        write(page, f"#{place + 1}, score {result['score']:.2f}", left, top, width)
        page.paste(fitted(result["image"], _TILE_SIDE), (left, top + LINE_HEIGHT))
    return titled(page, title)


def draw_detections(image: ImageSource, detections: Results) -> Image.Image:
    """The boxes that `object-detection` found. `draw_regions` draws those of `region-features`."""
    regions = {
        "boxes": [list(each["box"].values()) for each in _of_one_input(detections)],
        "labels": [each["label"] for each in detections],
        "scores": [each["score"] for each in detections],
    }
    return draw_regions(fetched([image])[0], regions)


def _of_one_input(results: Results) -> Results:
    if not all(isinstance(each, Mapping) for each in results):
        raise InputError("A picture shows the list of results for one input. Pass one item of a batch's results.")
    return results

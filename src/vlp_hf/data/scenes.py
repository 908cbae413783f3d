"""Drawn scenes of one to three shapes: seeded data for every task, simple enough for a tiny model to learn."""

import io
import math
import random
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from PIL import Image, ImageDraw

from vlp_hf.data.image_ids import Picture, picture_of
from vlp_hf.data.schema import Box, Row, Splits, detection_row
from vlp_hf.errors import InputError

COMMON_SHAPES = ("circle", "square", "triangle", "cross")
SHAPES = (*COMMON_SHAPES, "star")
COLORS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "purple": (255, 0, 255),
    "white": (255, 255, 255),
}
SIZES = {"small": (16, 18), "large": (26, 28)}
_PLAIN_WORDS = (
    "a and at the top bottom left right what color shape is object how many shapes are there ? "
    "yes no 1 2 3 image images has have both either"
)
WORDS = (*_PLAIN_WORDS.split(), *SHAPES, *COLORS, *SIZES)

_SPLITS = ("train", "validation", "test")
_CELLS = ("top left", "top right", "bottom left", "bottom right")
_CELL = 32  # lengths are in pixels of a 64-pixel image, and are scaled when drawn
_JITTER = 2
_STAR_RATE = 0.08
_PAIRS_TRIED = 50


def _star() -> list[tuple[float, float]]:
    angles = [(math.pi * step / 5, 0.45 if step % 2 else 1) for step in range(10)]
    width, height = 2 * math.sin(math.pi * 2 / 5), 1 + math.cos(math.pi / 5)
    return [(0.5 + radius * math.sin(a) / width, (1 - radius * math.cos(a)) / height) for a, radius in angles]


# Polygons that fill the unit square, so that a shape's box is tight.
_POLYGONS: dict[str, list[list[tuple[float, float]]]] = {
    "square": [[(0, 0), (1, 0), (1, 1), (0, 1)]],
    "triangle": [[(0.5, 0), (1, 1), (0, 1)]],
    "cross": [[(0.36, 0), (0.64, 0), (0.64, 1), (0.36, 1)], [(0, 0.36), (1, 0.36), (1, 0.64), (0, 0.64)]],
    "star": [_star()],
}


class _Object(NamedTuple):
    shape: str
    color: str
    size: str
    cell: str
    box: tuple[int, ...]


class _Scene(NamedTuple):
    name: str
    objects: list[_Object]
    picture: Picture

    def shows(self, thing: str) -> bool:
        return any(thing in (each.shape, f"{each.color} object") for each in self.objects)


def splits(
    task: str,
    *,
    size: int = 1000,
    seed: int = 0,
    image_size: int = 64,
    shapes: Collection[str] = SHAPES,
    aliases: Mapping[str, str] | None = None,
) -> Splits:
    """The rows of `task` for `size` scenes a split. No scene of one split is in another, whatever the seeds.

    For detection, only `shapes` are labelled and `aliases` renames them, as when sets with different vocabularies
    photograph one world.
    """
    if size < 1 or image_size < _CELL:
        raise InputError(f"Scenes need size >= 1 and image_size >= {_CELL}; got {size} and {image_size}.")
    if unknown := sorted({*shapes, *(aliases or {})} - set(SHAPES)):
        raise InputError(f"Scenes have no shape {unknown[0]!r}. Choose from: {', '.join(SHAPES)}.")
    names = {shape: (aliases or {}).get(shape, shape) for shape in shapes}

    def rows(split: str) -> Iterator[Row]:
        scenes = _scenes(split, size, seed, image_size)
        rng = random.Random(f"{seed} {split} text")
        if task == "reasoning":
            return _statements(scenes, rng)
        if task == "classification":
            return (_labelled(row) for scene in scenes for row in _questions(scene, rng))
        if task == "detection":
            return (_boxes(scene, names) for scene in scenes)
        return (row for scene in scenes for row in (_captions(scene) if task == "captions" else _questions(scene, rng)))

    return {split: partial(rows, split) for split in _SPLITS}


@lru_cache(maxsize=8)  # every task and stage of a study reads the same scenes
def _scenes(split: str, size: int, seed: int, image_size: int) -> list[_Scene]:
    rng = random.Random(f"{seed} {split}")
    scenes: list[_Scene] = []
    while len(scenes) < size:
        objects = _arrange(rng, image_size / (2 * _CELL))
        if _SPLITS[zlib.crc32(repr(objects).encode()) % len(_SPLITS)] == split:
            name = f"{split}-{len(scenes)}"
            scenes.append(_Scene(name, objects, picture_of(_draw(objects, image_size), name)))
    return scenes


def _arrange(rng: random.Random, scale: float) -> list[_Object]:
    """Objects in reading order. No two share a shape or a colour, so either one identifies an object."""
    count = rng.randint(1, 3)
    shapes = rng.sample(COMMON_SHAPES, count)
    if rng.random() < _STAR_RATE:
        shapes[rng.randrange(count)] = "star"
    colors, cells = rng.sample(list(COLORS), count), sorted(rng.sample(range(len(_CELLS)), count))
    objects = []
    for shape, color, cell in zip(shapes, colors, cells, strict=True):
        size = rng.choice(list(SIZES))
        side = rng.randint(*SIZES[size])
        y, x = (index * _CELL + (_CELL - side) // 2 + rng.randint(-_JITTER, _JITTER) for index in divmod(cell, 2))
        box = tuple(round(edge * scale) for edge in (x, y, x + side, y + side))
        objects.append(_Object(shape, color, size, _CELLS[cell], box))
    return objects


def _draw(objects: list[_Object], image_size: int) -> bytes:
    image = Image.new("RGB", (image_size, image_size))
    canvas = ImageDraw.Draw(image)
    for each in objects:
        left, top, right, bottom = each.box
        width, height = right - left - 1, bottom - top - 1  # Pillow includes the last pixel
        if each.shape == "circle":
            canvas.ellipse((left, top, left + width, top + height), COLORS[each.color])
        for polygon in _POLYGONS.get(each.shape, []):
            canvas.polygon([(round(left + x * width), round(top + y * height)) for x, y in polygon], COLORS[each.color])
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _captions(scene: _Scene) -> Iterator[Row]:
    """The first names no colour, so that a model cannot tell the scenes apart by colour alone."""
    for phrase in ("a {shape}", "a {color} {shape}", "a {size} {color} {shape}", "a {color} {shape} at the {cell}"):
        caption = " and ".join(phrase.format(**each._asdict()) for each in scene.objects)
        yield {"image": scene.picture, "caption": caption}


def _questions(scene: _Scene, rng: random.Random) -> Iterator[Row]:
    first, second = rng.choice(scene.objects), rng.choice(scene.objects)
    # Each is there half the time: a common shape by chance, a colour by the toss of a coin.
    shape, present = rng.choice(COMMON_SHAPES), rng.random() < 0.5
    color = rng.choice([color for color in COLORS if scene.shows(f"{color} object") == present])
    questions = [
        (f"what color is the {first.shape}?", first.color, "other"),
        (f"what shape is the {second.color} object?", second.shape, "other"),
        ("how many shapes are there?", str(len(scene.objects)), "number"),
        (f"is there a {shape}?", "yes" if scene.shows(shape) else "no", "yes/no"),
        (f"is there a {color} object?", "yes" if present else "no", "yes/no"),
    ]
    for number, (question, answer, answer_type) in enumerate(questions):
        yield {
            "image": scene.picture,
            "question_id": f"{scene.name}-{number}",
            "question": question,
            "answers": [answer],
            "answer_type": answer_type,
        }


def _labelled(question: Row) -> Row:
    labelled = {"identifier": question["question_id"], "text": question["question"], "labels": question["answers"][:1]}
    return {"image": question["image"], **labelled}


def _statements(scenes: list[_Scene], rng: random.Random) -> Iterator[Row]:
    """Each statement comes with one pair that makes it false and one that makes it true, so its text tells nothing."""
    things = [*COMMON_SHAPES, *(f"{color} object" for color in COLORS)]
    claims: dict[str, Callable[[list[bool]], bool]] = {
        "the left image has a {}": lambda shown: shown[0],
        "the right image has a {}": lambda shown: shown[1],
        "either image has a {}": any,
        "both images have a {}": all,
    }
    for scene in scenes:
        for number, (claim, holds) in enumerate(rng.sample(list(claims.items()), 2)):
            thing, pairs = rng.choice(things), {}
            for _ in range(_PAIRS_TRIED):
                pair = rng.choices(scenes, k=2)
                pairs[int(holds([each.shows(thing) for each in pair]))] = pair
                if len(pairs) == 2:
                    yield from (
                        {
                            "images": [each.picture for each in pair],
                            "identifier": f"{scene.name}-{position}-{number}",
                            "statement": claim.format(thing),
                            "label": label,
                        }
                        for position, (label, pair) in enumerate(rng.sample(list(pairs.items()), 2))
                    )
                    break


def _boxes(scene: _Scene, names: Mapping[str, str]) -> Row:
    labelled = [each for each in scene.objects if each.shape in names]
    return detection_row(
        scene.picture, [Box(each.box, names[each.shape], (each.color, each.size)) for each in labelled]
    )

"""RandAugment with ViLT's operations, which leave out inversion and cutout: colours and small objects carry meaning."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image, ImageEnhance, ImageOps

Operation = Callable[[Image.Image, float, int], Image.Image]  # image, strength in 0..1, direction (+1 or -1)


def _enhance(enhancer: Callable) -> Operation:
    return lambda image, strength, _: enhancer(image).enhance(0.1 + 1.8 * strength)


def _affine(coefficient: int, reach: float) -> Operation:
    def operation(image: Image.Image, strength: float, direction: int) -> Image.Image:
        matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
        matrix[coefficient] = direction * strength * reach
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return operation


def _solarize_add(image: Image.Image, strength: float, _: int) -> Image.Image:
    return ImageOps.solarize(image.point(lambda level: min(int(level + 110 * strength), 255)), 128)


OPERATIONS: dict[str, Operation] = {
    "AutoContrast": lambda image, *_: ImageOps.autocontrast(image),
    "Equalize": lambda image, *_: ImageOps.equalize(image),
    "Rotate": lambda image, strength, direction: image.rotate(direction * 30 * strength),
    "Posterize": lambda image, strength, _: ImageOps.posterize(image, max(1, int(4 * strength))),
    "Solarize": lambda image, strength, _: ImageOps.solarize(image, math.ceil(256 * strength)),
    "SolarizeAdd": _solarize_add,
    "Color": _enhance(ImageEnhance.Color),
    "Contrast": _enhance(ImageEnhance.Contrast),
    "Brightness": _enhance(ImageEnhance.Brightness),
    "Sharpness": _enhance(ImageEnhance.Sharpness),
    "ShearX": _affine(1, 0.3),
    "ShearY": _affine(3, 0.3),
    "TranslateX": _affine(2, 100),
    "TranslateY": _affine(5, 100),
}


@dataclass(frozen=True)
class RandAugment:
    """Applies `num_operations` operations, drawn with replacement, at a `magnitude` out of 30."""

    num_operations: int = 2
    magnitude: int = 9

    def __call__(self, image: Image.Image) -> Image.Image:
        for operation in random.choices(list(OPERATIONS.values()), k=self.num_operations):
            image = operation(image, self.magnitude / 30, random.choice((1, -1)))
        return image

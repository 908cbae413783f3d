"""What each model makes of the page's inputs. Nothing here knows Gradio."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from vlp_hf.checkpoints.releases import RELEASES
from vlp_hf.commands.predict_files import ranked
from vlp_hf.errors import InputError
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.pictures import draw_detections, draw_heat_map
from vlp_hf.pipelines import pipeline
from vlp_hf.pipelines.base import BatchPipeline
from vlp_hf.processing.drawing import draw_regions
from vlp_hf.processing.images import read_image
from vlp_hf.tasks import REGRESSION, TASKS

_NUM_ANSWERS, _NUM_FOUND, _NUM_REGIONS = 5, 8, 10
_MASK = "[MASK]"


@dataclass
class Card:
    """One model's part of the results."""

    name: str
    note: str = ""  # why it has no answers
    answers: list[tuple[str, float]] = field(default_factory=list)
    has_bars: bool = True  # whether the scores run from 0 to 1
    milliseconds: float | None = None
    pictures: list[tuple[str, Image.Image]] = field(default_factory=list)  # each with its caption


class ShownModel:
    """A model, with the pipelines that the page uses it for. `options` go to `pipeline`."""

    def __init__(self, name_or_path: str, **options: Any) -> None:
        self.pipe = pipeline(model=name_or_path, **options)
        released = (release.model for release in RELEASES if release.name == name_or_path)
        self.name = next(released, Path(name_or_path).absolute().name)
        self.task = TASKS[getattr(self.pipe.model, "task", None) or self.pipe.model_task]
        # A first call sets things up, which must not count in the time of the user's first answer.
        self.answer([Image.new("RGB", (64, 64), "gray")] * self.num_images, "a photo", None)

    @property
    def searches(self) -> bool:
        return "image-text-retrieval" in self.task.pipelines

    @property
    def num_images(self) -> int:
        return self.pipe.model.num_images if "images" in self.pipe.fields else 1

    def answer(self, photos: list[Image.Image], text: str, word: str | None) -> Card:
        """The photos are decoded already, so that no model's time includes that."""
        card = Card(self.name)
        try:
            pipe = self._fill_mask if _MASK in text and "visual-fill-mask" in self.task.pipelines else self.pipe
            arguments = self._arguments(pipe, photos, text)
            start = time.perf_counter()
            results = pipe(*arguments)
            card.milliseconds = 1000 * (time.perf_counter() - start)
            card.answers = ranked(results)[:_NUM_ANSWERS]
            card.has_bars = pipe.model.config.problem_type != REGRESSION
            card.pictures = self._pictures(photos[0], text if len(arguments) > 1 else "", word, results)
        except InputError as error:
            card.note = (
                str(error).replace(", or pass truncation=True", "").replace("Pass truncation=True", "Shorten it")
            )
        if not (card.answers or card.note):
            card.note = "It found nothing."
        return card

    def search(self, folder: Path, text: str) -> Card:
        found = self._retrieval(text, folder, top_k=_NUM_FOUND)
        pictures = [(f"{Path(each['image']).name} ({each['score']:.2f})", read_image(each["image"])) for each in found]
        return Card(self.name, pictures=pictures)

    def _arguments(self, pipe: BatchPipeline, photos: list[Image.Image], text: str) -> list[Any]:
        if len(photos) < self.num_images:
            raise InputError(f"This model needs {self.num_images} photos.")
        images = photos[: self.num_images] if "images" in pipe.fields else photos[0]
        if len(pipe.fields) == 1:
            return [images]
        if not text.strip():
            raise InputError("Type a question or a description.")
        return [images, text]

    def _pictures(self, photo: Image.Image, text: str, word: str | None, results: Any) -> list[tuple[str, Image.Image]]:
        model, processor = self.pipe.model, self.pipe.processor
        if self.task.name == "detection":
            return [("What it found", draw_detections(photo, results[:_NUM_REGIONS]))]
        if not is_fusion_model(model):
            return []
        if self.task.name == "captioning":
            text, word = results[0]["generated_text"], None
        pictures = [("Where the words look", draw_heat_map(model, photo, text, word, processor))] if text else []
        if processor.reads_regions:
            (regions,) = processor.read([photo])
            best = {name: regions[name][:_NUM_REGIONS] for name in ("boxes", "labels", "scores")}
            pictures.append(("Its regions and tags", draw_regions(photo, best)))
        return pictures

    @cached_property
    def _retrieval(self) -> BatchPipeline:
        return pipeline("image-text-retrieval", self.pipe.model, self.pipe.processor, device=self.pipe.device)

    @cached_property
    def _fill_mask(self) -> BatchPipeline:
        return pipeline("visual-fill-mask", self.pipe.model, self.pipe.processor, device=self.pipe.device)

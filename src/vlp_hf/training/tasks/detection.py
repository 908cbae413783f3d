"""Training the detector on one or several sets, and scoring its boxes and attributes."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

import pydantic
import torch
from datasets import Dataset
from transformers import TrainingArguments

from vlp_hf import metrics
from vlp_hf.checkpoints.detector import read_label_map, vocabulary_settings
from vlp_hf.data import Vocabulary, load_dataset, mix, read_aliases, relabel, sample_classes
from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.pipelines.scoring import progress
from vlp_hf.processing.detection_collator import DetectionCollator
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.regions import DetectorSource, RegionSource
from vlp_hf.training import ranks
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe, Section, require_known
from vlp_hf.training.rows import Rows, load_evaluation_set
from vlp_hf.training.sampling import ImageGroupSampler
from vlp_hf.training.seeds import data_seed
from vlp_hf.training.trained_rows import count_trained

# Extraction settings keep a few good regions. Average precision is measured, as usual, on the whole ranking.
_SCORING_SETTINGS = {
    "nms_filter": 0,
    "nms_threshold": 0.5,
    "regress_boxes": True,
    "score_threshold": 0.05,
    "min_detections": 0,
    "max_detections": 100,
    "attribute_threshold": 0.0,
}


class ModelSection(Section):
    checkpoint: str | None = None  # a detector to go on from
    backbone: str | None = None  # or a timm ResNet to start from; with neither, all weights are random
    config: dict[str, Any] = {}
    processor: dict[str, Any] = {}

    @pydantic.model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.checkpoint and self.backbone:
            raise ValueError("name model.checkpoint or model.backbone, and set the other to null.")
        return self


class SetSection(Section):
    source: str
    split: str = "train"
    options: dict[str, Any] = {}  # for `load_dataset`

    def load(self) -> Dataset:
        return load_dataset(self.source, "detection", self.split, **self.options)


class TrainingSetSection(SetSection):
    min_instances: pydantic.NonNegativeInt = 0  # repeat images until each class has this many boxes
    repeats: pydantic.PositiveFloat = 1


class EvaluationSetSection(SetSection):
    split: str = "validation"
    images: pydantic.PositiveInt | None = None  # only the first so many


class DataSection(Section):
    sets: dict[str, TrainingSetSection | None]  # by any name; the first one's classes come first
    balance: bool = False  # give the sets equal shares, in place of their `repeats`
    label_map: str | None = None  # fixes the first set's classes, and the attributes
    aliases: dict[str, str] | str = {}  # alias to name, or a file of `name,alias,alias` lines
    min_count: pydantic.PositiveInt = 1
    attributes: bool = False  # train the attribute head, adding it if need be
    eval: EvaluationSetSection | None = None


class CollatorSection(Section):
    shortest_edges: list[pydantic.PositiveInt] = []
    flip_probability: float = pydantic.Field(0.5, ge=0, le=1)


def parse(recipe: Recipe) -> tuple[ModelSection, DataSection, CollatorSection]:
    start, data = ModelSection.parse(recipe.model, "model"), DataSection.parse(recipe.data, "data")
    augmentation = CollatorSection.parse(recipe.collator, "collator")
    require_known(start.config, [field.name for field in dataclasses.fields(VinVLDetectorConfig)], "model.config")
    require_known(start.processor, VinVLDetectorImageProcessor.valid_kwargs.__annotations__, "model.processor")
    if recipe.evaluation:
        raise InputError("Recipe key evaluation: detection has no such settings. Remove it.")
    if not any(data.sets.values()):
        raise InputError("Recipe key data.sets: name at least one set.")
    return start, data, augmentation


def prepare(recipe: Recipe, args: TrainingArguments) -> Job:
    start, data, augmentation = parse(recipe)
    seed = data_seed(args)
    sections = [section for section in data.sets.values() if section is not None]
    sets = [section.load() for section in sections]
    labels, attributes = _vocabularies(data, sets)
    sets = [
        sample_classes(relabel(dataset, labels, attributes), section.min_instances, seed)
        for section, dataset in zip(sections, sets, strict=True)
    ]
    shares: Any = {"weights": [1] * len(sets)} if data.balance else {"repeats": [each.repeats for each in sections]}
    train_rows = Rows(mix(sets, seed=seed, **shares))
    eval_rows = data.eval and Rows(relabel(data.eval.load(), labels, attributes)).of_first_images(data.eval.images)

    model, processor = _start(start, labels.names, attributes.names if attributes else [])
    collator = DetectionCollator(processor, model.config, **dict(augmentation))
    sampler = ImageGroupSampler(train_rows.image_ids(), args.train_batch_size, 1, train_rows.aspect_ratio, seed)
    return Job(
        model, processor, collator, train_rows, eval_rows, lambda model, rows: score(model, processor, rows), sampler
    )


def _vocabularies(data: DataSection, sets: list[Dataset]) -> tuple[Vocabulary, Vocabulary | None]:
    aliases = read_aliases(data.aliases) if isinstance(data.aliases, str) else data.aliases
    names, attributes = read_label_map(data.label_map) if data.label_map else ([], [])
    if open_sets := sets[1:] if names else sets:
        fixed = Vocabulary(names, aliases)
        names += [name for name in Vocabulary.merge(open_sets, aliases, data.min_count).names if not fixed.get(name)]
    if data.attributes and not attributes:
        attributes = Vocabulary.merge(sets, min_count=data.min_count, field="attributes").names
    return Vocabulary(names, aliases), Vocabulary(attributes) if data.attributes else None


def _start(start: ModelSection, labels: list[str], attributes: list[str]) -> tuple[Any, VinVLDetectorImageProcessor]:
    if start.checkpoint:
        saved = _load(start.checkpoint, **start.config, **start.processor)
        return saved.model.with_vocabulary(labels, attributes), saved.image_processor
    if start.backbone:
        model = VinVLForObjectDetection.from_backbone(start.backbone, labels, attributes, **start.config)
    else:
        model = VinVLForObjectDetection(VinVLDetectorConfig(**start.config | vocabulary_settings(labels, attributes)))
    return model, VinVLDetectorImageProcessor(**start.processor)


def _load(name_or_path: str, **settings: Any) -> DetectorSource:
    source = RegionSource.from_pretrained(name_or_path, **settings)
    if not isinstance(source, DetectorSource):
        raise InputError(f"{name_or_path} is not a VinVL detector. Name one that was trained or converted here.")
    return source


def evaluate(
    name_or_path: str, source: str, split: str | None = None, max_images: int | None = None, **data_options: Any
) -> dict[str, float]:
    """Score a saved detector on a data set: by default on its validation split or only table."""
    saved = _load(name_or_path, device=ranks.join())
    dataset = load_evaluation_set(source, "detection", split, data_options)
    config = saved.model.config
    labels, attributes = (Vocabulary(list(names.values())[1:]) for names in (config.id2label, config.id2attribute))
    rows = Rows(relabel(dataset, labels, attributes if attributes.names else None)).of_first_images(max_images)
    count = count_trained(name_or_path, rows.dataset)
    trained_on = {} if count is None else {"trained_on": count}
    return {"examples": len(rows), **trained_on, **score(saved.model, saved.image_processor, rows)}


def score(model: Any, image_processor: VinVLDetectorImageProcessor, rows: Rows) -> dict[str, float]:
    """COCO's box scores and, if model and rows have attributes, those of the attributes at the true boxes."""
    has_attributes = model.config.id2attribute and any(map(any, column_values(rows.dataset, "objects", "attributes")))
    source = DetectorSource(model, image_processor)

    def detect(row: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        (regions,) = source([row["image"]])
        found = {"boxes": regions["boxes"], "labels": regions["labels"], "scores": regions["scores"]}
        if not has_attributes:
            return found, []
        boxes = torch.tensor(row["objects"]["boxes"]).reshape(-1, 2, 2).sort(1).values.flatten(1)  # even if inside out
        return found, source([row["image"]], [boxes])[0]["attributes"]

    with _settings(model.config, _SCORING_SETTINGS):
        found, attributes = zip(
            *ranks.map_shares(lambda share: map(detect, progress(share, "Evaluating")), rows), strict=True
        )
    scores = metrics.load("box_map").compute(predictions=list(found), references=rows.column("objects"))
    if has_attributes:
        ranked = list(chain.from_iterable(attributes))
        true = list(chain.from_iterable(column_values(rows.dataset, "objects", "attributes")))
        attribute_scores = metrics.load("attribute_accuracy").compute(predictions=ranked, references=true)
        scores |= {f"attribute_{name}": value for name, value in attribute_scores.items()}
    return scores


@contextmanager
def _settings(config: VinVLDetectorConfig, changes: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(config, name) for name in changes}
    config.update(changes)
    try:
        yield
    finally:
        config.update(before)

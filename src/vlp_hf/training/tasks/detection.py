"""Training the detector on one or several sets."""

import dataclasses
from typing import Any, Self

import pydantic
from datasets import Dataset
from transformers import TrainingArguments

from vlp_hf.checkpoints.detector import read_label_map, vocabulary_settings
from vlp_hf.data import Vocabulary, load_dataset, mix, read_aliases, relabel, sample_classes
from vlp_hf.errors import InputError
from vlp_hf.evaluation.detections import load_detector, score
from vlp_hf.evaluation.rows import Rows
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.processing.detection_collator import DetectionCollator
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.training.job import Job
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.sampling import ImageGroupSampler
from vlp_hf.utils.sections import Section, require_known
from vlp_hf.utils.seeds import data_seed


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
    eval_rows = None
    if data.eval is not None:
        eval_rows = Rows(relabel(data.eval.load(), labels, attributes)).of_first_images(data.eval.images)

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
        saved = load_detector(start.checkpoint, **start.config, **start.processor)
        return saved.model.with_vocabulary(labels, attributes), saved.image_processor
    if start.backbone:
        model = VinVLForObjectDetection.from_backbone(start.backbone, labels, attributes, **start.config)
    else:
        model = VinVLForObjectDetection(VinVLDetectorConfig(**start.config | vocabulary_settings(labels, attributes)))
    return model, VinVLDetectorImageProcessor(**start.processor)

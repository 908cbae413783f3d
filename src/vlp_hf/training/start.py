"""The model that a run starts from: a recipe's `model` section."""

from functools import cached_property
from typing import Any, Self

import pydantic
import torch
from transformers import PreTrainedModel

from vlp_hf import zoo
from vlp_hf.checkpoints import Checkpoint
from vlp_hf.checkpoints.dual_encoders import is_dual_encoder
from vlp_hf.data import scenes
from vlp_hf.errors import InputError
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.tokenizers import word_tokenizer
from vlp_hf.utils.progress import silenced
from vlp_hf.utils.sections import Section, parse_fields
from vlp_hf.utils.yaml_files import merge

_SCENE_PIECE_LENGTHS = {"scenes": None, "scenes_in_pieces": 4}  # whole word masking needs words of several tokens
Start = tuple[PreTrainedModel, FusionProcessor]

_NETWORKS = ("encoder", "dual_encoder", "word_embeddings")


class NewModel(Section):
    """The arguments of `create`."""

    approach: str | None = None
    encoder: str | None = None
    dual_encoder: str | None = None
    word_embeddings: str | None = None
    config: dict[str, Any] = {}
    processor: dict[str, Any] = {}


class ModelSection(NewModel):
    checkpoint: str | None = None  # a model to go on from; otherwise a new one is made
    tokenizer: str | None = None  # "scenes" and "scenes_in_pieces" are made offline, for the drawn scenes
    new: NewModel = NewModel()  # what the other keys default to where there is no checkpoint

    @pydantic.model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if not (self.checkpoint or self.approach or self.new.approach):
            raise ValueError("name a saved model in model.checkpoint, or an approach in model.approach.")
        if self.checkpoint and (name := next((name for name in _NETWORKS if getattr(self, name)), None)):
            raise ValueError(f"{name} starts a new model, and checkpoint goes on from a saved one. Set one to null.")
        return self

    @cached_property
    def opened(self) -> Checkpoint | None:
        return zoo.fetch_checkpoint(self.checkpoint, {}) if self.checkpoint else None

    def start(self, task: str, labels: dict[str, Any]) -> Start:
        """The model and its processor."""
        tokenizer: Any = self.tokenizer
        if tokenizer in _SCENE_PIECE_LENGTHS:
            tokenizer = word_tokenizer(scenes.WORDS, _SCENE_PIECE_LENGTHS[tokenizer])
        if self.opened:
            return self._load(self.opened, task, tokenizer, labels)
        return self._create(self.approach or self.new.approach or "", task, tokenizer, labels)

    def _load(self, checkpoint: Checkpoint, task: str, tokenizer: Any, labels: dict[str, Any]) -> Start:
        name = checkpoint.name
        if is_dual_encoder(checkpoint.model_type):
            raise InputError(f"{name} is a dual encoder. Name it in model.dual_encoder, with a small_{task} recipe.")
        approach = zoo.approach_of(checkpoint)
        if self.approach and zoo.approach_named(self.approach) is not approach:
            raise InputError(
                f"model.approach is {self.approach}, but {name} holds a {checkpoint.model_type} model. "
                "Set model.checkpoint to null for a new model, or model.approach to null to go on from this one."
            )
        settings = parse_fields(self.config, approach.config_class, "model.config") | labels
        with silenced("vlp_hf.modeling.pretrained", "train the model before you use it"):
            return zoo.load(
                checkpoint, task, self.processor | {"tokenizer": tokenizer}, dtype=torch.float32, **settings
            )

    def _create(self, approach: str, task: str, tokenizer: Any, labels: dict[str, Any]) -> Start:
        given = self.model_dump(include=set(NewModel.model_fields), exclude_unset=True)
        new = NewModel(**merge(self.new.model_dump(), given))
        settings = parse_fields(new.config, zoo.approach_named(approach).config_class, "model.config") | labels
        return zoo.create(
            approach, task, new.encoder, tokenizer, new.processor, new.dual_encoder, new.word_embeddings, **settings
        )

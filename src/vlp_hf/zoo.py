"""The approaches, and loading any of them by name."""

from collections import defaultdict
from dataclasses import dataclass
from os import PathLike
from typing import Any

import transformers
from transformers import PreTrainedModel, ProcessorMixin
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES,
    MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES,
)

from vlp_hf.checkpoints import Checkpoint, open_checkpoint, opening_options, split_hub_options
from vlp_hf.checkpoints.dual_encoders import is_dual_encoder, load_dual_encoder
from vlp_hf.checkpoints.releases import download_advice
from vlp_hf.checkpoints.repository import DownloadError
from vlp_hf.errors import InputError, require_choice
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLDetectorModel, VinVLForObjectDetection
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups.linear import use_faster_linear
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.tokenizers import load_tokenizer, special_token_ids
from vlp_hf.tasks import TASKS

Loadable = str | PathLike[str] | Checkpoint  # a folder, file or Hub id, or the same once it is opened


@dataclass(frozen=True)
class Approach:
    config_class: type[FusionConfig]
    processor_class: type[FusionProcessor]
    model_classes: dict[str | None, type[FusionPreTrainedModel]]  # by task; None for the base model

    def model_class(self, task: str | None) -> type[FusionPreTrainedModel]:
        if task is not None:
            require_choice("task", task, list(filter(None, self.model_classes)))
        return self.model_classes[task]


APPROACHES: dict[str, Approach] = {}  # by model type


def register_approach(base: type[FusionPreTrainedModel], processor_class: type[FusionProcessor]) -> None:
    """Make the subclasses of `base` and their processor known to `load`, the pipelines and the Auto classes."""
    config_class = base.config_class
    model_classes = {model_class.task: model_class for model_class in base.__subclasses__()}
    APPROACHES[config_class.model_type] = Approach(config_class, processor_class, model_classes)
    transformers.AutoConfig.register(config_class.model_type, config_class)
    transformers.AutoProcessor.register(config_class, processor_class)
    backends = dict.fromkeys(("pil", "torchvision"), processor_class.image_processor_type)
    transformers.AutoImageProcessor.register(config_class, image_processor_classes=backends)
    transformers.AutoModel.register(config_class, model_classes[None])
    served = defaultdict(list)
    for task in TASKS.values():
        if task.auto_class and task.name in model_classes:
            served[task.auto_class].append(model_classes[task.name])
    for auto_class, (
        first,
        *others,
    ) in served.items():  # of several, it takes the one that a config names, or the first
        getattr(transformers, auto_class).register(config_class, (first, *others) if others else first)


def register_detector() -> None:
    """Make VinVL's detector known to the Auto classes."""
    config_class = VinVLDetectorConfig
    transformers.AutoConfig.register(config_class.model_type, config_class)
    transformers.AutoModel.register(config_class, VinVLDetectorModel)
    transformers.AutoModelForObjectDetection.register(config_class, VinVLForObjectDetection)
    backends = dict.fromkeys(("pil", "torchvision"), VinVLDetectorImageProcessor)
    transformers.AutoImageProcessor.register(config_class, image_processor_classes=backends)
    # The `object-detection` pipeline logs an error for any class that this table lacks.
    MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES[config_class.model_type] = VinVLForObjectDetection.__name__


def load(
    name_or_path: Loadable,
    task: str | None = None,
    processor_settings: dict[str, Any] | None = None,
    **kwargs: Any,
) -> tuple[PreTrainedModel, ProcessorMixin]:
    """Load a model and its processor, from one of our checkpoints or any foreign one that we read.

    A dual encoder, such as SigLIP, comes as transformers' own model and processor, and serves retrieval.

    Args:
        name_or_path: a folder, a Hub id or an original ViLT file.
        task: "pretraining", "masked_lm", "vqa", "classification", "reasoning", "retrieval" or "captioning". By
            default it is the task whose head the checkpoint holds.
        processor_settings: changes to the processor, such as `max_length`, `size` or `tokenizer`.
        kwargs: as for `from_pretrained`.

    Examples:
        >>> import tempfile, vlp_hf
        >>> folder = tempfile.mkdtemp()
        >>> for part in vlp_hf.create("vilt", "vqa", tokenizer=vlp_hf.word_tokenizer(["what"]), num_hidden_layers=1):
        ...     _ = part.save_pretrained(folder)
        >>> model, processor = vlp_hf.load(folder)
        >>> type(model).__name__, type(processor).__name__
        ('ViLTForQuestionAnswering', 'ViLTProcessor')
    """
    checkpoint = fetch_checkpoint(name_or_path, kwargs)
    processor = load_processor(checkpoint, kwargs, **processor_settings or {})
    return load_model(checkpoint, task, processor, **kwargs), processor


def load_processor(checkpoint: Checkpoint, options: dict[str, Any], /, **settings: Any) -> ProcessorMixin:
    """The processor of a checkpoint that was opened with these `options`, with its `settings` changed."""
    hub_options, _ = split_hub_options(options)
    if not is_dual_encoder(checkpoint.model_type):
        return approach_of(checkpoint).processor_class.from_checkpoint(checkpoint, hub_options, **settings)
    if settings:
        raise InputError(f"{checkpoint.name} is a dual encoder, whose processor takes no settings here.")
    return transformers.AutoProcessor.from_pretrained(checkpoint.name, **hub_options)


def load_model(
    checkpoint: Checkpoint, task: str | None, processor: ProcessorMixin | None, /, **options: Any
) -> PreTrainedModel:
    """The model of a checkpoint, fitted to its `processor` if that is known."""
    if is_dual_encoder(checkpoint.model_type):
        return _load_dual_encoder(checkpoint.name, task or "retrieval", options)
    approach = approach_of(checkpoint)
    model_class = approach.model_class(task or checkpoint.task)
    if processor is None:
        return model_class.from_checkpoint(checkpoint, **options)
    of_tokenizer: dict[str, Any] = (
        {} if checkpoint.processor_settings is None else special_token_ids(processor.tokenizer)
    )
    if len(processor.tokenizer) > checkpoint.settings.get("vocab_size", approach.config_class.vocab_size):
        of_tokenizer["vocab_size"] = len(processor.tokenizer)
    if isinstance(options.get("config"), FusionConfig):  # which settles them
        of_tokenizer = {}
    return model_class.from_checkpoint(checkpoint, **of_tokenizer | options).pair_with(processor)


def _load_dual_encoder(name: str, task: str, options: dict[str, Any]) -> PreTrainedModel:
    if task != "retrieval":
        raise InputError(
            f"{name} is a dual encoder, which serves retrieval and matching. "
            f"For {task}, train a model that starts from it, with dual_encoder={name}."
        )
    model = use_faster_linear(load_dual_encoder(name, **options))
    model.hub_options = split_hub_options(options)[0]  # with which a pipeline finds its processor
    return model


def task_of(model: PreTrainedModel | Checkpoint) -> str | None:
    """The task that a model or a checkpoint serves."""
    model_type = model.model_type if isinstance(model, Checkpoint) else model.config.model_type
    if model_type in APPROACHES:
        return getattr(model, "task", None)
    if model_type in (*MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES, *MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES):
        return "detection"
    return "retrieval" if is_dual_encoder(model_type) else None


def fetch_checkpoint(name_or_path: Loadable, options: dict[str, Any]) -> Checkpoint:
    """`open_checkpoint` with those `options` that it takes, and advice where a released model does not download."""
    if isinstance(name_or_path, Checkpoint):
        return name_or_path
    try:
        checkpoint = open_checkpoint(name_or_path, **opening_options(options))
        if checkpoint.model_type in APPROACHES:
            checkpoint.weights  # noqa: B018  (the download most likely to fail)
    except DownloadError as error:
        if (advice := download_advice(str(name_or_path))) is None:
            raise
        raise InputError(f"Cannot download {name_or_path}. {advice}") from error
    return checkpoint


def approach_of(checkpoint: Checkpoint) -> Approach:
    if checkpoint.model_type not in APPROACHES:
        raise InputError(
            f"{checkpoint.name} holds a {checkpoint.model_type} model, not one of {', '.join(APPROACHES)}."
        )
    return APPROACHES[checkpoint.model_type]


def create(
    approach: str,
    task: str | None = None,
    encoder: str | PathLike[str] | None = None,
    tokenizer: Any = None,
    processor_settings: dict[str, Any] | None = None,
    dual_encoder: str | PathLike[str] | None = None,
    word_embeddings: str | PathLike[str] | None = None,
    **settings: Any,
) -> tuple[PreTrainedModel, ProcessorMixin]:
    """Make a new model and the processor that suits it.

    Args:
        approach: "vilt", "pixel_bert" or "vinvl".
        task: as for `load`; None for the base model.
        encoder: the pretrained weights to start from, as for `from_encoder`. By default all weights are random.
        tokenizer: a tokenizer or its name. By default it is that of the word embeddings, or else BERT's.
        processor_settings: as for `load`.
        dual_encoder: a SigLIP or CLIP model, whose frozen towers tie the image to words.
        word_embeddings: for ViLT, a BERT-like model of the same width whose text embeddings to start from.
        settings: fields of the config.

    Examples:
        >>> import vlp_hf
        >>> from PIL import Image
        >>> tokenizer = vlp_hf.word_tokenizer(["is it red"])
        >>> model, processor = vlp_hf.create("vilt", "vqa", tokenizer=tokenizer, num_hidden_layers=1, num_labels=3)
        >>> model(**processor(Image.new("RGB", (64, 64), "red"), "is it red")).logits.shape
        torch.Size([1, 3])
    """
    chosen = approach_named(approach)
    model_class = chosen.model_class(task)
    if encoder is None and (dual_encoder or word_embeddings):
        raise InputError("dual_encoder and word_embeddings go with a pretrained encoder. Name an encoder too.")
    words = encoder if model_class.starts_from_text else word_embeddings
    tokenizer = load_tokenizer(words if tokenizer is None else tokenizer)
    processor_settings = dict(processor_settings or {})
    of_processor = chosen.processor_class.config_settings(processor_settings, dual_encoder)
    settings = special_token_ids(tokenizer) | of_processor | settings
    if words is None:
        settings.setdefault("vocab_size", len(tokenizer))
    if encoder is None:
        blank = chosen.config_class()
        if unknown := [name for name in settings if not hasattr(blank, name)]:
            raise InputError(f"{type(blank).__name__} has no setting {unknown[0]}.")
        model = model_class(chosen.config_class(**settings))
    else:
        model = model_class.from_encoder(encoder, dual_encoder, word_embeddings, **settings)
    processor = chosen.processor_class.from_config(model.config, tokenizer, dual_encoder, **processor_settings)
    return model.pair_with(processor), processor


def approach_named(name: str) -> Approach:
    names = {model_type.removeprefix("vlp_"): approach for model_type, approach in APPROACHES.items()}
    key = name.lower().replace("-", "_").removeprefix("vlp_")
    require_choice("approach", key, names)
    return names[key]


def require_trained(model: FusionPreTrainedModel, unused: tuple[str, ...] = ()) -> None:
    """Refuse to answer from weights that are still random, outside the `unused` modules."""
    unused += tuple(name.removeprefix("model.") for name in model.idle_modules)
    untrained = sorted(name for name in model.untrained_weights if not name.startswith(unused))
    if untrained and not model.works_untrained:
        raise InputError(
            f"{model.name_or_path} has no trained {model.task} head (it lacks {untrained[0]}). "
            "Fine-tune it first, or load a checkpoint for this task."
        )

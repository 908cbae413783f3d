"""The approaches, and loading any of them by name."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import transformers

from vlp_hf.checkpoints import Checkpoint, open_checkpoint, opening_options, split_hub_options
from vlp_hf.checkpoints.dual_encoders import is_dual_encoder, load_dual_encoder
from vlp_hf.checkpoints.repository import DownloadError
from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.linear import use_faster_linear
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.tokenizers import load_tokenizer, special_token_ids
from vlp_hf.releases import download_advice

_AUTO_CLASSES = {
    None: transformers.AutoModel,
    "pretraining": transformers.AutoModelForPreTraining,
    "masked_lm": transformers.AutoModelForMaskedLM,
    "vqa": transformers.AutoModelForVisualQuestionAnswering,
    "reasoning": transformers.AutoModelForSequenceClassification,
}


@dataclass(frozen=True)
class Approach:
    config_class: type[FusionConfig]
    processor_class: type[FusionProcessor]
    model_classes: dict[str | None, type[FusionPreTrainedModel]]  # by task; None for the base model

    def model_class(self, task: str | None) -> type[FusionPreTrainedModel]:
        if task not in self.model_classes:
            raise InputError(f"There is no task {task}. Choose from {', '.join(filter(None, self.model_classes))}.")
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
    for task in model_classes.keys() & _AUTO_CLASSES.keys():
        _AUTO_CLASSES[task].register(config_class, model_classes[task])


def load(
    name_or_path: str | PathLike[str],
    task: str | None = None,
    processor_settings: dict[str, Any] | None = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Load a model and its processor, from one of our checkpoints or any foreign one that we read.

    A dual encoder, such as SigLIP, comes as transformers' own model and processor, and serves retrieval.

    Args:
        name_or_path: a folder, a Hub id or an original ViLT file.
        task: "pretraining", "masked_lm", "vqa", "reasoning", "retrieval" or "captioning". By default it is the task
            whose head the checkpoint holds.
        processor_settings: changes to the processor, such as `max_length`, `size` or `tokenizer`.
        kwargs: as for `from_pretrained`.
    """
    hub_options, options = split_hub_options(kwargs)
    checkpoint = fetch_checkpoint(name_or_path, kwargs)
    if is_dual_encoder(checkpoint.model_type):
        if processor_settings:
            raise InputError(f"{name_or_path} is a dual encoder, whose processor takes no settings here.")
        return load_dual_encoder_pair(name_or_path, task or "retrieval", **kwargs)
    approach = approach_of(checkpoint)
    processor = approach.processor_class.from_checkpoint(checkpoint, hub_options, **processor_settings or {})
    if checkpoint.processor_settings is not None:
        options = special_token_ids(processor.tokenizer) | options
    if len(processor.tokenizer) > checkpoint.settings.get("vocab_size", approach.config_class.vocab_size):
        options.setdefault("vocab_size", len(processor.tokenizer))
    model = approach.model_class(task or checkpoint.task).from_checkpoint(checkpoint, **hub_options, **options)
    return model.pair_with(processor), processor


def load_model(name_or_path: str | PathLike[str], *tasks: str, **kwargs: Any) -> Any:
    """The model alone, for the checkpoint's own task unless `tasks` leave that out: then for the first of them."""
    checkpoint = fetch_checkpoint(name_or_path, kwargs)
    if is_dual_encoder(checkpoint.model_type):
        return _dual_encoder(name_or_path, tasks[0] if tasks else "retrieval", kwargs)
    approach = approach_of(checkpoint)
    model_class = approach.model_class(tasks[0] if tasks and checkpoint.task not in tasks else checkpoint.task)
    return model_class.from_checkpoint(checkpoint, **kwargs)


def load_dual_encoder_pair(
    name_or_path: str | PathLike[str], task: str = "retrieval", **kwargs: Any
) -> tuple[Any, Any]:
    """A dual encoder and its processor, both transformers' own."""
    model = _dual_encoder(name_or_path, task, kwargs)
    return model, transformers.AutoProcessor.from_pretrained(name_or_path, **model.hub_options)


def _dual_encoder(name_or_path: str | PathLike[str], task: str, options: dict[str, Any]) -> Any:
    if task != "retrieval":
        raise InputError(
            f"{name_or_path} is a dual encoder, which serves retrieval and matching. "
            f"For {task}, train a model that starts from it, with dual_encoder={name_or_path}."
        )
    model = use_faster_linear(load_dual_encoder(name_or_path, **options))
    model.hub_options = split_hub_options(options)[0]  # with which a pipeline finds its processor
    return model


def is_fusion_model(model: Any) -> bool:
    return isinstance(model, FusionPreTrainedModel)


def task_of(model: Any) -> str | None:
    """The task that a model or a checkpoint serves."""
    model_type = getattr(model, "config", model).model_type
    return "retrieval" if is_dual_encoder(model_type) else getattr(model, "task", None)


def fetch_checkpoint(name_or_path: str | PathLike[str], options: dict[str, Any]) -> Checkpoint:
    """`open_checkpoint` with those `options` that it takes, and advice where a released model does not download."""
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
) -> tuple[Any, Any]:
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
    if (key := name.lower().replace("-", "_").removeprefix("vlp_")) not in names:
        raise InputError(f"There is no approach {name}. Choose from {', '.join(names)}.")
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

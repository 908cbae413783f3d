"""What every model shares: initialisation, and loading from our checkpoints, foreign ones and plain encoders."""

import logging
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeGuard

import torch
from torch import nn
from transformers import PROCESSOR_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers import initialization as init

from vlp_hf.checkpoints import Checkpoint, for_any_repository, open_checkpoint, opening_options, split_hub_options
from vlp_hf.checkpoints.adapters import AdapterCheckpoint
from vlp_hf.checkpoints.bert import read_bert, with_text_embeddings
from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.checkpoints.dual_encoders import Towers, read_towers
from vlp_hf.checkpoints.repository import WEIGHT_OPTIONS
from vlp_hf.errors import InputError
from vlp_hf.hub import readme
from vlp_hf.hub.history import record_source
from vlp_hf.hub.model import HubModel
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.growing import fit_text_tables
from vlp_hf.modeling.peft_support import complete_adapter, merged_weights
from vlp_hf.modeling.speedups.linear import ZeroLinear
from vlp_hf.utils.progress import silenced

logger = logging.getLogger(__name__)

_TRUNK = ("text_embeddings.", "visual_embedder.", "encoder.", "modalities.", "text_tower.")
_TRAINING_ONLY = ("mask_token", "num_loss_calls", "num_steps")
_LOADER_OPTIONS = ("dtype", "torch_dtype", "attn_implementation")
_UNSUPPORTED_OPTIONS = ("state_dict", "gguf_file", "generation_config", "adapter_name", "disable_mmap", "key_mapping")


class FusionPreTrainedModel(HubModel, PreTrainedModel):
    """An approach subclasses this with its `config_class` and `visual_embedder_class`."""

    config_class: ClassVar[type[FusionConfig]] = FusionConfig
    visual_embedder_class: ClassVar[Callable[..., nn.Module]]  # is given the config
    task: ClassVar[str | None] = None
    starts_from_text: ClassVar[bool] = True  # whether `from_encoder` takes a text encoder, vocabulary included
    label_heads: ClassVar[tuple[str, ...]] = ()  # the modules that turn a pair's summary into the task's logits
    hub_options: dict[str, Any] = {}  # those with which `name_or_path` was read

    base_model_prefix = "model"
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["EncoderLayer", "TextEmbeddings"]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # peft's last step in adding adapters, and the only one that a model sees
            for adapter, config in value.items():
                complete_adapter(self, adapter, config)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, ZeroLinear):
            init.zeros_(module.weight)
            init.zeros_(module.bias)
            return
        super()._init_weights(module)
        if reset_buffers := getattr(module, "reset_buffers", None):
            reset_buffers()
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding | nn.LayerNorm):
            return
        for name, parameter in module.named_parameters(recurse=False):
            if name == "scale":
                init.ones_(parameter)
            else:
                init.normal_(parameter, std=self.config.initializer_range)

    @property
    def idle_modules(self) -> tuple[str, ...]:
        """The parts that no loss reaches. They are kept to be handed on to other tasks."""
        return ()

    @property
    def works_untrained(self) -> bool:
        """Whether the weights that start at random have no part in the model's results until they are trained."""
        return False

    def _load_processor(self) -> Any:
        return PROCESSOR_MAPPING[type(self.config)].from_pretrained(self.name_or_path, **self.hub_options)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike[str] | None, **kwargs: Any) -> Any:
        """Load one of our checkpoints, a transformers ViLT repo, an original ViLT file or an Oscar folder.

        Takes transformers' usual arguments. A head that the checkpoint lacks starts from the nearest one it has.
        """
        if pretrained_model_name_or_path is None:
            return super().from_pretrained(None, **kwargs)
        adapter = kwargs.get("adapter_kwargs") or {}
        if "_adapter_model_path" in adapter:  # an Auto class names the base, and passes the adapter aside
            pretrained_model_name_or_path, kwargs["revision"] = adapter["_adapter_model_path"], adapter.get("revision")
        checkpoint = open_checkpoint(pretrained_model_name_or_path, **opening_options(kwargs))
        if checkpoint.model_type != cls.config_class.model_type:
            raise InputError(
                f"{checkpoint.name} holds a {checkpoint.model_type} model, which {cls.__name__} cannot load. "
                "Use vlp_hf.load."
            )
        return cls.from_checkpoint(checkpoint, **kwargs)

    @classmethod
    def from_encoder(
        cls,
        encoder: str | PathLike[str],
        dual_encoder: str | PathLike[str] | None = None,
        word_embeddings: str | PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A new model that starts from a pretrained single-modality `encoder`. Other arguments set the config.

        Args:
            dual_encoder: a SigLIP or CLIP model, whose frozen towers tie the image to words.
            word_embeddings: a BERT-like model whose text embeddings to take, for an `encoder` that has none.
        """
        hub_options, options = split_hub_options(kwargs)
        if name := next((name for name in WEIGHT_OPTIONS if options.get(name) is not None), None):
            raise InputError(f"from_encoder does not take {name}. Save those weights in a folder of their own.")
        of_others = for_any_repository(hub_options)
        towers = None if dual_encoder is None else read_towers(dual_encoder, **of_others)
        if towers is not None:
            options["dual_encoder_config"] = towers.config
        checkpoint = cls.read_encoder(encoder, options, **hub_options)
        if word_embeddings is not None:
            if cls.starts_from_text:
                raise InputError(f"{encoder} brings its own word embeddings. Leave word_embeddings out.")
            positions = options.get("max_position_embeddings", cls.config_class.max_position_embeddings)
            checkpoint = with_text_embeddings(checkpoint, read_bert(word_embeddings, **of_others), positions)
        if towers is not None:
            checkpoint = _with_towers(checkpoint, towers)
        model = cls.from_checkpoint(checkpoint, **hub_options, **options)
        backbone = kwargs.get("backbone", checkpoint.settings.get("backbone"))
        for source in filter(None, (backbone, word_embeddings, dual_encoder)):
            record_source(model.config, "started", source)
        return model

    @classmethod
    def read_encoder(cls, encoder: str | PathLike[str], settings: dict[str, Any], **hub_options: Any) -> Checkpoint:
        """The weights that this approach takes from `encoder`, for a model with the given config `settings`."""
        return read_bert(encoder, **hub_options)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, output_loading_info: bool = False, **kwargs: Any) -> Any:
        """Build this class from converted settings and weights."""
        hub_options, kwargs = split_hub_options(kwargs)
        kwargs = _for_transformers(kwargs)
        config = kwargs.pop("config", None)
        if isinstance(checkpoint, AdapterCheckpoint):
            config = _without_base_settings(config, checkpoint)
            checkpoint = cls._merge(checkpoint)
        if isinstance(config, str | PathLike):
            config = cls.config_class.from_pretrained(config)
        if isinstance(config, FusionConfig):
            config = cls.config_class.from_dict(config.to_dict(), attn_implementation=config._attn_implementation)
        else:  # None, or the foreign config that an Auto class has read
            config, kwargs = cls._configure(checkpoint, kwargs)
        weights = dict(checkpoint.weights)
        cls.adapt(weights, checkpoint.settings, config)
        fit_text_tables(weights, checkpoint.settings, config)
        allow_mismatch = kwargs.pop("ignore_mismatched_sizes", False)
        model, report = cls._from_weights(weights, config, **kwargs)
        own = {key.removeprefix("model.") for key, _ in model.named_parameters()}
        still_random = own.intersection(checkpoint.settings.get("untrained_weights", ()))
        model.mark_untrained(_check_loading(checkpoint, config, report, allow_mismatch) | still_random)
        model._remember(checkpoint, hub_options)
        return (model, report) if output_loading_info else model

    @classmethod
    def _merge(cls, adapter: AdapterCheckpoint) -> AdapterCheckpoint:
        """The same checkpoint, with the adapted model's weights in place of its base's."""
        approaches = FusionPreTrainedModel.__subclasses__()
        approach = next(each for each in approaches if each.config_class.model_type == adapter.model_type)
        adapted_class = next(each for each in approach.__subclasses__() if each.task == adapter.task)
        base = cls._merge(adapter.base) if isinstance(adapter.base, AdapterCheckpoint) else adapter.base
        config = cls.config_class(**adapter.settings)
        # A copy, as merging changes the weights in place.
        weights = {name: tensor.clone() for name, tensor in base.weights.items()}
        adapted_class.adapt(weights, base.settings, config)
        fit_text_tables(weights, base.settings, config)
        model, report = adapted_class._from_weights(weights, config, dtype=torch.float32)
        merged, replaced = merged_weights(model, adapter)
        prefix = "model." if adapter.task is None else ""
        fresh = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        lost = {key for key in fresh if key.partition(".")[0] not in replaced}  # nobody knows their values
        kept = {prefix + key: tensor for key, tensor in merged.items() if key not in lost}
        untrained = [key for key in base.settings.get("untrained_weights", ()) if key.partition(".")[0] not in replaced]
        return replace(adapter, settings=adapter.settings | {"untrained_weights": untrained}, read_weights=lambda: kept)

    @classmethod
    def _from_weights(cls, weights: Weights, config: PreTrainedConfig, **kwargs: Any) -> tuple[Self, dict[str, Any]]:
        """The model, and transformers' report of the weights that are missing or of another shape."""
        # Its table would list every head that changes hands, under the name None.
        with silenced("transformers.modeling_utils", "LOAD REPORT"):
            return super().from_pretrained(
                None,
                config=config,
                state_dict=weights,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **kwargs,
            )

    def _remember(self, checkpoint: Checkpoint, hub_options: dict[str, Any]) -> None:
        self.name_or_path = self.config.name_or_path = checkpoint.name
        self.hub_options = hub_options
        is_ours = checkpoint.whole and checkpoint.processor_settings is None
        if not (is_ours and Path(checkpoint.name).is_dir()):  # a folder of ours brings its own history
            record_source(self.config, "loaded" if checkpoint.whole else "started", checkpoint.name, **hub_options)
        elif checkpoint.task == self.task and not isinstance(checkpoint, AdapterCheckpoint):
            self.card_file = Path(checkpoint.name, hub_options.get("subfolder") or "", readme.FILE).absolute()

    @classmethod
    def _configure(cls, checkpoint: Checkpoint, kwargs: dict[str, Any]) -> tuple[PreTrainedConfig, dict[str, Any]]:
        settings = dict(checkpoint.settings)
        if "label2id" in kwargs:
            kwargs = {"id2label": {index: label for label, index in kwargs["label2id"].items()}} | kwargs
        saved_count = len(settings.get("id2label") or ())
        if checkpoint.task != cls.task or "id2label" in kwargs or kwargs.get("num_labels", saved_count) != saved_count:
            settings.pop("id2label", None)
            settings.pop("num_labels", None)
        if checkpoint.task != cls.task:
            settings.pop("problem_type", None)
        blank = cls.config_class()
        overrides = {key: value for key, value in kwargs.items() if hasattr(blank, key) and key not in _LOADER_OPTIONS}
        config = cls.config_class(**settings | overrides)
        config.label2id = {label: index for index, label in config.id2label.items()}
        return config, {key: value for key, value in kwargs.items() if key not in overrides}

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """Change, in place, the weights of a checkpoint from any task to suit this class and `config`."""


def is_fusion_model(model: object) -> TypeGuard[FusionPreTrainedModel]:
    """Whether this is one of our fusion models, and not a dual encoder or a detector."""
    return isinstance(model, FusionPreTrainedModel)


def _for_transformers(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that remain once the files are read. Those that could only bear on the reading are refused."""
    if name := next((name for name in _UNSUPPORTED_OPTIONS if kwargs.get(name) is not None), None):
        raise InputError(f"vlp_hf models do not take {name}. Remove it.")
    if kwargs.get("weights_only") is False:
        raise InputError("vlp_hf never runs a pickle's code. Remove weights_only=False.")
    return {name: value for name, value in kwargs.items() if name not in (*WEIGHT_OPTIONS, "adapter_kwargs")}


def _without_base_settings(config: Any, adapter: AdapterCheckpoint) -> Any:
    """For an adapter on the Hub, transformers reads the base's config, whose labels may be others."""
    return None if getattr(config, "name_or_path", None) == adapter.base.name and adapter.has_config else config


def _with_towers(checkpoint: Checkpoint, towers: Towers) -> Checkpoint:
    """An approach whose images are embedded outside the model has no place for the image tower, and leaves it."""
    weights = dict(checkpoint.weights)
    weights |= {f"model.text_tower.network.{key}": tensor for key, tensor in towers.text.items()}
    weights |= {f"model.visual_embedder.tower.network.{key}": tensor for key, tensor in towers.vision.items()}
    return replace(checkpoint, read_weights=lambda: weights)


def _check_loading(
    checkpoint: Checkpoint, config: FusionConfig, report: dict[str, Any], allow_mismatch: bool
) -> frozenset[str]:
    """Refuse a checkpoint that does not fit its config. Returns the weights that start at random."""
    if report["mismatched_keys"] and not allow_mismatch:
        key, stored, wanted = min(report["mismatched_keys"])
        raise InputError(
            f"{checkpoint.name} has {key} of shape {list(stored)}, but the config asks for {list(wanted)}."
        )
    missing = {key.removeprefix("model.") for key in report["missing_keys"] if not key.endswith(_TRAINING_ONLY)}
    if checkpoint.whole and (lost := sorted(key for key in missing if key.startswith(_TRUNK))):
        raise InputError(f"{checkpoint.name} lacks {len(lost)} of the model's weights, such as {lost[0]}.")
    left_out = tuple(f"{prefix}encoder.layers.{config.num_hidden_layers}." for prefix in ("", "model."))
    has_own_depth = config.num_hidden_layers == checkpoint.settings.get("num_hidden_layers")
    if checkpoint.whole and has_own_depth and any(key.startswith(left_out) for key in report["unexpected_keys"]):
        raise InputError(
            f"{checkpoint.name} has more layers than the {config.num_hidden_layers} that its config gives."
        )
    fresh = missing | {key.removeprefix("model.") for key, *_ in report["mismatched_keys"]}
    if checkpoint.whole and fresh:
        parts = ", ".join(sorted({key.partition(".")[0] for key in fresh}))
        logger.warning("%s has no %s: train the model before you use it.", checkpoint.name, parts)
    return frozenset(fresh)

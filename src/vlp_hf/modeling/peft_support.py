"""Working with peft: an adapter trains and saves the model's head, labels and processor, and loads as a whole model.

peft is imported only once it is in use.
"""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn
from transformers import PreTrainedConfig, ProcessorMixin
from transformers.utils import is_peft_available

from vlp_hf.checkpoints.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, TASK_SETTING, AdapterCheckpoint
from vlp_hf.checkpoints.checkpoint import Weights
from vlp_hf.errors import InputError
from vlp_hf.hub import remote_code

if TYPE_CHECKING:
    from peft import PeftConfig

    from vlp_hf.modeling.pretrained import FusionPreTrainedModel


def complete_adapter(model: "FusionPreTrainedModel", name: str, config: "PeftConfig") -> None:
    """Called once peft has added the adapter `name`. peft knows a head only by transformers' names for one."""
    saver = _ConfigSaver(config, model.config, type(model).__name__, model.task, model.find_processor())
    config.save_pretrained = saver  # type: ignore[method-assign, assignment]
    is_new = not config.inference_mode and config.auto_mapping is None  # a saved one holds what it holds
    if is_new and hasattr(config, "modules_to_save"):
        _train_heads(model, name, config)


def _train_heads(model: "FusionPreTrainedModel", name: str, config: "PeftConfig") -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    random_parts = {weight.partition(".")[0] for weight in model.untrained_weights}
    for part, head in list(model.named_children()):
        if isinstance(head, ModulesToSaveWrapper) or not (part in model.label_heads or part in random_parts):
            continue
        for path, layer in list(head.named_modules()):
            if isinstance(layer, BaseTunerLayer):  # a head that is trained whole needs no adapter
                layer.merge()
                head.set_submodule(path, layer.get_base_layer())
        wrapper = ModulesToSaveWrapper(head, name)
        wrapper.set_adapter(name)
        setattr(model, part, wrapper.train(head.training))
        config.modules_to_save = [*(config.modules_to_save or ()), part]


@dataclass
class _ConfigSaver:
    """Stands for an adapter config's `save_pretrained`, the one step of peft's saving that is told the folder."""

    adapter_config: "PeftConfig"
    config: PreTrainedConfig
    architecture: str
    task: str | None
    processor: ProcessorMixin | None

    def __call__(self, folder: str | PathLike[str], **options: Any) -> None:
        type(self.adapter_config).save_pretrained(self.adapter_config, str(folder), **options)
        if any(Path(folder).glob("model*.safetensors")):  # the config there is that model's
            return
        config = self.config.from_dict(
            self.config.to_dict() | {TASK_SETTING: self.task, "architectures": [self.architecture]}
        )
        config.auto_map = remote_code.auto_map("AutoConfig", "AutoProcessor", "AutoImageProcessor")
        config.save_pretrained(folder)
        remote_code.save(folder)
        if self.processor is not None:
            self.processor.save_pretrained(folder)


def merged_weights(model: nn.Module, adapter: AdapterCheckpoint) -> tuple[Weights, list[str]]:
    """The weights of the base `model` with the adapter's merged in, and the parts that the adapter replaces whole."""
    if not is_peft_available():
        raise InputError(f"{adapter.name} holds adapter weights, which need peft. Run: pip install peft")
    from peft import PeftModel

    repository = adapter.repository
    repository.require(ADAPTER_CONFIG)
    try:
        adapted = PeftModel.from_pretrained(model, repository.require(ADAPTER_WEIGHTS).parent, torch_device="cpu")
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{adapter.name} does not fit its base {adapter.base.name}: {cause} "
            "If it has other labels, save the model's config.json beside it."
        ) from error
    replaced = list(getattr(adapted.active_peft_config, "modules_to_save", None) or ())
    return adapted.merge_and_unload().state_dict(), replaced

"""What the code assumes of itself and of the libraries that it builds on."""

import doctest
import inspect
import pkgutil
import re
from operator import attrgetter

import pytest
import tiny
import torch
import transformers

import vlp_hf
from vlp_hf import zoo
from vlp_hf.checkpoints.repository import Repository
from vlp_hf.data.schema import COLUMNS
from vlp_hf.pipelines import PIPELINES
from vlp_hf.tasks import TASKS, task_of_weights
from vlp_hf.training import Trainer
from vlp_hf_cli import main

PRIVATE_NAMES = [
    "transformers:Trainer._get_collator_with_removed_columns",
    "transformers:Trainer._get_output_dir",
    "transformers:Trainer._get_train_sampler",
    "transformers:PreTrainedModel._from_config",
    "transformers:PreTrainedModel._init_weights",
    "transformers:PreTrainedConfig._attn_implementation",
    "transformers:Pipeline._load_processor",
    "transformers:Pipeline._sanitize_parameters",
    "huggingface_hub:_CACHED_NO_EXIST",
    "torch.nn:Conv2d._conv_forward",
]
ONEDNN_OPERATORS = ["mkldnn._linear_pointwise", "onednn.qlinear_prepack", "onednn.qlinear_pointwise"]


@pytest.mark.parametrize("name", tiny.TASKS)
def test_each_tasks_description_fits_its_classes(name):
    task = TASKS[name]
    model, _ = tiny.create("vilt", name)
    assert task_of_weights(model.state_dict()) == name
    assert all(name in zoo.approach_named(approach).model_classes for approach in tiny.APPROACHES)
    assert all(name in PIPELINES[pipeline].model_tasks() for pipeline in (*task.pipelines, task.example[0]))
    assert task.data_task in COLUMNS and callable(task.predict)


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_the_private_names_that_we_use_exist(name):
    owner, attribute = re.fullmatch(r"(.+)[.:](\w+)", name).groups()
    assert hasattr(pkgutil.resolve_name(owner), attribute)


def test_the_private_operators_that_we_use_exist():
    names = ["aten._scaled_dot_product_flash_attention_for_cpu"]
    names += ONEDNN_OPERATORS if torch.backends.mkldnn.is_available() else []
    assert all(attrgetter(name)(torch.ops).overloads() for name in names)


def test_the_trainers_private_overrides_are_still_called():
    own_helpers = {"_fit_to_model", "_plan_step", "_push", "_require_finite", "_whole_model"}
    overrides = {name for name in vars(Trainer) if name.startswith("_") and not name.endswith("__")} - own_helpers
    source = inspect.getsource(transformers.Trainer)
    assert overrides and all(f"self.{name}(" in source for name in overrides)
    assert all(f"self.{name} =" in source for name in ("_train_batch_size", "_created_lr_scheduler"))
    assert "self._n_gpu" in inspect.getsource(transformers.TrainingArguments)


def test_a_foreign_checkpoints_weights_are_read_once_for_a_prediction(tmp_path, monkeypatch):
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "intermediate_size": 8}
    transformers.ViltForQuestionAnswering(transformers.ViltConfig(**sizes)).save_pretrained(tmp_path)
    vlp_hf.word_tokenizer(["what"]).save_pretrained(tmp_path)
    tiny.images()[0].save(tmp_path / "photo.png")
    reads, read = [], Repository.read_weights
    monkeypatch.setattr(Repository, "read_weights", lambda *arguments: reads.append(arguments) or read(*arguments))
    vlp_hf.ViLTConfig.from_pretrained(tmp_path)
    assert not reads
    assert main(["predict", str(tmp_path), str(tmp_path / "photo.png"), "-q", "what"]) == 0
    assert len(reads) == 1


@pytest.mark.parametrize(
    "documented",
    [vlp_hf.load, vlp_hf.create, vlp_hf.pipeline, *(zoo.approach_named("vilt").model_class(t) for t in tiny.TASKS)],
)
def test_the_examples_in_docstrings_run(documented):
    documented = documented.__bases__[-1] if inspect.isclass(documented) else documented
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, None)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed

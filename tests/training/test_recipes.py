"""The papers' recipes at a tiny size, and mistakes in recipes."""

import math
from functools import cache

import pytest
import tiny
import torch
from training import runs

from vlp_hf import InputError
from vlp_hf.training import load_recipe, shipped_recipes, train
from vlp_hf.training.arguments import parse_settings

PAPERS = [
    name
    for name in shipped_recipes()
    if name.split("/")[0] in ("vilt", "pixel_bert", "vinvl") and "/small_" not in name
]


@pytest.fixture(scope="module")
def run_tiny(tmp_path_factory):
    """Runs a recipe with its own task, objectives, groups and schedule, on a tiny model and the drawn scenes."""
    folder = tmp_path_factory.mktemp("papers")
    tiny.region_source().save_pretrained(folder / "detector")
    models = {
        "vilt": {"config": {"image_size": 64}},
        "pixel_bert": {"config": tiny.BACKBONE | {"backbone_kwargs": {"channels": [8] * 4}}, "processor": {"size": 64}},
        "vinvl": {"processor": {"region_source": folder / "detector"}},
    }
    data = {"source": "scenes", "options": {"size": 4}, "train_split": "train", "eval_split": "train", "mix": []}
    training = {"max_steps": 2, "per_device_train_batch_size": 2, "logging_steps": 1, "save_strategy": "no"}

    @cache
    def run(name):
        approach = name.split("/")[0]
        recipe = load_recipe(name, runs.overrides(output_dir=folder / name, global_batch_size=4))
        if recipe.task == "pretraining":
            start = models[approach] | {"encoder": None, "tokenizer": "scenes"}
            changes = runs.overrides(model=start, model__config=runs.TINY_MODEL)
        else:
            changes = runs.overrides(model__checkpoint=run(f"{approach}/pretraining")["output_dir"])
        recipe.model = load_recipe(name, changes).model
        recipe.model.get("config", {}).get("backbone_kwargs", {}).pop("layers", None)
        recipe.data |= data | {"min_answer_count": 1, "cache_dir": str(folder)}
        recipe.training |= training | {"dataloader_num_workers": 0, "bf16": False}
        return train(recipe)

    return run


def test_every_approach_has_a_recipe_for_every_task():
    tasks = ("pretraining", "vqa", "reasoning", "retrieval", "captioning")
    assert {f"{approach}/{task}" for approach in ("vilt", "pixel_bert", "vinvl") for task in tasks} <= set(PAPERS)


@pytest.mark.parametrize("name", PAPERS)
def test_paper_recipe_runs(name, run_tiny):
    results = run_tiny(name)
    assert results["steps"] == 2 and math.isfinite(results["loss"])
    assert any(key.startswith("eval_") for key in results)


def test_mixed_precision_with_checkpointing_follows_the_plain_run(tmp_path):
    plain = train(runs.recipe(tmp_path / "plain"))
    lean = train(runs.recipe(tmp_path / "lean", training__bf16=True, training__gradient_checkpointing=True))
    assert lean["loss"] != plain["loss"] and lean["loss"] == pytest.approx(plain["loss"], rel=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"global_batchsize": 8}, "Did you mean global_batch_size"),
        ({"training__lerning_rate": 1}, "Did you mean learning_rate"),
        ({"data__shard": []}, "Did you mean shards"),
        ({"collator__randaugmnet": True}, "Did you mean randaugment"),
        ({"model__config__hiden_size": 8}, "Did you mean hidden_size"),
        ({"optimizer__lr_drop": []}, "Did you mean lr_drops"),
        ({"training__per_device_eval_batch_size": 4}, "Use evaluation.batch_size"),
        ({"training__resume_from_checkpoint": "run"}, "resume_from_checkpoint has no effect"),
        ({"optimizer__lr_drops": [0.5]}, "replaces training.lr_scheduler_type"),
        ({"optimizer__warmup_start": 0.5}, "warmup_start has no effect"),
        ({"optimizer__momentum": 0.5}, "momentum has no effect"),
        ({"data__weights": [1]}, "weights has no effect"),
        ({"data__min_answer_count": 2}, "pretraining has no answers"),
        ({"task": "vaq"}, "Did you mean vqa"),
        ({"training__learning_rate": "fast"}, "training.learning_rate"),
        ({"collator__mask_probability": "some"}, "collator.mask_probability"),
        ({"training__per_device_train_batch_size": 0}, "must be above 0"),
        ({"global_batch_size": 8, "training__gradient_accumulation_steps": 2}, "only one of them"),
        ({"data__shards": ["https://127.0.0.1/0.tar"]}, "URLs are not fetched"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(runs.recipe(tmp_path / "run", **changes))
    assert not (tmp_path / "run").exists()


def test_pretraining_without_an_objective_is_refused(tmp_path):
    with pytest.raises(InputError, match="Every objective has the weight 0"):
        train(
            load_recipe("scenes/vilt", [f"output_dir={tmp_path}", "model.config.mlm_weight=0", "data.options.size=2"])
        )


@pytest.mark.parametrize(
    "text", ["training: {seed: 1}\ntask: vqa\ntraining: {max_steps: 1}", "data:\n  source: a\n  source: b"]
)
def test_a_key_that_is_given_twice_is_refused_with_its_lines(text, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=r"recipe\.yaml.* is on line \d and again on line 3"):
        load_recipe(tmp_path / "recipe.yaml")


def test_every_shipped_recipe_passes_the_checks():
    assert all(parse_settings(load_recipe(name)) for name in shipped_recipes())


def test_automatic_precision_is_float16_on_a_gpu_without_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for has_bf16 in (True, False):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation, answer=has_bf16: answer)
        settings = parse_settings(load_recipe("my_questions"))
        assert (settings["bf16"], settings.get("fp16", False)) == (has_bf16, not has_bf16)


@pytest.mark.parametrize("separator", ",;|#-:/&*>")
def test_a_lone_mark_in_an_override_is_text(separator):
    recipe = load_recipe("my_labels", [f"data.options.answer_separator={separator}"])
    assert recipe.data["options"]["answer_separator"] == separator

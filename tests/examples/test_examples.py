"""The scripts and notebooks, at tiny size."""

import json
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import timm
import tiny
import torch
from huggingface_hub import ModelCard

import vlp_hf

EXAMPLES = Path(__file__).parents[2] / "examples"
NEW_VILT = json.dumps(tiny.ENCODER | {"image_size": 64, "patch_size": 16})
SCRIPTS = {
    "pretraining": [
        "--tokenizer",
        "runs/vqa",
        "--config",
        NEW_VILT,
        "--dataset",
        "captions.csv",
        "--eval_split",
        "train",
    ],
    "vqa": ["--model_name_or_path", "runs/vinvl-pretraining"],
    "reasoning": ["--model_name_or_path", "runs/pixel_bert-pretraining"],
    "retrieval": ["--model_name_or_path", "runs/vilt-pretraining"],
    "captioning": ["--model_name_or_path", "runs/vilt-pretraining"],
    "masked_lm": ["--model_name_or_path", "runs/pixel_bert-pretraining"],
    "detection": ["--backbone", "resnet", "--shortest_edge", "64", "--regions_per_image", "2"],
}
NOTEBOOKS = {
    "own_labels": "SCENES, OVERRIDES = 4, ['model.checkpoint=runs/vqa', 'training.max_steps=2']",
    "inference": "",
    "fine_tune_on_csv": "STEPS, SCENES = 2, 4",
    "compare_approaches": "QUICK = True",
}


@pytest.fixture
def run(workplace, monkeypatch):
    def run(name, *arguments):
        tiny_size = [
            "--output_dir",
            "out",
            "--max_steps",
            "2",
            "--max_samples",
            "4",
            "--per_device_train_batch_size",
            "2",
            "--use_cpu",
        ]
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *tiny_size, *arguments])
        runpy.run_path(str(EXAMPLES / f"run_{name}.py"), run_name="__main__")

    return run


def test_no_example_is_left_out():
    assert {path.stem.removeprefix("run_") for path in EXAMPLES.glob("run_*.py")} == {*SCRIPTS, "vqa_lora"}
    assert {path.stem for path in EXAMPLES.glob("notebooks/*.ipynb")} == set(NOTEBOOKS)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_trains_scores_and_pushes(name, run):
    if name == "detection":
        timm.models.save_for_hf(timm.create_model("resnet18"), "resnet", safe_serialization=True)
    run(name, *SCRIPTS[name], "--do_eval", "--push_to_hub", "--hub_strategy", "end")
    assert vlp_hf.pipeline(model="me/out").model.task == name
    assert "loss" in [result.metric_type for result in ModelCard.load("me/out").data.eval_results]


def test_lora_changes_only_the_adapted_layers_and_the_head(run):
    run("vqa_lora", "--model_name_or_path", "runs/vqa", "--dataset", "questions.csv")
    before, after = (vlp_hf.load(folder)[0].state_dict() for folder in ("runs/vqa", "out"))
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert {key.split(".")[-2] for key in changed if key.startswith("model.")} == {"query", "value"}
    assert "answer_head.dense.weight" in changed


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_shows_pictures(name, workplace):
    notebook = nbformat.read(EXAMPLES / "notebooks" / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += "\n" + NOTEBOOKS[name]
    nbclient.execute(notebook)
    assert any("image/png" in output.get("data", ()) for output in notebook.cells[-1].outputs)

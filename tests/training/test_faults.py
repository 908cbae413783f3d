"""Kills, full disks, damaged checkpoints, bad images and diverging runs."""

import csv
import json
import os
import shutil
import signal
import struct
import sys
import zlib

import pytest
import tiny
import torch
from training import runs

import vlp_hf
from vlp_hf import InputError
from vlp_hf.training import Trainer, evaluate, train


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(runs.recipe(folder))
    return folder


def interrupted(finished, folder, step):
    """A copy of a run as it stood after the checkpoint of `step`."""
    shutil.copytree(finished / f"checkpoint-{step}", folder / f"checkpoint-{step}")
    shutil.copy(finished / "training_recipe.yaml", folder)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(unbroken, tmp_path):
    moments = [
        ("os.rename", ".training_recipe"),  # claiming the folder
        ("open", "checkpoint-2/trainer_state.json"),  # in the first save
        ("os.rename", "checkpoint-4/.whole"),  # just before a seal
        ("os.remove", "optimizer.pt"),  # while an old checkpoint is deleted
        ("open", f"{tmp_path}/trainer_state.json"),  # in the final save
    ]
    for moment in moments:
        assert runs.launch(1, runs.train_until_killed, runs.recipe(tmp_path), *moment) == [-signal.SIGKILL]
    assert train(runs.recipe(tmp_path))["steps"] == 8
    runs.assert_same_weights(tmp_path, unbroken)


@pytest.mark.parametrize("streamed", [False, True])
def test_two_processes_with_workers_resume_in_a_later_epoch(streamed, tmp_path):
    shards = runs.write_shards(tmp_path / "shards", 4, 6, damaged=[5]) if streamed else []
    training = {"max_steps": 15, "save_steps": 13, "dataloader_num_workers": 2 * streamed}
    changes = {f"training__{name}": value for name, value in training.items()} | {"data__shards": shards}
    changes |= {"data__max_unreadable": 0.2, "training__per_device_train_batch_size": 3}
    whole = runs.launch(2, train, runs.recipe(tmp_path / "whole", **changes))[0]
    folder = interrupted(tmp_path / "whole", tmp_path / "resumed", 13)
    resumed = runs.launch(2, train, runs.recipe(folder, **changes))[0]
    runs.assert_same_weights(folder, tmp_path / "whole")
    assert resumed.get("skipped_rows") == whole.get("skipped_rows") and ("skipped_rows" in whole) == streamed


def test_a_full_disk_leaves_the_previous_checkpoint_good(unbroken, tmp_path):
    changes = {"training__save_total_limit": 1}
    before = contents(interrupted(unbroken, tmp_path, 6) / "checkpoint-6")
    sizes = [(unbroken / "checkpoint-8" / name).stat().st_size for name in ("model.safetensors", "optimizer.pt")]
    for size in sizes:
        (error,) = runs.launch(1, runs.train_on_a_full_disk, runs.recipe(tmp_path, **changes), size - 100)
        assert "checkpoint-8" in str(error) and "free space" in str(error)
        assert contents(tmp_path / "checkpoint-6") == before and not (tmp_path / "checkpoint-8").exists()
    train(runs.recipe(tmp_path, **changes))
    runs.assert_same_weights(tmp_path, unbroken)


def test_a_truncated_checkpoint_is_refused_by_name(unbroken, tmp_path):
    os.truncate(interrupted(unbroken, tmp_path, 6) / "checkpoint-6" / "optimizer.pt", 1000)
    with pytest.raises(InputError, match=r"optimizer\.pt has 1,000 bytes"):
        train(runs.recipe(tmp_path))


def test_a_starting_checkpoint_that_is_mismatched_or_truncated_is_refused(unbroken, tmp_path):
    start = shutil.copytree(unbroken / "checkpoint-8", tmp_path / "start")
    with pytest.raises(InputError, match="the config asks for"):
        train(runs.recipe(tmp_path / "run", model__checkpoint=start, model__config__intermediate_size=8))
    os.truncate(start / "model.safetensors", 5000)
    with pytest.raises(InputError, match=r"model\.safetensors"):
        train(runs.recipe(tmp_path / "run", model__checkpoint=start))


def test_no_folder_is_overwritten_unasked(unbroken, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "notes.txt").write_text("mine")
    causes = {
        unbroken: "finished run",
        tmp_path / "notes": "other files",
        interrupted(unbroken, tmp_path / "other", 6): "another training.learning_rate",
    }
    for folder, cause in causes.items():
        before = contents(folder)
        with pytest.raises(InputError, match=cause):
            train(runs.recipe(folder, training__learning_rate=0.5))
        assert contents(folder) == before
    train(runs.recipe(tmp_path / "other", overwrite=True, training__max_steps=1))
    assert [path.name for path in (tmp_path / "other").glob("checkpoint-*")] == ["checkpoint-1"]


def table(folder, name, num_bad):
    """Twenty rows, of which the first have a missing or a truncated image in turn."""
    rows = [("image", "caption")]
    for number, (image, caption) in enumerate(runs.pictures()[:20]):
        if number >= num_bad or number % 2:
            (folder / f"{name}{number}.png").write_bytes(image[:60] if number < num_bad else image)
        rows.append((f"{name}{number}.png", caption))
    with (folder / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / f"{name}.csv"


def on_table(folder, num_bad, **changes):
    recipe = runs.recipe(folder / "run", data__source=table(folder, "train", num_bad), **changes)
    recipe.data["options"] = {}
    return recipe


def test_pretraining_skips_and_lists_bad_images_and_keeps_the_ranks_in_step(tmp_path):
    changes = {"training__per_device_train_batch_size": 1, "training__max_steps": 10, "data__max_unreadable": 0.2}
    first, second = runs.launch(2, train, on_table(tmp_path, 4, **changes))
    assert first["skipped_rows"] == second["skipped_rows"] == 4
    causes = json.loads((tmp_path / "run" / "unreadable_images.json").read_text())["images"]
    assert [f"train{number}.png" in cause for number, cause in enumerate(sorted(causes))] == [True] * 4


def test_pretraining_skips_images_that_extraction_could_not_read(tmp_path):
    tiny.region_source().save_pretrained(tmp_path / "detector")
    changes = {"data__cache_dir": tmp_path, "data__max_unreadable": 0.2, "training__max_steps": 5}
    model = {"approach": "vinvl", "processor": {"region_source": tmp_path / "detector"}}
    recipe = on_table(tmp_path, 4, name="scenes/_pretraining", model=model, collator__randaugment=False, **changes)
    with pytest.warns(match="4 unreadable"):
        assert train(recipe)["skipped_rows"] == 4


def test_too_many_bad_images_stop_every_rank(tmp_path):
    for error in runs.launch(2, train, on_table(tmp_path, 6)):
        assert "over the limit of 5.0%" in str(error) and "unreadable_images.json" in str(error)


def test_fine_tuning_stops_at_a_bad_image_in_one_line(tmp_path):
    recipe = on_table(tmp_path, 2, task="captioning", training__dataloader_num_workers=1)
    recipe.data["options"] = {"missing_images": "skip"}
    with pytest.warns(match="Skipped 1"), pytest.raises(InputError, match=r"^Cannot read the image \S+train1.png.*$"):
        train(recipe)


def test_evaluation_never_drops_a_row(unbroken, tmp_path):
    with pytest.raises(InputError, match=r"val0\.png"):
        evaluate(unbroken, table(tmp_path, "val", 2), data_options={"missing_images": "keep"})


@pytest.mark.parametrize("name", ["loss", "gradient"])
def test_a_non_finite_step_is_named_and_not_taken(name, tmp_path):
    model, processor = tiny.create("vilt", "vqa")
    collator = vlp_hf.QuestionAnsweringCollator(processor, model.config)
    trainer = Trainer(model, runs.arguments(tmp_path, max_steps=5), collator, tiny.rows("vqa"))

    def spoil(tensor):
        return tensor * torch.nan if trainer.state.global_step == 2 else tensor

    if name == "loss":
        model.answer_head.register_forward_hook(lambda _, __, logits: spoil(logits))
    else:
        model.model.pooler.bias.register_hook(spoil)
    with pytest.raises(InputError, match=f"The {name} is nan at step 3"):
        trainer.train()
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(("task", "off"), [("retrieval", "match_weight"), ("masked_lm", "mlm_weight")])
def test_a_head_that_pretraining_left_out_does_not_answer(task, off, tmp_path):
    train(runs.recipe(tmp_path, training__max_steps=1, **{f"model__config__{off}": 0}))
    with pytest.raises(InputError, match="no trained"):
        evaluate(tmp_path, "scenes", task)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
def test_oversized_inputs_are_refused_under_a_cap_on_memory_and_time():
    png = runs.pictures()[0][0]
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + png[24:29]
    huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    ((pixels, text, regions),) = runs.launch(1, runs.refusals_under_a_cap, huge)
    assert "150,000,000 pixels" in str(pixels) and "1,000,000" in str(text) and "limit of 8,192" in str(regions)

"""A run owns its folder and nothing else, and knows its data and its answers."""

import json
import shutil

import pytest
import tiny
import torch
import transformers
from PIL import Image
from training import runs

import vlp_hf
from vlp_hf import InputError
from vlp_hf.training import load_recipe, train
from vlp_hf.training.folder import RunFolder
from vlp_hf.training.sampling import ImageGroupSampler

COLOURS = ["red", "red", "green", "blue"]


def write_table(folder, answers=COLOURS):
    lines = [f"{number}.png,what color is the cross ?,{answer}" for number, answer in enumerate(answers)]
    (folder / "table.csv").write_text("\n".join(["image,question,answer", *lines]))


@pytest.fixture
def project(tmp_path):
    """A folder with photos, their table and a model that knows red, blue and two."""
    for number, colour in enumerate(COLOURS):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{number}.png")
    write_table(tmp_path)
    for part in tiny.create("vilt", "vqa", num_hidden_layers=1):
        part.save_pretrained(tmp_path / "start")
    return tmp_path


def recipe(project, **changes):
    training = {"max_steps": 2, "save_steps": 1, "per_device_train_batch_size": 2, "bf16": False, "disable_tqdm": True}
    settings = {"output_dir": project / "run", "model__checkpoint": project / "start", "training": training}
    return load_recipe("my_questions", runs.overrides(**settings | {"data__source": project / "table.csv"} | changes))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stop_after_one_step(project):
    train(recipe(project))
    shutil.rmtree(project / "run" / "checkpoint-2")
    (project / "run" / "results.json").unlink()


@pytest.mark.parametrize("answers", [["green", "red", "red", "blue"], COLOURS[:3]])
def test_a_run_does_not_resume_on_other_rows(answers, project):
    stop_after_one_step(project)
    write_table(project, answers)
    before = contents(project / "run")
    with pytest.raises(InputError, match=r"training rows have changed.*model\.checkpoint=\S+checkpoint-1"):
        train(recipe(project))
    assert contents(project / "run") == before


def test_a_run_resumes_after_a_photo_is_mended_but_never_under_other_labels(project):
    stop_after_one_step(project)
    Image.new("RGB", (64, 64), "darkred").save(project / "0.png")
    assert train(recipe(project))["steps"] == 2

    (project / "run" / "results.json").unlink()
    tiny.create("vilt", "vqa", num_hidden_layers=1, id2label={0: "blue", 1: "red"})[0].save_pretrained(
        project / "start"
    )
    with pytest.raises(InputError, match="labels have changed"):
        train(recipe(project))


def test_the_home_folder_is_guarded_like_any_other(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    monkeypatch.setenv("USERPROFILE", str(project))
    written = recipe(project, output_dir="~/start", model__checkpoint="~/start")
    assert written.model["checkpoint"] == str(project / "start")
    written.output_dir = "~/start"
    with pytest.raises(InputError, match="finished run or other files"):
        train(written)


def test_a_second_run_cannot_enter_a_folder_in_use(project, monkeypatch):
    folder, refusals = RunFolder(project / "run", recipe(project)), []

    class Intruder(transformers.TrainerCallback):
        def on_save(self, *args, **kwargs):
            with pytest.raises(InputError) as refusal, folder.locked():
                pass
            refusals.append("Another run is training" in str(refusal.value))

    with folder.locked(), pytest.raises(InputError, match="Another run is training"):
        train(recipe(project, overwrite=True))
    monkeypatch.setattr(transformers.trainer, "DEFAULT_CALLBACKS", [*transformers.trainer.DEFAULT_CALLBACKS, Intruder])
    assert train(recipe(project))["steps"] == 2 and refusals == [True, True]


@pytest.mark.parametrize("name", ["config.json", "results.json", "checkpoint-7/notes.txt", "model.safetensors"])
def test_overwriting_never_replaces_a_file_of_the_users(name, project):
    (project / "run" / name).parent.mkdir(parents=True)
    (project / "run" / name).write_text("mine")
    with pytest.raises(InputError, match="which no recipe wrote"):
        train(recipe(project, overwrite=True))
    assert contents(project / "run") == {project / "run" / name: b"mine"}


def test_overwriting_and_rotation_delete_only_what_a_run_wrote(project):
    run = project / "run"
    train(recipe(project))
    for start in (run, run / "checkpoint-1"):
        with pytest.raises(InputError, match=r"would destroy .* this run's model\.checkpoint"):
            train(recipe(project, overwrite=True, model__checkpoint=start))
    shutil.copytree(run / "checkpoint-1", run / "checkpoint-1-best")
    (run / "checkpoint-1" / "notes.txt").write_text("mine")
    kept = contents(run / "checkpoint-1-best")
    train(recipe(project, overwrite=True, training__save_total_limit=1))
    assert contents(run / "checkpoint-1") == {run / "checkpoint-1" / "notes.txt": b"mine"}
    assert contents(run / "checkpoint-1-best") == kept


def test_no_token_reaches_the_disk(project):
    secret = "hf_" + "secret" * 6
    settings = recipe(project, training__hub_token=secret)
    train(settings)
    assert not [path for path, content in contents(project / "run").items() if secret.encode() in content]
    settings.data["options"] = {"token": secret}
    assert secret not in json.dumps(settings.described())


@pytest.mark.parametrize(("fresh", "answers"), [(False, "red blue two green"), (True, "red blue green")])
def test_fine_tuning_keeps_the_answers_that_the_model_knew(fresh, answers, project):
    train(recipe(project, data__fresh_answers=fresh, training__learning_rate=0))
    before, after = (vlp_hf.load(project / name)[0] for name in ("start", "run"))
    assert list(after.config.id2label.values()) == answers.split()
    torch.testing.assert_close(after.answer_head.output.weight[:2], before.answer_head.output.weight[:2])


def test_the_best_model_and_the_plateau_follow_the_tasks_own_score(project):
    training = {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
    changes = {f"training__{name}": value for name, value in training.items()} | {"data__eval_split": "train"}
    results = train(recipe(project, training__lr_scheduler_type="reduce_lr_on_plateau", **changes))
    state = json.loads((project / "run" / "trainer_state.json").read_text())
    best = max(entry["eval_accuracy"] for entry in state["log_history"] if "eval_accuracy" in entry)
    assert results["eval_accuracy"] == state["best_metric"] == best
    assert torch.load(project / "run" / "checkpoint-2" / "scheduler.pt")["mode"] == "max"
    with pytest.raises(InputError, match=r"metric_for_best_model is loss\. Choose from accuracy"):
        train(recipe(project, overwrite=True, training__metric_for_best_model="loss", **changes))


def test_a_run_says_once_how_many_rows_it_cuts(project):
    with (project / "table.csv").open("a") as file:
        file.write(f"\n0.png,{'a red circle ' * 20},red")
    with pytest.warns(UserWarning) as caught:
        assert train(recipe(project, training__max_steps=3))["truncated_rows"] == 1
    assert [str(each.message)[:11] for each in caught if "tokens" in str(each.message)] == ["1 of 5 rows"]


def test_batches_hold_many_images_of_like_shape_and_differ_between_epochs():
    image_ids = [row // 8 for row in range(800)]
    sampler = ImageGroupSampler(image_ids, 16, aspect_ratio=lambda row: [0.6, 1.3][row // 8 % 2] + row / 8000)
    epochs = []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        images = [image_ids[row] for row in sampler]
        epochs.append([frozenset(images[start : start + 16]) for start in range(0, 800, 16)])
    assert sum(map(len, epochs[0])) / 50 > 13
    assert all(len({image % 2 for image in batch}) == 1 for batch in epochs[0])
    assert not set(epochs[0]) & set(epochs[1])

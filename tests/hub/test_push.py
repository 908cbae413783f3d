"""Pushing with the real client, and loading back."""

import json
import subprocess
import sys
from functools import partial

import aligned
import pytest
import tiny
import transformers
from hub.stand_in import TOKEN
from huggingface_hub import ModelCard, constants

import vlp_hf
from vlp_hf import InputError
from vlp_hf.training import Trainer
from vlp_hf_cli import main

APPROACHES = ["vilt", "pixel_bert", "vinvl"]
QUESTION = "what color is the cross ?"
approx = partial(pytest.approx, abs=1e-6)

# It never imports the package by name.
NEW_PROCESS = """
import json, sys, transformers
way, photo, question, *repos = sys.argv[1:]
answers = {}
for repo in repos:
    if way == "pipeline":
        pipe = transformers.pipeline("visual-question-answering", repo, trust_remote_code=True)
    elif way == "image_processor":
        assert transformers.AutoImageProcessor.from_pretrained(repo, trust_remote_code=True).size["shortest_edge"] == 64
        pipe = transformers.pipeline("vqa", repo)
    else:
        processor = transformers.AutoProcessor.from_pretrained(repo, trust_remote_code=True)
        model = transformers.AutoModelForVisualQuestionAnswering.from_pretrained(repo, trust_remote_code=True)
        pipe = transformers.pipeline("vqa", model, processor=processor)
    answers[repo] = pipe(photo, question)
pipe.save_pretrained("again")
print(json.dumps({"answers": answers, "modules": sorted(sys.modules)}))
"""


def trainer_for(approach, folder, **arguments):
    model, processor = tiny.create(approach, "vqa")
    settings = {"max_steps": 2, "remove_unused_columns": False, "use_cpu": True, "disable_tqdm": True}
    return Trainer(
        model,
        transformers.TrainingArguments(folder, **settings | arguments),
        vlp_hf.QuestionAnsweringCollator(processor, model.config),
        tiny.rows("vqa", processor),
        tiny.rows("vqa", processor),
        processor,
    )


def answers(model, **options):
    return scores(vlp_hf.pipeline("visual-question-answering", model, **options)(tiny.images()[0], QUESTION))


def scores(results):
    return {each["answer"]: each["score"] for each in results}


def assert_clean(files, folder):
    assert {"README.md", "config.json", "model.safetensors", "processor_config.json", "tokenizer.json"} <= set(files)
    assert all(path.endswith((".json", ".safetensors", "README.md", "auto_classes.py")) for path in files)
    for path, content in files.items():
        assert str(folder).encode() not in content and TOKEN.encode() not in content, path


def test_a_new_process_answers_as_the_trained_model_did(hub, tmp_path):
    expected = {}
    for approach in APPROACHES:
        trainer = trainer_for(approach, tmp_path / approach, hub_model_id=f"me/{approach}", hub_token=TOKEN)
        trainer.train()
        trainer.save_state()
        trainer.push_to_hub()
        assert_clean(hub.files(f"me/{approach}"), tmp_path)
        expected[f"me/{approach}"] = approx(answers(trainer.model))
    tiny.images()[0].save(tmp_path / "photo.png")
    for way, repos in {"pipeline": APPROACHES, "auto": ["vinvl"], "image_processor": ["vilt"]}.items():
        command = [sys.executable, "-c", NEW_PROCESS, way, "photo.png", QUESTION, *(f"me/{each}" for each in repos)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert process.returncode == 0, process.stderr
        result = json.loads(process.stdout)
        for repo, found in result["answers"].items():
            assert scores(found) == expected[repo]
        assert not {"datasets", "evaluate", "gradio", "matplotlib"} & set(result["modules"])
        assert {path.name for path in (tmp_path / "again").rglob("*.py")} == {"auto_classes.py"}


def test_without_the_package_a_repo_says_how_to_install_it(tmp_path, monkeypatch):
    tiny.create("vilt")[0].save_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "vlp_hf", None)
    assert "vlp_hf" not in transformers.dynamic_module_utils.get_imports(tmp_path / "auto_classes.py")
    with pytest.raises(ImportError, match=r"not on PyPI.*pip install \.$"):
        exec((tmp_path / "auto_classes.py").read_text(), {})


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_a_model_pushes_its_processor_and_loads_back_in_every_way(approach, hub, tmp_path, monkeypatch):
    model, _ = tiny.create(approach, "vqa")
    first, expected = model.push_to_hub("model").oid, approx(answers(model))
    assert_clean(hub.files("me/model"), tmp_path)

    model.save_pretrained(tmp_path / "saved")
    model.find_processor().save_pretrained(tmp_path / "saved")
    hub.commit_folder("me/several", tmp_path / "saved", "inner/")
    assert answers("me/several", subfolder="inner") == expected

    other, _ = tiny.create(approach, "vqa", initializer_range=0.1)
    other.push_to_hub("me/model", revision="other")
    assert answers("me/model", revision="other") == approx(answers(other))
    assert answers(other) != expected
    assert answers("me/model") == expected

    type(model).from_pretrained("me/model", revision="other").push_to_hub("me/copy")
    assert answers("me/copy") == approx(answers(other))

    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert answers("me/model") == answers("me/model", revision=first) == expected
    assert scores(transformers.pipeline("vqa", "me/model")(tiny.images()[0], QUESTION)) == expected
    assert not hub.requests


def test_saving_can_push_and_a_processor_can_be_pushed_alone(hub, tmp_path):
    model, processor = tiny.create("vinvl", "vqa")
    processor.save_pretrained(tmp_path / "named", push_to_hub=True)
    assert "region_source/model.safetensors" in hub.files("me/named") and "README.md" not in hub.files("me/named")
    model.save_pretrained(tmp_path / "named", push_to_hub=True)
    assert answers("me/named") == approx(answers(model))


def test_pushes_during_training_hold_no_pickle(hub, tmp_path):
    trainer = trainer_for("vilt", tmp_path / "run", push_to_hub=True, save_steps=1)
    trainer.train()
    assert sum("/commit/" in request for request in hub.requests) == 2
    assert_clean(hub.files("me/run"), tmp_path)
    assert answers("me/run") == approx(answers(trainer.model))
    with pytest.raises(InputError, match="pickles"):
        trainer_for("vilt", tmp_path / "run", push_to_hub=True, hub_strategy="checkpoint")


def test_the_trainers_card_holds_what_was_measured(hub, tmp_path):
    trainer = trainer_for("vilt", tmp_path / "run")
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    trainer.push_to_hub(dataset_tags="me/shapes", license="mit", tags="shapes")
    data = ModelCard(hub.files("me/run")["README.md"].decode()).data
    assert (data.datasets, data.license, data.tags[-1]) == (["me/shapes"], "mit", "shapes")
    assert [(each.dataset_type, each.metric_type, each.metric_value) for each in data.eval_results] == [
        ("me/shapes", "loss", loss)
    ]

    trainer.model.train().push_to_hub("me/run")
    assert ModelCard(hub.files("me/run")["README.md"].decode()).data.eval_results is None


def test_a_recipe_pushes_its_model_with_its_results(hub, tmp_path):
    tiny.create("vilt", "pretraining")[0].push_to_hub("me/base")
    recipe = f"scenes/vqa model.checkpoint=me/base output_dir={tmp_path / 'run'} data.cache_dir={tmp_path / 'cache'}"
    settings = f"data.options.size=4 training.max_steps=2 training.push_to_hub=true training.hub_token={TOKEN}"
    assert main(["train", *recipe.split(), *settings.split()]) == 0
    assert_clean(hub.files("me/run"), tmp_path)
    assert answers("me/run") == approx(answers(tmp_path / "run"))
    card, measured = ModelCard.load("me/run"), json.loads((tmp_path / "run" / "results.json").read_text())
    assert card.data.base_model == ["me/base"] and "max_steps: 2" in card.text
    results = {(each.dataset_name, each.metric_type): each.metric_value for each in card.data.eval_results}
    assert results["scenes", "accuracy"] == measured["eval_accuracy"]


def test_a_failed_download_of_the_default_model_says_what_to_do(hub):
    name = "dandelin/vilt-b32-finetuned-vqa"
    hub.commit_folder(name, tiny.DETECTOR.parents[1] / "vilt" / "hub_tiny" / "vqa")
    for refused in ({name}, {"model.safetensors", "pytorch_model.bin"}):
        hub.refused = refused
        with pytest.raises(InputError, match=f"Cannot download {name}.*hf download.*vlp-hf demo"):
            vlp_hf.pipeline("visual-question-answering")
        with pytest.raises(InputError, match="hf download"):
            vlp_hf.pipeline(model=name)
    hub.refused = set()
    assert answers(None) == approx(scores(transformers.pipeline("vqa")(tiny.images()[0], QUESTION)))


def test_new_weights_replace_old_ones_however_either_is_sharded(hub, tmp_path):
    for spread, size in [(0.2, "1GB"), (0.1, "40KB"), (0.3, "1GB")]:
        model, processor = tiny.create("vilt", "vqa", initializer_range=spread)
        model.push_to_hub("me/model", max_shard_size=size)
        model.save_pretrained(tmp_path / "saved", max_shard_size=size)
        assert answers("me/model") == answers(tmp_path / "saved", processor=processor) == approx(answers(model))
    assert not [name for name in hub.files("me/model") if name.startswith("model-")]


def test_a_pull_request_against_a_branch_is_refused_before_the_branch_is_made(hub):
    with pytest.raises(InputError, match="Drop create_pr or revision"):
        tiny.create("vilt")[0].push_to_hub("me/model", revision="other", create_pr=True)
    assert ("me/model", "other") not in hub.revisions


def test_a_wrong_name_a_broken_cache_and_no_connection_are_told_apart(hub, tmp_path, monkeypatch):
    tiny.create("vilt", "vqa")[0].push_to_hub("me/model")
    hub.commit("me/empty", {"notes.txt": b"nothing"})
    (tmp_path / "file").touch()
    for name, cause in {"me/missing": "neither a folder nor a model", "me/empty": "has no config"}.items():
        with pytest.raises(InputError, match=cause):
            vlp_hf.load(name)
    with pytest.raises(InputError, match=r"^Cannot write me/model to the cache.*$"):
        vlp_hf.load("me/model", cache_dir=tmp_path / "file")
    transformers.AutoConfig.from_pretrained("me/model")  # which leaves the weights out of the cache
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"^Cannot download me/model.*HF_HUB_OFFLINE\.$"):
        vlp_hf.load("me/model")


def test_a_command_names_a_broken_connection_in_one_line(hub, tmp_path, capsys):
    hub.dropped = True
    settings = f"output_dir={tmp_path / 'run'} data.options.size=2 data.eval_split=null training.push_to_hub=true"
    assert main(["train", "scenes/vilt", *settings.split()]) == 1
    assert "The connection to the Hub failed" in capsys.readouterr().err.splitlines()[-1]


def test_a_model_takes_its_dual_encoder_and_open_vocabulary_source_along(hub):
    model, _ = aligned.create("vinvl", "retrieval")
    model.push_to_hub("me/aligned")
    before, after = (vlp_hf.pipeline(model=each)(tiny.images()[0], "a star") for each in (model, "me/aligned"))
    assert after == approx(before)

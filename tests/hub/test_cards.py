"""What a saved model says about itself."""

import re

import pytest
import tiny
import transformers
from hub.stand_in import TOKEN
from huggingface_hub import ModelCard
from transformers import TrainingArguments

import vlp_hf
from vlp_hf.training import Trainer


def save(model, folder):
    model.save_pretrained(folder)
    model.find_processor().save_pretrained(folder)
    return ModelCard.load(folder / "README.md")


def run_snippet(card):
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {})


@pytest.mark.parametrize("task", [None, *tiny.TASKS])
@pytest.mark.parametrize("approach", ["vilt", "pixel_bert", "vinvl"])
def test_every_card_has_a_snippet_that_runs(approach, task, tmp_path, monkeypatch, capsys):
    card = save(tiny.create(approach, task)[0], tmp_path)
    assert card.data.library_name == "transformers" and card.data.pipeline_tag
    assert "random weights" in card.text and not re.search(r"pip install (?!\.)", card.text)
    monkeypatch.chdir(tmp_path)
    run_snippet(card)
    assert capsys.readouterr().out


def test_a_detector_pushes_its_image_processor_and_a_snippet_that_runs(hub, tmp_path):
    tiny.region_source().save_pretrained(tmp_path / "detector")
    vlp_hf.VinVLForObjectDetection.from_pretrained(tmp_path / "detector").push_to_hub("me/detector")
    assert ModelCard.load("me/detector").data.pipeline_tag == "object-detection"
    run_snippet(ModelCard.load("me/detector"))


def test_a_model_that_reads_only_regions_has_a_snippet_with_regions(hub):
    tiny.create("vinvl", "vqa", {"region_source": None})[0].push_to_hub("me/regions")
    card = ModelCard.load("me/regions")
    assert "'me/regions'" in card.text and "no region source" in card.text
    run_snippet(card)


def test_a_card_names_its_base_model_its_licence_and_an_untrained_head(hub, tmp_path):
    tiny.create("vilt", "pretraining")[0].push_to_hub("me/base")
    hub.commit("me/base", {"README.md": b"---\nlicense: apache-2.0\n---\n"})
    card = save(vlp_hf.load("me/base", "vqa")[0], tmp_path / "first")
    assert "still random" in card.text and "`answer_head`" in card.text
    card = save(vlp_hf.load(tmp_path / "first")[0], tmp_path / "second")
    assert (card.data.base_model, card.data.license) == (["me/base"], "apache-2.0")


def test_a_converted_model_names_its_file_but_not_its_folder(tmp_path):
    golden = tiny.DETECTOR.parents[1] / "vilt"
    card = save(vlp_hf.load(golden / "vqa.ckpt", None, {"tokenizer": golden / "vocab.txt"})[0], tmp_path)
    assert "`vqa.ckpt`" in card.text and card.data.base_model is None
    assert not [path for path in tmp_path.iterdir() if str(golden).encode() in path.read_bytes()]


def test_an_edited_card_is_kept_and_an_unedited_one_is_renewed(hub, tmp_path):
    model, _ = tiny.create("vilt", "vqa")
    before = save(model, tmp_path / "model").content
    assert save(model.train(), tmp_path / "model").content != before

    edited = before.replace("## Limits", "## My limits").encode()
    (tmp_path / "model" / "README.md").write_bytes(edited)
    save(model, tmp_path / "model")
    model.push_to_hub("me/model")
    assert (tmp_path / "model" / "README.md").read_bytes() == hub.files("me/model")["README.md"] == edited

    hub.commit("me/model", {"README.md": b"Edited on the Hub"})
    tiny.create("vilt", "vqa")[0].push_to_hub("me/model")
    assert hub.files("me/model")["README.md"] == b"Edited on the Hub"


def test_a_recipe_leaves_its_paths_and_secrets_behind_and_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    (tmp_path / "private" / "more.csv").touch()
    model, processor = tiny.create("vilt", "vqa")
    others = ["private/more.csv", r"C:\private\third.csv", "me/public", "https://me:private@example.invalid/a?private"]
    recipe = {
        "output_dir": "private/run",
        "data": {"source": str(tmp_path / "a`<img>|.csv"), "eval_split": "val", "mix": [{"source": s} for s in others]},
        "training": {"hub_token": "private", "run_name": f"{TOKEN}\n```\n# heading"},
    }
    arguments = TrainingArguments("run", max_steps=1, remove_unused_columns=False, use_cpu=True, save_strategy="no")
    rows, collator = tiny.rows("vqa"), vlp_hf.QuestionAnsweringCollator(processor, model.config)
    trainer = Trainer(model, arguments, collator, rows, rows, processor, recipe=recipe)
    trainer.train()
    trainer.evaluate()
    trainer.save_model()

    card = ModelCard.load(tmp_path / "run" / "README.md")
    for text in (card.content, (tmp_path / "run" / "config.json").read_text()):
        assert "private" not in text and TOKEN not in text and str(tmp_path) not in text
    assert card.data.datasets == ["me/public"] and card.data.eval_results[0].dataset_split == "val"
    prose = re.sub(r"(?ms)^(`{3,})\w+$.*?^\1$|`[^`\n]*`", "", card.text)
    assert "more.csv" in card.text and "<img>" not in prose and "heading" not in prose


def test_a_licence_chosen_on_the_hubs_site_joins_our_card_and_stays(hub):
    hub.commit("me/model", {"README.md": b"---\nlicense: mit\n---\n"})
    for task in ("captioning", "vqa"):
        tiny.create("vilt", task)[0].push_to_hub("me/model")
        card = ModelCard(hub.files("me/model")["README.md"].decode())
        assert card.data.license == "mit" and "## Use" in card.text
    assert card.data.pipeline_tag == "visual-question-answering"


def test_a_card_that_cannot_be_fetched_is_not_overwritten(hub):
    model, _ = tiny.create("vilt", "vqa")
    model.push_to_hub("me/model")
    ModelCard.load("me/model")  # an unedited copy is now in the cache
    hub.commit("me/model", {"README.md": b"Edited on the Hub"})
    hub.refused = {"README.md"}
    with pytest.raises(OSError):
        model.push_to_hub("me/model")
    assert hub.files("me/model")["README.md"] == b"Edited on the Hub"


@pytest.mark.parametrize("task", [None, *tiny.TASKS])
def test_the_pipeline_that_the_hub_offers_for_a_cards_tag_runs(task, tmp_path):
    tag = save(tiny.create("vilt", task)[0], tmp_path).data.pipeline_tag
    assert tag == ("visual-question-answering" if task == "vqa" else "other")
    if tag != "other":
        assert transformers.pipeline(tag, model=str(tmp_path))(tiny.images()[0], "a star")[0]["score"] > 0

"""Studies and saved models, from the command line to the report."""

import json
from pathlib import Path

import pytest
import tiny
import torch
import yaml
from training import runs

import vlp_hf
from vlp_hf.comparison import load_study, run_study, shipped_studies
from vlp_hf.comparison.costs import measure
from vlp_hf.comparison.results import METRICS, Entry
from vlp_hf.comparison.runs import Planner
from vlp_hf.training import Trainer
from vlp_hf_cli import main

HOSTILE = "<b>$wide$|[x](y)"
TINY = {"data": {"options": {"size": 4}, "eval_split": None}, "training": {"max_steps": 2}}
STUDY = {
    "seeds": [0, 1],
    "stages": {
        "start": {"extends": "scenes/vilt", "model": {"config": tiny.ENCODER}, **TINY},
        "vqa": {"extends": "scenes/vqa", "model": {"checkpoint": "$start"}, **TINY},
    },
    "variations": {"Plain": {}, HOSTILE: {"vqa": {"training": {"learning_rate": 0.1}}}},
    "published": ["vilt"],
}


@pytest.fixture
def compare(capsys, tmp_path, monkeypatch):
    """Run the command on a study or on arguments, and return its JSON or its error."""
    monkeypatch.chdir(tmp_path)

    def run(study, *arguments):
        if isinstance(study, dict):
            Path(study_file := "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        status = main(["compare", study_file if isinstance(study, dict) else study, *arguments, "--json"])
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else err.splitlines()[-1]

    return run


@pytest.fixture
def trained(monkeypatch):
    """The folders in which training starts."""
    folders, train = [], Trainer.train
    monkeypatch.setattr(
        Trainer, "train", lambda self, **options: folders.append(self.args.output_dir) or train(self, **options)
    )
    return folders


def test_two_processes_run_a_study_together_and_one_reports(tmp_path):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY | {"seeds": [0], "variations": {"Plain": {}}}))
    first, second = runs.launch(2, run_study, load_study(tmp_path / "study.yaml"), tmp_path / "output")
    assert len(first["entries"]) == 3 and Path(first["report"]).is_file() and second == {}


def test_a_study_trains_each_run_once_with_both_controls_and_reports(compare, trained):
    results = compare(STUDY)
    assert list(results["entries"]) == ["Plain", HOSTILE, "Control: text only", "Control: no fusion"]
    assert len(trained) == len(set(trained)) == 2 * (2 + 4)  # the variations share a start, and so do the controls
    assert all(len(entry["scores"]["vqa"]) == 2 for entry in results["entries"].values())
    report = Path(results["report"]).read_text()
    assert r"&lt;b>$wide$\|\[x\](y)" in report and "Quoted from Kim" in report and "±" in report
    assert json.loads(Path(results["json"]).read_text())["entries"] == results["entries"]
    assert Path(results["plot"]).read_bytes().startswith(b"\x89PNG")

    interrupted = Path(results["entries"]["Plain"]["models"]["vqa"][1])
    for path in interrupted.glob("*.json"):
        path.unlink()
    trained.clear()
    again = compare(STUDY)
    assert trained == [str(interrupted)]
    assert again["entries"]["Plain"]["scores"] == results["entries"]["Plain"]["scores"]


def write_table(answer):
    tiny.images()[0].save("photo.png")
    Path("table.csv").write_text(f"image,question,answer\nphoto.png,what color,{answer}\nphoto.png,a star,two\n")


def test_a_changed_table_is_trained_on_again(compare, trained):
    for part in tiny.create("vilt", "vqa", id2label={0: "yes", 1: "no"}):  # whose head suits neither control
        part.save_pretrained("start")
    stage = {
        "task": "vqa",
        "model": {"checkpoint": "start"},
        "data": {"source": "$table", "eval_split": "train"},
        "training": {"max_steps": 1},
    }
    study = {"seeds": [0], "paths": {"table": "table.csv"}, "variations": {"Mine": {"vqa": stage}}}
    for answer in ("red", "blue"):
        write_table(answer)
        (folder,) = compare(study)["entries"]["Mine"]["models"]["vqa"]
        assert answer in vlp_hf.load(folder)[0].config.label2id


def test_a_changed_photo_is_trained_on_or_scored_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in zip(("train", "test"), tiny.images(), strict=False):
        image.save(f"{name}.png")
    Path("table.csv").write_text("image,question,answer,split\ntrain.png,a star,red,train\ntest.png,a star,red,test\n")
    stage = {"task": "vqa", "model": {"checkpoint": "start"}, "data": {"source": "table.csv", "eval_split": "test"}}
    Path("study.yaml").write_text(yaml.safe_dump({"seeds": [0], "variations": {"Mine": {"vqa": stage}}}))

    def plan():
        trial = Planner(load_study("study.yaml"), Path("output")).trials()[0]
        return trial.run.folder, trial.scores_file

    folder, scores_file = plan()
    assert plan() == (folder, scores_file)
    tiny.images()[2].save("test.png")
    assert plan()[0] == folder and plan()[1] != scores_file
    tiny.images()[3].save("train.png")
    assert plan()[0] != folder


@pytest.mark.parametrize(
    "override, message",
    [
        ("seed=[1]", "Did you mean seeds"),
        ("variations.Last.vqa.trainig.max_steps=1", "vqa of Last: Recipe: trainig is not known"),
        ("variations.Last.vqa.model.config.hiden_size=1", "Did you mean hidden_size"),
        ("scoring.vqa.max_image=3", "Did you mean max_images"),
        ("stages.vqa.model.checkpoint=$stat", "Did you mean $start"),
        ("stages.start.model.checkpoint=$vqa", "starts from itself"),
        ("stages.vqa.task=masked_lm", "nothing to score"),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(compare, trained, override, message):
    assert message in compare(STUDY, override)
    assert not trained


def test_a_missing_split_is_named_before_training_and_overrides_may_follow_options(compare, trained):
    assert "no split 'other'" in compare(STUDY, "--output", "elsewhere", "scoring.vqa.split=other")
    assert not trained


def test_a_page_that_is_not_a_report_is_kept(compare, trained):
    Path("study.md").write_text("mine")
    assert "study.md is not part of an earlier report" in compare(STUDY, "--output", ".")
    assert not trained


def test_saved_models(compare):
    write_table("red")
    for approach in ("pixel_bert", "vinvl"):
        for part in tiny.create(approach, "vqa"):
            part.save_pretrained(approach)
    assert "add --data" in compare("pixel_bert", "vinvl")
    entries = compare("pixel_bert", "vinvl", "--data", "table.csv")["entries"]
    assert (
        entries["vinvl"]["scores"]["vqa"][0]["accuracy"] == vlp_hf.training.evaluate("vinvl", "table.csv")["accuracy"]
    )
    assert entries["vinvl"]["costs"]["parameters"] > vlp_hf.load("vinvl")[0].num_parameters()  # with its detector


@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_resolve_into_distinct_runs(name, tmp_path):
    study = load_study(name)
    trials = Planner(study, tmp_path).trials()
    folders = {
        each: frozenset(trial.run.folder for trial in trials if trial.variation == each) for each in study.chains()
    }
    assert all(folders.values()) and len(set(folders.values())) == len(folders)


def test_operations_are_those_of_the_products():
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "answer_hidden_scale": 0}
    model, processor = tiny.create("vilt", "vqa", pack_tokens=False, **sizes)
    patches, tokens, width = 16, 4 + 1 + 16, 256
    embedder = patches * width * (3 * 16 * 16 + 16)
    layer = tokens * width * (6 * width + 2 * tokens)
    assert measure(model, processor, tiny.images()[2], "a star")["operations"] == 2 * (
        embedder + layer + width * (width + 3)
    )


@pytest.mark.parametrize("values, lead", [([0.6, 0.61, 0.62], 1), ([0.4, 0.6, 0.8], 0), ([0.3, 0.31, 0.32], -1)])
def test_a_lead_must_be_beyond_the_seeds_noise(values, lead):
    first, other = (Entry({"vqa": [{"accuracy": each} for each in own]}) for own in ([0.49, 0.5, 0.51], values))
    assert other.lead_over(first, METRICS[0]) == lead


@pytest.mark.parametrize("approach", tiny.APPROACHES)
@pytest.mark.parametrize("task", ["vqa", "reasoning"])
@pytest.mark.parametrize("fusion", ["late", "text_only"])
def test_only_the_late_control_sees_the_image_and_idle_parts_are_named(approach, task, fusion):
    model, processor = tiny.create(approach, task, fusion=fusion)
    rows = [row | {"text": "a star"} for row in tiny.rows(task)[:2]]
    output = model(**tiny.COLLATORS[task](processor, model.config)(rows))
    assert torch.allclose(*output.logits, atol=1e-5) == (fusion == "text_only")
    output.loss.backward()
    for name, weight in model.named_parameters():
        assert (weight.grad is None) == name.startswith(model.idle_modules), name

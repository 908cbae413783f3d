"""The command line, from data or a foreign checkpoint to answers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch

import vlp_hf
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.data import load_dataset
from vlp_hf.metrics.bootstrap import bootstrap_interval
from vlp_hf.training import evaluate, load_recipe, train
from vlp_hf_cli import main

GOLDEN = Path(__file__).parents[1] / "golden"
VILT, VINVL = GOLDEN / "vilt", GOLDEN / "vinvl"
PHOTO = VILT / "preprocess" / "image0.png"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and return its JSON or, if it fails, its last line."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status, (out, err) = main([*map(str, arguments), "--json"]), capsys.readouterr()
        return json.loads(out) if status == 0 else err.splitlines()[-1]

    return run


def test_help_and_inference_import_no_more_than_they_need():
    script = """
import sys, vlp_hf_cli
vlp_hf_cli._parser()
assert "torch" not in sys.modules
sys.modules["datasets"] = sys.modules["evaluate"] = None
import vlp_hf
print(len(vlp_hf.pipeline("visual-question-answering", sys.argv[1])(sys.argv[2], "what", top_k=3)))
"""
    result = subprocess.run(
        [sys.executable, "-c", script, VILT / "hub_tiny" / "vqa", PHOTO], capture_output=True, text=True
    )
    assert result.stdout == "3\n", result.stderr


@pytest.mark.parametrize("as_map", [False, True])
def test_convert_an_original_vilt_file_and_ask_it(run, as_map):
    names = json.loads((VILT / "hub_tiny" / "vqa" / "config.json").read_text())["id2label"]
    Path("answers.json").write_text(json.dumps(dict(reversed(names.items())) if as_map else list(names.values())))
    command = ("convert", VILT / "vqa.ckpt", "ours", "--tokenizer", VILT / "vocab.txt")
    assert "--labels" in run(*command)
    assert run(*command, "--labels", "answers.json")["model"] == "ViLTForQuestionAnswering"
    assert "not empty" in run(*command, "--labels", "answers.json")
    assert Path("ours/model.safetensors").is_file()
    (answer,) = run("predict", "ours", PHOTO, "-q", "what color")[0]["predictions"]
    model, processor = vlp_hf.load(VILT / "hub_tiny" / "vqa", processor_settings={"size": 64})
    score, best = model(**processor(PHOTO, "what color")).logits[0].sigmoid().max(0)
    assert answer == {"answer": names[str(best.item())], "score": pytest.approx(score.item())}


def test_a_file_with_only_its_tensors_loads(tmp_path):
    torch.save({"state_dict": read_torch_file(VILT / "vqa.ckpt")["state_dict"]}, tmp_path / "bare.ckpt")
    assert not vlp_hf.ViLTForQuestionAnswering.from_pretrained(tmp_path / "bare.ckpt").untrained_weights


@pytest.mark.parametrize("folder", ["pretraining", "vqa", "gqa", "nlvr2", "retrieval", "captioning"])
def test_a_converted_oscar_folder_reads_raw_images_as_the_original_folder_does(run, folder):
    tiny.region_source().save_pretrained("detector")
    labels = ("--labels", VINVL / "data" / "vqa" / "trainval_ans2label.pkl") if folder in ("vqa", "gqa") else ()
    assert run("convert", VINVL / folder, "ours", "--region-source", "detector", *labels)["output"] == "ours"
    (model, processor), (original, original_processor) = (
        vlp_hf.load("ours"),
        vlp_hf.load(VINVL / folder, None, {"region_source": "detector"}),
    )
    images = [[PHOTO, PHOTO]] if folder == "nlvr2" else PHOTO
    torch.testing.assert_close(
        model(**processor(images, "a dog")).logits, original(**original_processor(images, "a dog")).logits
    )


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_file_that_could_run_code_is_refused(run):
    torch.save({"state_dict": Hostile()}, "hostile.ckpt")
    assert "hostile.ckpt" in run("convert", "hostile.ckpt", "ours")
    assert not Path("ran").exists()


def test_fine_tune_on_a_table_then_evaluate_and_submit(run):
    lines = ["image;Question;ANSWER"]
    for place, (image, answer) in enumerate(zip(tiny.images(), ("none", "007", "NA", "007"), strict=True)):
        image.save(f"{place}.png")
        lines.append(f"{place}.png;what is it;{answer}")
    Path("table.csv").write_text("\n".join(lines))
    for part in tiny.create("vilt", "pretraining"):
        part.save_pretrained("start")
    Path("recipe.yaml").write_text(
        "{task: vqa, output_dir: tuned, model: {checkpoint: start}, data: {source: table.csv}}"
    )
    assert "no trained vqa head" in run("evaluate", "start", "table.csv", "--task", "vqa")
    assert run("train", "recipe.yaml", "training.max_steps=60", "training.learning_rate=3e-3")["steps"] == 60
    scores = run("evaluate", "tuned", "table.csv", "--submission", "answers.json")
    assert (scores["accuracy"], scores["accuracy_interval"]) == (1, pytest.approx([0.398, 1], abs=1e-3))
    assert [entry["answer"] for entry in json.loads(Path("answers.json").read_text())] == ["none", "007", "NA", "007"]
    assert "new file" in run("evaluate", "tuned", "table.csv", "--submission", "answers.json")


SCENES = {"split": "validation", "data_options": {"size": 6}}


def saved(task, folder, **settings):
    for part in tiny.create("vilt", task, **settings):
        part.save_pretrained(folder)
    return folder


def test_submission_files(tmp_path):
    evaluate(saved("reasoning", tmp_path / "reasoning"), "scenes", submission=tmp_path / "nlvr2.csv", **SCENES)
    identifiers, verdicts = zip(
        *(line.split(",") for line in (tmp_path / "nlvr2.csv").read_text().splitlines()), strict=True
    )
    assert list(identifiers) == list(load_dataset("scenes", "reasoning", "validation", size=6)["identifier"])
    assert set(verdicts) <= {"True", "False"}
    evaluate(saved("vqa", tmp_path / "vqa"), "scenes", submission=tmp_path / "gqa.json", gqa=True, **SCENES)
    assert json.loads((tmp_path / "gqa.json").read_text())[0].keys() == {"questionId", "prediction"}
    scores = evaluate(
        saved("captioning", tmp_path / "captioning"), "scenes", submission=tmp_path / "coco.json", **SCENES
    )
    assert (
        len(json.loads((tmp_path / "coco.json").read_text())) == 6 and {"bleu_4", "cider_d_interval"} <= scores.keys()
    )


def test_zero_shot_retrieval_with_a_full_shortlist_is_exhaustive(tmp_path):
    model = saved("pretraining", tmp_path, contrastive_weight=1.0)
    exhaustive = evaluate(model, "scenes", "retrieval", **SCENES)
    assert evaluate(model, "scenes", "retrieval", shortlist=24, rerank_weight=1, **SCENES) == exhaustive | {
        "rerank_weight": 1
    }
    with pytest.raises(vlp_hf.InputError, match="validation"):
        evaluate(model, "scenes", "retrieval", "test", shortlist=4, rerank_weight="tune")


def test_embeddings_alone_are_scored_without_a_rank_head(tmp_path):
    model = saved("pretraining", tmp_path / "both", contrastive_weight=1.0)
    alone = saved("pretraining", tmp_path / "alone", contrastive_weight=1.0, match_weight=0.0)
    expected = evaluate(model, "scenes", "retrieval", shortlist=1, **SCENES) | {"rerank_weight": 0}
    assert evaluate(alone, "scenes", "retrieval", rerank_weight=0, **SCENES) == expected
    with pytest.raises(vlp_hf.InputError, match="no trained retrieval head"):
        evaluate(alone, "scenes", "retrieval", shortlist=4, **SCENES)
    with pytest.raises(vlp_hf.InputError, match="lacks contrastive_head"):
        evaluate(
            saved("vqa", tmp_path / "vqa", contrastive_weight=1.0), "scenes", "retrieval", rerank_weight=0, **SCENES
        )


def test_intervals_have_the_width_of_the_standard_error_and_draw_groups_whole():
    values = [0, 1] * 200
    assert bootstrap_interval(values) == pytest.approx((0.5 - 0.049, 0.5 + 0.049), abs=0.006)
    assert bootstrap_interval(values * 4, list(range(400)) * 4) == bootstrap_interval(values)


def test_the_task_metric_picks_the_best_checkpoint_of_mixed_corpora(tmp_path):
    settings = "max_steps: 6, eval_strategy: steps, eval_steps: 2, save_strategy: steps, save_steps: 2"
    overrides = [
        f"output_dir={tmp_path / 'run'}",
        f"model.checkpoint={saved('pretraining', tmp_path / 'start')}",
        "data={options: {size: 6}, mix: [{source: scenes, options: {size: 3, seed: 1}}], weights: [1, 1]}",
        f"training={{{settings}, load_best_model_at_end: true, metric_for_best_model: accuracy, learning_rate: 0.05}}",
    ]
    results = train(load_recipe("scenes/vqa", overrides))
    history = json.loads((tmp_path / "run" / "trainer_state.json").read_text())["log_history"]
    along_the_way = [entry["eval_accuracy"] for entry in history if "eval_accuracy" in entry]
    assert len(set(along_the_way)) > 1 and results["eval_accuracy"] == max(along_the_way)


def test_regions_are_extracted_once_for_all_epochs_and_runs(tmp_path, monkeypatch):
    tiny.region_source().save_pretrained(tmp_path / "detector")
    calls, forward = [], vlp_hf.VinVLForObjectDetection.forward
    monkeypatch.setattr(
        vlp_hf.VinVLForObjectDetection, "forward", lambda *args, **kwargs: calls.append(1) or forward(*args, **kwargs)
    )
    data = f"data={{options: {{size: 4}}, cache_dir: {tmp_path / 'cache'}}}"
    start = f"model.processor.region_source={tmp_path / 'detector'}"
    train(load_recipe("scenes/vinvl", [f"output_dir={tmp_path / 'first'}", data, start, "training.max_steps=3"]))
    train(
        load_recipe(
            "scenes/vqa",
            [
                f"output_dir={tmp_path / 'second'}",
                data,
                f"model.checkpoint={tmp_path / 'first'}",
                "training.max_steps=3",
            ],
        )
    )
    assert len(calls) == 8  # four training and four validation scenes


def test_quick_demo_runs_every_approach(run):
    demo = run("demo", "--quick")
    assert list(demo["models"]) == ["vilt", "pixel_bert", "vinvl"]
    assert all(len(model["answers"]) == len(demo["questions"]) > 0 for model in demo["models"].values())


@pytest.mark.parametrize("approach", ["vilt", "pixel_bert"])
def test_a_few_seconds_of_training_teach_a_model_to_look(run, approach):
    size = "data.options.size=500"
    run("train", f"scenes/{approach}", "output_dir=start", size, "training.max_steps=30")
    results = run("train", "scenes/vqa", "model.checkpoint=start", size, "training.max_steps=300")
    assert results["eval_accuracy"] > 0.5  # the questions alone give 0.35


def test_a_run_prints_its_progress_and_result_alone(tmp_path, capsys, caplog):
    for part in tiny.create("vilt", "pretraining"):
        part.save_pretrained(tmp_path / "start")
    command = ["train", "scenes/vqa", f"model.checkpoint={tmp_path / 'start'}", "data.options.size=4"]
    command += ["training.max_steps=2", f"output_dir={tmp_path / 'run'}", "overwrite=true"]
    capsys.readouterr()
    assert main(command) == 0
    progress = capsys.readouterr().err
    assert "Training" in progress and not any(noise in progress for noise in ("Loading weights", "{'", "before you"))
    assert main([*command, "--quiet"]) == 0
    output = capsys.readouterr()
    assert "steps: 2" in output.out and not output.err


def test_the_version_and_the_list(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"vlp-hf {vlp_hf.__version__}\n"
    assert main(["list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    assert {"my_labels", "photos/approaches", "google/siglip-base-patch16-224"} <= set(names)


def test_advice_names_the_commands_own_flag(tmp_path, capsys):
    for part in tiny.create("vilt", "vqa"):
        part.save_pretrained(tmp_path)
    tiny.images()[0].save(tmp_path / "photo.png")
    assert main(["predict", str(tmp_path), str(tmp_path / "photo.png"), "-q", "star " * 100]) == 1
    assert "or pass --truncation." in capsys.readouterr().err


def test_a_commands_process_ends_in_silence(tmp_path):
    command = [sys.executable, "-m", "vlp_hf_cli", "export", tmp_path, tmp_path / "out"]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "has no config.json" in line

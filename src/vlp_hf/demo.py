"""The whole job on drawn scenes: pretrain each approach, fine-tune it for VQA, compare them, reload them and ask."""

import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from vlp_hf import metrics
from vlp_hf.comparison import Study, load_study, run_study
from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError
from vlp_hf.pipelines import pipeline
from vlp_hf.utils.yaml_files import merge

_PHOTO = "scene.png"
_NAMES = {"vilt": "ViLT", "pixel_bert": "Pixel-BERT", "vinvl": "VinVL"}
_RUN_FILES = shutil.ignore_patterns("checkpoint-*", "scores-*", "train*", "results.json", ".*")
_QUICK = {"training": {"max_steps": 2}, "data": {"options": {"size": 8}}}


def run_demo(folder: str | PathLike[str], approaches: Sequence[str], quick: bool = False, jobs: int = 1) -> dict:
    """Train what `folder` lacks, and score on unseen scenes. `quick` runs a few steps a stage, and learns nothing."""
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()) and not (folder / _PHOTO).is_file():
        raise InputError(f"{folder} holds files that are not the demo's. Choose another folder.")
    study = _study(folder, approaches, quick)
    unseen = list(load_dataset("scenes", task="vqa", split="test", **study.scoring["vqa"]["data_options"]))
    folder.mkdir(parents=True, exist_ok=True)
    unseen[0]["image"].save(folder / _PHOTO)
    comparison = run_study(study, folder, jobs)

    shown = [row for row in unseen if row["image_id"] == unseen[0]["image_id"]]
    wrong_images = [row["image"] for row in unseen[len(unseen) // 2 :] + unseen[: len(unseen) // 2]]
    models = {}
    for approach in approaches:
        entry = comparison["entries"][_NAMES[approach]]
        model = folder / f"{approach}-vqa"  # a study names its runs by digests, which change
        shutil.copytree(entry["models"]["vqa"][0], model, ignore=_RUN_FILES, dirs_exist_ok=True)
        ask = pipeline("visual-question-answering", model, top_k=1, batch_size=64)
        misled = [best["answer"] for (best,) in ask(wrong_images, [row["question"] for row in unseen])]
        scores = metrics.load("vqa_accuracy").compute(predictions=misled, references=[row["answers"] for row in unseen])
        models[approach] = {
            "folder": str(model),
            "accuracy": entry["scores"]["vqa"][0]["accuracy"],
            "accuracy_with_wrong_images": scores["accuracy"],
            "answers": [best["answer"] for (best,) in ask(str(folder / _PHOTO), [row["question"] for row in shown])],
        }
    questions = [{"question": row["question"], "answer": row["answers"][0]} for row in shown]
    report = {name: comparison[name] for name in ("table", "report", "plot")}
    return {"image": str(folder / _PHOTO), "questions": questions, "models": models, **report}


def _study(folder: Path, approaches: Sequence[str], quick: bool) -> Study:
    overrides = [f"variations.{name}=null" for approach, name in _NAMES.items() if approach not in approaches]
    if quick:
        overrides += [f"stages.{stage}.training.max_steps=2" for stage in ("boxes", "detector")]
        overrides += ["scoring.vqa.data_options.size=4"]
    study = load_study("scenes/demo", overrides)
    changes = merge({"data": {"cache_dir": str(folder / "cache")}}, _QUICK if quick else {})
    for name, stages in study.variations.items():
        study.variations[name] = stages and merge(stages, {"pretraining": changes, "vqa": changes})
    return study

"""The whole job on drawn scenes: pretrain each approach, fine-tune it for VQA, save it, reload it and ask it."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from vlp_hf import metrics
from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError
from vlp_hf.pipelines import pipeline
from vlp_hf.training import load_recipe, train

_PHOTO = "scene.png"


def run_demo(folder: str | PathLike[str], approaches: Sequence[str], quick: bool = False) -> dict[str, Any]:
    """Train into `folder`, and score on unseen scenes. `quick` runs a few steps of each stage, and learns nothing."""
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()) and not (folder / _PHOTO).is_file():
        raise InputError(f"{folder} holds files that are not the demo's. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    unseen = list(load_dataset("scenes", task="vqa", split="test", size=4 if quick else 200))
    unseen[0]["image"].save(folder / _PHOTO)
    shown = [row for row in unseen if row["image_id"] == unseen[0]["image_id"]]

    def stage(recipe: str, name: str, settings: dict[str, Any]) -> str:
        print(f"\n== {name}")
        settings = settings | {"output_dir": str(folder / name), "overwrite": True, "training.logging_strategy": "no"}
        settings |= {"training.max_steps": 2} if quick else {}
        train(
            load_recipe(recipe, [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()])
        )
        return settings["output_dir"]

    data = {"data.eval_split": None, "data.cache_dir": str(folder / "cache")} | (
        {"data.options.size": 8} if quick else {}
    )
    models = {}
    for approach in approaches:
        start = {}
        if approach == "vinvl":
            boxes = stage("detector/scenes", "detector-boxes", {})
            detector = stage("detector/scenes_attributes", "detector", {"model.checkpoint": boxes, "data.eval": None})
            start = {"model.processor.region_source": detector}
        pretrained = stage(f"scenes/{approach}", f"{approach}-pretrained", data | start)
        saved = stage("scenes/vqa", f"{approach}-vqa", data | {"model.checkpoint": pretrained})

        ask = pipeline("visual-question-answering", saved, top_k=1, batch_size=64)
        shifted = unseen[len(unseen) // 2 :] + unseen[: len(unseen) // 2]
        models[approach] = {
            "folder": saved,
            "accuracy": _accuracy(ask, unseen, unseen),
            "accuracy_with_wrong_images": _accuracy(ask, unseen, shifted),
            "answers": [best["answer"] for (best,) in ask(str(folder / _PHOTO), [row["question"] for row in shown])],
        }
    questions = [{"question": row["question"], "answer": row["answers"][0]} for row in shown]
    return {"image": str(folder / _PHOTO), "questions": questions, "models": models}


def _accuracy(ask: Any, rows: list[dict[str, Any]], image_rows: list[dict[str, Any]]) -> float:
    results = ask([row["image"] for row in image_rows], [row["question"] for row in rows])
    predictions, references = [best["answer"] for (best,) in results], [row["answers"] for row in rows]
    return metrics.load("vqa_accuracy").compute(predictions=predictions, references=references)["accuracy"]

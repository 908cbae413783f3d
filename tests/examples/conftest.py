import csv
import shutil

import pytest
import tiny
from hub.stand_in import serving

from vlp_hf.checkpoints.releases import RELEASES


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder with the photos, tables and models that examples name. The models are tiny and random."""
    folder = tmp_path_factory.mktemp("stand_ins")
    (folder / "photos").mkdir()
    for place, image in enumerate(tiny.images()):
        image.save(folder / "photos" / f"{place}.jpg")
    for place, name in enumerate(["photo.jpg", "left.jpg", "right.jpg"]):
        shutil.copy(folder / "photos" / f"{place}.jpg", folder / name)
    rows = [(f"photos/{place}.jpg", text, tiny.ANSWERS[place % 3]) for place, text in enumerate(tiny.TEXTS)]
    for name, header in {
        "questions.csv": ("image", "question", "answer"),
        "labels.csv": ("image", "text", "label"),
        "captions.csv": ("image", "caption"),
    }.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *(row[: len(header)] for row in rows)])

    runs = folder / "runs"
    for approach in ("vilt", "pixel_bert", "vinvl"):
        for task in tiny.TASKS:
            for part in tiny.create(approach, task, contrastive_weight=float(task == "retrieval")):
                part.save_pretrained(runs / f"{approach}-{task}")
    for task in tiny.TASKS:
        shutil.copytree(runs / f"vilt-{task}", runs / task)
    tiny.region_source().save_pretrained(runs / "detector")
    return folder


@pytest.fixture
def workplace(stand_ins, tmp_path, monkeypatch):
    """Work in a copy of that folder, beside a Hub that has a stand-in for each release."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    with serving(tmp_path / "home") as hub:
        for release in RELEASES:
            if "/" in release.name:
                hub.commit_folder(release.name, stand_ins / "runs" / release.task)
        yield hub

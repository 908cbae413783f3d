"""Write three labelled tables of real photos, whose labels are derived from public annotations.

    python benchmarks/derived_labels.py DATA OUTPUT

DATA holds the folders flickr8k, coco and daquar. Each table has a `split` column, and no photo is in both splits.
"""

import argparse
import csv
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

from vlp_hf.data import load_dataset, own_id, undecoded

NUM_CLASSES = 15


def rows_of(folder, task, split):
    return list(undecoded(load_dataset(folder, task, split)))


def captions_by_photo(folder, split):
    captions = defaultdict(list)
    for row in rows_of(folder, "captions", split):
        captions[row["image"]["path"]].append(row["caption"])
    return captions


def true_captions(data):
    """Each caption comes once with its own photo and once with another, so the text alone says nothing."""
    for split, own_split, count in (("train", "train", 600), ("test", "validation", 300)):
        captions = captions_by_photo(data / "flickr8k", own_split)
        photos = random.Random(0).sample(sorted(captions), count)
        for photo, other in zip(photos, photos[1:] + photos[:1], strict=True):
            yield photo, captions[photo][0], "true", split
            yield other, captions[photo][0], "false", split


def coco_classes(data):
    """Which of the commonest classes a photo holds, beside two of its captions."""
    splits = {"train": "train", "test": "validation"}
    classes = {
        own_id(row["image_id"]): set(row["objects"]["labels"])
        for split in splits.values()
        for row in rows_of(data / "coco", "detection", split)
    }
    counts = Counter(name for names in classes.values() for name in sorted(names))
    commonest = {name for name, _ in counts.most_common(NUM_CLASSES)}
    for split, own_split in splits.items():
        seen = Counter()
        for row in rows_of(data / "coco", "captions", own_split):
            photo = own_id(row["image_id"])
            seen[photo] += 1
            if photo in classes and seen[photo] <= 2:
                yield row["image"]["path"], row["caption"], json.dumps(sorted(classes[photo] & commonest)), split


def counts(data):
    """DAQUAR's questions that ask how many, with the count as the score."""
    for split in ("train", "test"):
        for row in rows_of(data / "daquar", "vqa", split):
            if row["question"].startswith("how many") and row["answers"][0].isdecimal():
                yield row["image"]["path"], row["question"], row["answers"][0], split


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for make in (true_captions, coco_classes, counts):
        with (args.output / f"{make.__name__}.csv").open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("image", "text", "label", "split"), *make(args.data)])

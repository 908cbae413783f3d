import re
from collections import Counter, defaultdict

import numpy as np
import pytest

from vlp_hf.data import load_dataset, scenes, undecoded
from vlp_hf.errors import InputError


def load(task, size=200, **options):
    return load_dataset("scenes", task=task, split="train", size=size, **options)


@pytest.fixture(scope="module")
def objects():
    rows = undecoded(load("detection"))
    return {
        row["image_id"]: {label: color for label, (color, _) in zip(each["labels"], each["attributes"], strict=True)}
        for row in rows
        for each in [row["objects"]]
    }


def shows(objects, thing):
    return thing in objects or thing.removesuffix(" object") in objects.values()


def test_a_seed_repeats_its_rows():
    assert load("vqa", 20).data == load("vqa", 20).data != load("vqa", 20, seed=1).data


def test_splits_share_no_picture_whatever_their_seeds():
    train = undecoded(load("detection", 1500))
    test = undecoded(load_dataset("scenes", task="detection", split="test", size=1500, seed=1))
    assert not {row["image"]["path"] for row in train} & {row["image"]["path"] for row in test}


@pytest.mark.parametrize("image_size", [64, 96])
def test_boxes_are_tight_around_their_colour(image_size):
    for row in load("detection", 60, image_size=image_size):
        for box, (color, _) in zip(row["objects"]["boxes"], row["objects"]["attributes"], strict=True):
            ys, xs = np.nonzero((np.asarray(row["image"]) == scenes.COLORS[color]).all(-1))
            assert box == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_captions_name_what_is_drawn(objects):
    for row in undecoded(load("captions")):
        named = re.findall(rf"({'|'.join(scenes.COLORS)}) (\w+)", row["caption"])
        drawn = objects[row["image_id"]]
        assert re.findall("|".join(scenes.SHAPES), row["caption"]) == list(drawn)
        assert not named or {shape: color for color, shape in named} == drawn


def test_answers_are_true_and_cannot_be_guessed(objects):
    by_question = defaultdict(Counter)
    for row in undecoded(load("vqa")):
        scene, question, (answer,) = objects[row["image_id"]], row["question"].rstrip("?"), row["answers"]
        by_question[question][answer] += 1
        if question.startswith("what color"):
            assert scene[question.split()[-1]] == answer
        elif question.startswith("what shape"):
            assert scene[answer] == question.split()[-2]
        elif question.startswith("how many"):
            assert int(answer) == len(scene)
        else:
            assert (answer == "yes") == shows(scene, question.removeprefix("is there a "))
    assert sum(max(counts.values()) for counts in by_question.values()) / 1000 < 0.5


def test_statements_are_true_as_often_as_false(objects):
    balance = Counter()
    for row in undecoded(load("reasoning")):
        subject, thing = row["statement"].split(" a ")
        left, right = (shows(objects[image], thing) for image in row["image_ids"])
        truths = {"left": left, "right": right, "either": left or right, "both": left and right}
        assert [truth for word, truth in truths.items() if word in subject] == [row["label"]]
        balance[row["statement"]] += 1 if row["label"] else -1
    assert len(balance) == 40 and set(balance.values()) == {0}


def test_words_are_exactly_those_used():
    vqa = load("vqa")
    texts = [*load("captions")["caption"], *load("reasoning")["statement"], *vqa["question"]]
    texts += [answer for (answer,) in vqa["answers"]]
    assert sorted(set(re.findall(r"\w+|\?", " ".join(texts)))) == sorted(scenes.WORDS)


def test_a_set_may_label_only_some_shapes_under_its_own_names(objects):
    for row in undecoded(load("detection", shapes=["circle"], aliases={"circle": "disc"})):
        assert row["objects"]["labels"] == ["disc"] * ("circle" in objects[row["image_id"]])


@pytest.mark.parametrize("options", [{"size": 0}, {"shapes": ["oval"]}, {"colour": "red"}, {"image_size": 8}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        load("detection", **options)

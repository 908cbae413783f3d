from collections import Counter

import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from vlp_hf.data import Vocabulary, load_dataset, mix, read_aliases, relabel, sample_classes
from vlp_hf.errors import InputError


def labelled(*images):
    objects = [
        {
            "boxes": [[index, 0, 9, 9] for index in range(len(labels))],
            "labels": labels,
            "attributes": [["Red", "odd"]] * len(labels),
            "is_crowd": [label == "crowd" for label in labels],
        }
        for labels in images
    ]
    return Dataset.from_dict({"objects": objects, "number": range(len(images))})


def numbers(start, stop):
    return Dataset.from_dict({"number": range(start, stop)})


def test_vocabularies_merge_by_name_and_alias_with_the_first_set_first(write):
    aliases = read_aliases(write({"alias.txt": "man,person,guy\n"}) / "alias.txt")
    sets = [labelled(["man", "dog", "dog", "guy", "guy", "yak"]), labelled(["Person", "Dog "], ["Bus"] * 9)]
    vocabulary = Vocabulary.merge(sets, aliases, min_count=2)
    assert vocabulary.names == ["man", "dog", "bus"]
    assert [vocabulary.get(name) for name in ("PERSON", "Bus", "yak")] == ["man", "bus", None]


def test_chains_and_circles_of_aliases_end_in_one_name():
    aliases = {"a": "b", "b": "c", "x": "y", "y": "x"}
    assert Vocabulary.merge([labelled(["a", "b", "c", "x", "y"])], aliases).names == ["c", "x"]


def test_relabelling_keeps_boxes_with_their_labels_and_says_what_it_leaves_out():
    with pytest.warns(UserWarning) as warned:
        rows = relabel(labelled(["yak", "guy"], ["yak"]), Vocabulary(["Man"], {"guy": "man"}), Vocabulary(["red"]))
    assert "2 labels" in str(warned[0].message) and "3 attributes" in str(warned[1].message)
    assert rows[0]["objects"] == {
        "boxes": [[1, 0, 9, 9]],
        "labels": ["Man"],
        "attributes": [["red"]],
        "is_crowd": [False],
    }
    assert rows[1]["objects"]["boxes"] == []


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1), min_size=1, max_size=8), st.integers(0, 20))
def test_sampling_keeps_every_image_and_fills_every_class(images, minimum):
    sampled = sample_classes(labelled(*images), minimum)
    assert sampled["number"][: len(images)] == list(range(len(images)))
    assert min(Counter(label for objects in sampled["objects"] for label in objects["labels"]).values()) >= minimum


def test_sampling_repeats_no_more_than_it_must():
    sampled = sample_classes(labelled(["rare", "cat"], ["cat"], ["crowd"], []), 3)
    assert sampled["number"] == [0, 1, 2, 3, 0, 0]


def test_weights_give_shares_and_lose_no_row():
    counts = Counter(mix([numbers(0, 30), numbers(100, 104)], weights=[3, 1])["number"])
    assert [counts[number] for number in range(30)] == [1] * 30
    assert sorted(counts[number] for number in range(100, 104)) == [2, 2, 3, 3]


def test_repeats_may_be_fractions():
    mixed = mix([numbers(0, 2), numbers(100, 110)], repeats=[2, 0.5])["number"][:]
    assert mixed[:4] == [0, 1, 0, 1] and len(mixed[4:]) == len(set(mixed[4:])) == 5


@pytest.mark.parametrize("options", [{"weights": [1]}, {"weights": [1, 0]}, {"weights": [1, 1], "repeats": [1, 1]}])
def test_bad_amounts_are_refused(options):
    with pytest.raises(InputError):
        mix([numbers(0, 2), numbers(0, 2)], **options)


def test_tasks_do_not_mix():
    with pytest.raises(InputError, match="differ in their column"):
        mix([load_dataset("scenes", task, "train", size=2) for task in ("captions", "vqa")])

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vlp_hf import metrics
from vlp_hf.errors import InputError

VQA = json.loads((Path(__file__).parents[1] / "golden/vqa_accuracy.json").read_bytes())


def score(name, predictions, references, **options):
    return metrics.load(name).compute(predictions=predictions, references=references, **options)


def test_vqa_accuracy_matches_the_official_evaluator():
    cases = VQA["cases"]
    types = [str(index) for index in range(len(cases))]
    scores = score(
        "vqa_accuracy", *([case[key] for case in cases] for key in ("prediction", "answers")), answer_types=types
    )
    assert [scores[f"accuracy_{name}"] for name in types] == pytest.approx([case["score"] for case in cases])
    assert round(100 * scores["accuracy"], 2) == VQA["overall"]


def test_vqa_accuracy_with_few_references_by_type_and_in_batches():
    metric = metrics.load("vqa_accuracy")
    metric.add_batch(predictions=["yes", "0"], references=[["yes"], ["none"]])
    metric.add(prediction="Sofa", reference=["couch", "sofa"])
    assert metric.compute(answer_types=["yes/no", "", "yes/no"]) == {"accuracy": 2 / 3, "accuracy_yes_no": 1}


def test_vqa_accuracy_from_soft_scores():
    assert score("vqa_accuracy", ["b", "b"], [["a", "b"], []], answer_scores=[[1, 0.6], []]) == {"accuracy": 0.3}


def test_consistency_groups_a_statement_over_its_pairs():
    identifiers = ["dev-1-0-0", "dev-1-1-0", "dev-1-0-1", "dev-1-1-1", "own"]
    scores = score("nlvr2", [1, 0, 0, 0, True], [1, 0, 1, 1, 1], identifiers=identifiers)
    assert scores == {"accuracy": 3 / 5, "consistency": 2 / 3}


@given(st.integers(0, 999), st.integers(1, 14), st.integers(1, 30))
def test_recall_equals_sorting_with_the_right_answer_last_among_ties(seed, num_images, num_captions):
    rng = np.random.default_rng(seed)
    scores, images = rng.integers(4, size=(num_captions, num_images)), rng.integers(num_images, size=num_captions)
    right = images[:, None] == np.arange(num_images)
    expected = {}
    for way, (values, truths) in {"text_to_image": (scores, right), "image_to_text": (scores.T, right.T)}.items():
        ranked = [truth[np.lexsort((truth, -row))] for row, truth in zip(values, truths, strict=True) if truth.any()]
        expected |= {f"{way}_r{k}": np.mean([truth[:k].any() for truth in ranked]) for k in (1, 5, 10)}
    assert score("retrieval_recall", scores.tolist(), images.tolist()) == pytest.approx(expected)
    assert score("retrieval_recall", torch.tensor(scores), torch.tensor(images)) == pytest.approx(expected)


def test_folds_hide_the_other_folds_images():
    scores = np.array([[1, 0, 9, 9], [0, 1, 9, 9], [9, 9, 1, 0], [9, 9, 1, 0]])
    assert score("retrieval_recall", scores, range(4))["text_to_image_r1"] == 0
    assert score("retrieval_recall", scores, range(4), folds=2)["text_to_image_r1"] == 0.75


def test_caption_scores_match_cocos_evaluator():
    predictions = [
        "A man isn't riding the dog's T-shirt, (really)!",
        "A blue boat.",
        "a cat a cat a cat",
        "two dogs play in the snow",
    ]
    references = [
        ["a man rides a red horse", "Two men ride 2.5 horses in the U.S. at 10:30."],
        ["a small blue boat on the lake", "The boat is blue & white"],
        ["A cat sits on a mat.", "the cat cannot sleep on a red mat"],
        ["Two dogs play in the deep snow.", "dogs play"],
    ]
    # From pycocoevalcap 1.2, with its Java tokenizer.
    bleu = {"bleu_1": 0.5158905032, "bleu_2": 0.3818377724, "bleu_3": 0.2775354661, "bleu_4": 0.2268198509}
    assert score("bleu", predictions, references) == pytest.approx(bleu | {"bleu": bleu["bleu_4"]})
    assert score("cider_d", predictions, references) == pytest.approx({"cider_d": 1.8025854525})


@pytest.mark.parametrize("name", ["bleu", "cider_d"])
def test_empty_captions_score_nothing(name):
    assert score(name, ["", "."], [["a cat on a mat"], ["a dog"]])[name] == 0


@pytest.mark.parametrize(
    ("said", "true", "share"),
    [
        ("बिल्ली छत पर बैठी", "काली बिल्ली दूध पीती।", 1 / 4),
        ("பூனை பால் குடிக்கிறது இங்கே", "நாய் பால் பார்க்கிறது அங்கே", 1 / 4),
        ("un cafe\u0301 tre\u0300s chaud", "«un café très chaud»", 1),
        ("黑 猫 睡 觉", "白猫睡觉。", 3 / 4),
    ],
)
def test_words_are_whole_in_every_script(said, true, share):
    assert score("bleu", [said], [[true]])["bleu_1"] == pytest.approx(share)


def test_bleu_leaves_out_the_orders_that_no_reference_reaches():
    assert score("bleu", ["a cat"], [["a cat"]]) == pytest.approx({"bleu_1": 1, "bleu_2": 1})


def test_box_map_by_hand(capsys):
    cat, dog, crowd = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 90, 90]
    references = [
        {"boxes": [cat, dog, crowd], "labels": ["cat", "dog", "cat"], "is_crowd": [False, False, True]},
        {"boxes": [], "labels": []},
    ]
    boxes = torch.tensor([[60, 60, 70, 70], [0, 0, 10, 6.2], dog])  # in the crowd; IoU 0.62; exact
    predictions = [
        {"boxes": boxes, "labels": ["cat", "cat", "dog"], "scores": [0.9, 0.8, 0.5], "attributes": None},
        {"boxes": [dog, cat], "labels": ["dog", "yak"], "scores": [0.7, 1]},
    ]
    scores = score("box_map", predictions, references, per_class=True)
    expected = {"map": (0.3 + 0.5) / 2, "map_50": 0.75, "map_75": 0.25, "map_50/cat": 1, "map_50/dog": 0.5}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert "map_large" not in scores and not capsys.readouterr().out
    assert score("box_map", [{"boxes": [], "labels": [], "scores": []}] * 2, references)["map"] == 0


def test_attribute_accuracy_skips_boxes_without_attributes():
    predictions = [["red", "old", "big"], ["old", "wet"], [], ["red"]]
    scores = score("attribute_accuracy", predictions, [["big", "red"], ["wet"], ["dry"], []])
    assert scores == {"accuracy": 1 / 3, "recall": 1 / 4}


@pytest.mark.parametrize(
    ("name", "predictions", "references", "options"),
    [
        ("rouge", ["a"], [["a"]], {}),
        ("vqa_accuracy", [], [], {}),
        ("vqa_accuracy", ["a"], [[]], {}),
        ("vqa_accuracy", ["a", "b"], [["a"]], {}),
        ("vqa_accuracy", ["a"], [["a"]], {"answer_types": []}),
        ("vqa_accuracy", ["a"], [["a"]], {"groups": [1, 2], "intervals": True}),
        ("nlvr2", [1], [-1], {}),
        ("cider_d", ["a cat on a mat"], [["a cat on a mat"]], {}),
        ("bleu", ["a cat"], [["..."]], {}),
        ("retrieval_recall", [[float("nan")]], [0], {}),
        ("retrieval_recall", [[1.0]], [1], {}),
        ("retrieval_recall", [[1.0, 2.0, 3.0]], [0], {"folds": 2}),
        ("box_map", [{"boxes": [], "labels": []}], [{"boxes": [[0, 0, 1, 1]], "labels": ["a"]}], {}),
        ("attribute_accuracy", [["red"]], [[]], {}),
    ],
)
def test_what_cannot_be_scored_is_refused(name, predictions, references, options):
    with pytest.raises(InputError):
        score(name, predictions, references, **options)


def test_a_perfect_score_on_few_examples_is_not_certain():
    scores = metrics.load("nlvr2").compute(predictions=[1] * 40, references=[1] * 40, intervals=True)
    assert scores["accuracy_interval"] == pytest.approx((0.912, 1), abs=1e-3)

"""Every task through every way of calling it."""

import io
from functools import cache

import datasets
import numpy as np
import pytest
import tiny
import torch
import transformers
from hub.stand_in import serving
from transformers.pipelines.pt_utils import KeyDataset

import vlp_hf
from vlp_hf import InputError

VQA = "visual-question-answering"
HEADS = {
    VQA: "vqa",
    "visual-reasoning": "reasoning",
    "image-text-matching": "retrieval",
    "visual-fill-mask": "masked_lm",
    "image-captioning": "captioning",
}
IMAGES = tiny.images()


@cache
def pipe_for(task, approach="vilt", head=None):
    return vlp_hf.pipeline(task, tiny.create(approach, head or HEADS[task])[0])


def items_for(task):
    suffix = " [MASK]" if task == "visual-fill-mask" else ""
    return [row | {"text": row["text"] + suffix} for row in tiny.rows(HEADS[task])]


def close(expected, tolerance=1e-4):
    if isinstance(expected, list):
        return [close(each, tolerance) for each in expected]
    return pytest.approx(expected, abs=tolerance)


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("approach", tiny.APPROACHES)
@pytest.mark.parametrize("task", HEADS)
def test_batches_and_both_entry_points_agree(task, approach, tmp_path):
    pipe, items = pipe_for(task, approach), items_for(task)
    expected = close([pipe(item) for item in items])
    assert pipe(items[0]) != expected[1]
    assert pipe(items, batch_size=3) == expected
    pipe.save_pretrained(tmp_path)
    assert transformers.pipeline(task, str(tmp_path), device="cpu", batch_size=2)(items) == expected
    assert transformers.pipeline(task, pipe.model)(items) == expected
    halved = vlp_hf.pipeline(None, tmp_path, dtype="bfloat16")
    assert (halved.task, halved.model.dtype, len(halved(items))) == (task, torch.bfloat16, len(items))


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_every_form_of_image_gives_one_answer(approach, tmp_path):
    pipe, image = pipe_for(VQA, approach), IMAGES[0]
    image.save(path := tmp_path / "photo.png")
    expected = close(pipe(image, "a star"))
    with serving(tmp_path) as hub:
        hub.commit("me/photos", {"a.png": png(image), "text.png": b"no image"})
        folder = f"{hub.url}/me/photos/resolve/main"
        array = np.array(image)
        for form in (path, str(path), f"{folder}/a.png", png(image), array, array / 255, torch.tensor(array)):
            assert pipe(image=form, question="a star") == expected
        hub.requests.clear()
        assert pipe(f"{folder}/a.png", ["a star"] * 3) == [expected] * 3 and len(hub.requests) == 1
        for name in ("missing.png", "text.png"):
            with pytest.raises(InputError, match=f"{folder}/{name}"):
                pipe(f"{folder}/{name}", "a star")


def test_every_form_of_many_gives_the_same_answers():
    pipe, texts = pipe_for(VQA), tiny.TEXTS
    expected = close([pipe(image, text) for image, text in zip(IMAGES, texts, strict=True)])
    table = datasets.Dataset.from_dict({"image": IMAGES, "question": texts})
    assert pipe(IMAGES, texts) == pipe(tuple(IMAGES), np.array(texts).tolist()) == expected
    for arguments in (
        [table],
        [table.to_iterable_dataset()],
        [(row for row in table)],
        [KeyDataset(table, "image"), table["question"]],
    ):
        assert list(pipe(*arguments, batch_size=3)) == expected
    assert pipe(IMAGES[0], texts) == close([pipe(IMAGES[0], text) for text in texts])
    assert pipe(np.stack([IMAGES[0], IMAGES[3]]), texts[0]) == close(pipe([IMAGES[0], IMAGES[3]], texts[0]))
    assert pipe([]) == []


def test_a_generator_is_read_only_as_far_as_needed():
    questions = iter(tiny.TEXTS)
    next(pipe_for(VQA)(IMAGES[0], questions, batch_size=2))
    assert list(questions) == tiny.TEXTS[2:]


def test_retrieval_takes_urls_and_generators(tmp_path):
    pipe = pipe_for("image-text-retrieval", head="retrieval")
    expected = pipe("a star", IMAGES)
    with serving(tmp_path) as hub:
        hub.commit("me/photos", {f"{place}.png": png(image) for place, image in enumerate(IMAGES)})
        urls = [f"{hub.url}/me/photos/resolve/main/{place}.png" for place in range(len(IMAGES))]
        found = pipe("a star", iter(urls))
    assert [each["image"] for each in found] == [urls[IMAGES.index(each["image"])] for each in expected]


def test_one_pair_of_images_takes_many_statements():
    pipe, pair = pipe_for("visual-reasoning"), IMAGES[:2]
    verdicts = pipe(pair, tiny.TEXTS)
    assert verdicts == close(pipe([pair] * 4, tiny.TEXTS)) and verdicts[0] == close(pipe(pair, tiny.TEXTS[0]))
    assert {each["label"] for each in verdicts[0]} == {"True", "False"}
    assert sum(each["score"] for each in verdicts[0]) == pytest.approx(1)


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_a_pretrained_model_matches_and_fills_masks_with_its_own_heads(approach, tmp_path):
    model, processor = tiny.create(approach, "pretraining")
    outputs = model(**processor(IMAGES[0], "a [MASK] [MASK]", read_mask=True))
    first, second = vlp_hf.pipeline("visual-fill-mask", model)(IMAGES[0], "a [MASK] [MASK]", top_k=2)
    assert [first[0]["token"], second[0]["token"]] == outputs.logits[0, 2:4].argmax(1).tolist() and len(first) == 2
    assert second[0]["sequence"] == f"a [MASK] {second[0]['token_str']}"

    model.save_pretrained(tmp_path)
    score = vlp_hf.pipeline("image-text-matching", tmp_path, processor)(IMAGES[0], "a star")["score"]
    logits = model(**processor(IMAGES[0], "a star")).match_logits[0]
    assert score == pytest.approx(logits.softmax(0)[model.config.match_label].item(), abs=1e-5)


@pytest.mark.parametrize("task", HEADS)
def test_an_unknown_option_is_refused(task):
    pipe = pipe_for(task)
    with pytest.raises(InputError, match="not topk"):
        pipe(items_for(task), topk=1)
    with pytest.raises(InputError, match="not topk"):
        vlp_hf.pipeline(task, pipe.model, topk=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pipe_for(VQA)(IMAGES, tiny.TEXTS[:2]), "unequal lengths"),
        (lambda: pipe_for(VQA)(IMAGES[0]), "lacks question"),
        (lambda: pipe_for(VQA)(IMAGES[0], "a star", 3), "by name"),
        (lambda: pipe_for(VQA)(IMAGES[0], "a star", top_k=0), "top_k"),
        (lambda: pipe_for(VQA)(IMAGES[0], "a star", batch_size=0), "batch_size"),
        (lambda: pipe_for("visual-fill-mask")(IMAGES[0], "a star"), r"no \[MASK\]"),
        (lambda: pipe_for("visual-reasoning")(IMAGES[0], "a star"), "needs 2 images"),
        (lambda: pipe_for(VQA, head="retrieval"), "vqa head"),
        (lambda: vlp_hf.pipeline("image-captioning"), "pass model="),
        (lambda: vlp_hf.pipeline("telepathy", "model"), "no task telepathy"),
        (lambda: vlp_hf.pipeline(None, tiny.create("vilt", "pretraining", match_weight=0.0)[0]), "match_weight 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_detections_equal_those_of_transformers_own_pipeline(tmp_path):
    source = tiny.region_source()
    vlp_hf.pipeline("object-detection", source.model, source.image_processor).save_pretrained(tmp_path)
    ours, stock = vlp_hf.pipeline(model=tmp_path), transformers.pipeline("object-detection", str(tmp_path))
    found = ours([png(image) for image in IMAGES], threshold=0.0, batch_size=3)
    for detections, image in zip(found, IMAGES, strict=True):
        expected = stock(image, threshold=0.0)
        assert detections and sorted(detections, key=str) == sorted(
            ({name: each[name] for name in ("label", "score", "box")} for each in expected), key=str
        )
    assert ours(IMAGES[0], threshold=0.0, top_k=1) == found[0][:1]

    regions = vlp_hf.pipeline("region-features", tmp_path)(np.array(image) for image in IMAGES)
    assert [each["labels"] for each in regions] == [each["labels"] for each in source(IMAGES)]

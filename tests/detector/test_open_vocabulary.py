"""OWL-ViT and OWLv2 as region sources, held to transformers' own detection."""

import json

import aligned
import numpy as np
import pytest
import tiny
import torch
import transformers
from torchvision.ops import clip_boxes_to_image

import vlp_hf
from vlp_hf.data import RegionStore
from vlp_hf.sources.open_vocabulary import vinvl_objects
from vlp_hf_cli import main

both_detectors = pytest.mark.parametrize("name", ["owlvit", "owlv2"])


@both_detectors
@torch.no_grad()
def test_boxes_tags_and_scores_equal_transformers(name):
    image = tiny.images()[0]
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(aligned.folder(name))
    processor = transformers.AutoProcessor.from_pretrained(aligned.folder(name))
    prompts = processor.tokenizer([f"a photo of a {each}" for each in aligned.NAMES], return_tensors="pt")
    outputs = model(**prompts, **processor.image_processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_grounded_object_detection(outputs, 0.0, [image.size[::-1]])
    order = expected["scores"].argsort(descending=True)

    source = aligned.detector(name, nms_threshold=1.0, score_threshold=0.0)
    (regions,) = source([image])
    assert regions["labels"] == [aligned.NAMES[label] for label in expected["labels"][order]]
    np.testing.assert_allclose(regions["scores"], expected["scores"][order], atol=1e-5)
    np.testing.assert_allclose(
        regions["boxes"], clip_boxes_to_image(expected["boxes"][order], image.size[::-1]), atol=1e-3
    )
    logits = torch.from_numpy(regions["features"]) @ source.embed_names(aligned.NAMES).T
    torch.testing.assert_close(logits, outputs.logits[0, order], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dual_encoder", [None, "clip"])
def test_a_saved_source_gives_the_same_regions(dual_encoder, tmp_path):
    source = aligned.detector(dual_encoder=dual_encoder and aligned.folder(dual_encoder), max_detections=5)
    source.save_pretrained(tmp_path)
    (before,), (after,) = (each(tiny.images()[:1]) for each in (source, vlp_hf.RegionSource.from_pretrained(tmp_path)))
    np.testing.assert_equal(after, before)
    assert before["features"].shape == (len(before["labels"]), source.feature_size)
    assert (before["labels"][0] == "image") == bool(dual_encoder)
    assert vlp_hf.RegionSource.from_pretrained(tmp_path, labels=["star"]).fingerprint != source.fingerprint


def test_the_default_names_are_vinvls(sample_data):
    names = json.loads((sample_data / "vinvl/VG-SGG-dicts-vgoi6-clipped.json").read_bytes())
    assert vinvl_objects() == list(names["idx_to_label"].values())


def test_pipelines_take_names_and_boxes():
    image = tiny.images()[0]
    detect = vlp_hf.pipeline(model=aligned.folder("owlvit"), labels=["star", "cross"])
    found = detect(image, threshold=0.0)
    assert {each["label"] for each in found} <= {"star", "cross"}
    assert detect(image, threshold=found[1]["score"]) == found[:2]
    assert {each["label"] for each in detect(image, threshold=0.0, labels=["circle"])} == {"circle"}

    describe = vlp_hf.pipeline("region-features", aligned.folder("owlvit"), labels=aligned.NAMES)
    regions = describe(image)
    np.testing.assert_equal(describe(image, boxes=regions["boxes"][:2])["features"], regions["features"][:2])


@pytest.mark.parametrize("labels", ["cat", [], ["cat", " "], ["star " * 20]])
def test_unusable_names_are_refused(labels):
    with pytest.raises(vlp_hf.InputError, match="name"):
        aligned.detector(labels=labels)(tiny.images()[:1])


def test_extract(tmp_path):
    (tmp_path / "photos").mkdir()
    tiny.images()[0].save(tmp_path / "photos" / "a.png")
    arguments = [
        "--source",
        aligned.folder("owlvit"),
        "--set",
        "labels=[star]",
        f"dual_encoder={aligned.folder('siglip')}",
    ]
    assert main(["extract", str(tmp_path / "photos"), str(tmp_path / "store"), *arguments]) == 0
    assert RegionStore(tmp_path / "store")["a.png"]["labels"][:2] == ["image", "star"]

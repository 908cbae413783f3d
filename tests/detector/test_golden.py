"""Our detector against what the original computed."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

from vlp_hf import convert_detector
from vlp_hf.modeling.detector.proposals import make_cell_anchors, propose

GOLDEN = Path(__file__).parents[1] / "golden" / "vinvl"
CASES = {
    form: json.loads((GOLDEN / form / "cases.json").read_text())["cases"] for form in ("detector_c4", "detector_fpn")
}
INFERENCE = [
    (form, case) for form in CASES for case in CASES[form] if case not in ("training_losses", "released_flags_batched")
]


def load_case(form, case, tmp_path):
    """The model converted with the case's overrides in its yaml, its image processor, and the expected tensors."""
    tree = yaml.safe_load((GOLDEN / form / "config.yaml").read_text())
    for key, value in CASES[form][case]["overrides"].items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(tree))
    model, processor = convert_detector(next((GOLDEN / form).glob("*.pth")), tmp_path / "config.yaml")
    model.config.legacy_nms = CASES[form][case]["nms_iou"] == "legacy_plus_one"
    return model, processor, load_file(GOLDEN / form / f"{case}.safetensors")


def of_image(tensors, index):
    return {key.partition(".")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"image{index}.")}


def near(actual, expected, tolerance=1e-4):
    assert_close(actual, expected, atol=tolerance, rtol=1e-5)


@pytest.mark.parametrize(("form", "case"), INFERENCE)
@torch.no_grad()
def test_a_padded_batch_gives_the_detections_of_each_image_alone(form, case, images, tmp_path):
    model, processor, tensors = load_case(form, case, tmp_path)
    given = [tensors[f"image{index}.input_boxes"] for index in range(2)] if case == "given_boxes" else None
    outputs = model(**processor(images), boxes=given)
    results = processor.post_process_object_detection(outputs, target_sizes=[(171, 237), (181, 97)])
    for index, result in enumerate(results):
        expected = of_image(tensors, index)
        count, named = len(expected["labels"]), expected["attr_scores"] > 0
        assert result["labels"].tolist() == expected["labels"].tolist()
        near(outputs.boxes[index, :count], expected["boxes"], 1e-3)
        near(result["boxes"], expected["boxes_original_size"], 1e-3)
        near(result["scores"], expected["scores"])
        near(result["features"], expected["box_features"])
        near(outputs.attribute_logits[index, :count], expected["attr_logits"], 4e-4)
        near(result["attribute_scores"], expected["attr_scores"])
        assert torch.equal(result["attributes"], expected["attr_labels"] * named)
        if "scores_all" in expected:
            near(outputs.logits[index, :count].softmax(1), expected["scores_all"])


@pytest.mark.parametrize("form", CASES)
@pytest.mark.parametrize("index", [0, 1])
@torch.no_grad()
def test_every_stage_matches(form, index, images, tmp_path):
    model, processor, tensors = load_case(form, "released_flags", tmp_path)
    expected, pixels = of_image(tensors, index), processor(images[index])["pixel_values"]
    maps = model.model.backbone(pixels)
    for name, feature_map in zip(
        ["c4"] if form == "detector_c4" else ["p2", "p3", "p4", "p5", "p6"], maps, strict=True
    ):
        near(feature_map[0], expected[name])
    _, logits, deltas = levels = model.rpn(maps)
    if form == "detector_c4":
        assert torch.equal(pixels[0], expected["pixel_values"])
        near(logits[0][0], expected["rpn_logits"].permute(1, 2, 0).flatten())
        near(deltas[0][0], expected["rpn_deltas"].permute(1, 2, 0).reshape(-1, 4))
    proposals = propose(model.config, levels, 0, pixels.shape[-2:])
    near(proposals, expected["proposals"], 1e-3)
    features = model.model.pool(maps, [proposals])
    near(features, expected["proposal_features"])
    near(model.classifier(features), expected["proposal_class_logits"], 4e-4)


def test_the_five_losses_match(images, tmp_path):
    model, processor, tensors = load_case("detector_c4", "training_losses", tmp_path)
    labels = [
        {"boxes": truth["gt_boxes"], "class_labels": truth["gt_labels"], "attribute_labels": truth["gt_attributes"]}
        for truth in (of_image(tensors, index) for index in range(2))
    ]
    outputs = model.train()(**processor(images), labels=labels)
    expected = {key: loss for key, loss in tensors.items() if key.startswith("loss_")}
    near(outputs.loss_dict, expected, 1e-5)
    near(outputs.loss, sum(expected.values()))


@pytest.mark.parametrize("form", CASES)
def test_new_anchors_equal_the_stored_ones(form, converted):
    model, _ = converted[form]
    assert torch.equal(make_cell_anchors(model.config), model.rpn.cell_anchors)

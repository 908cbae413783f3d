import json
import shutil

import pytest
import torch
from torch.testing import assert_close

from vlp_hf import VinVLDetectorConfig, VinVLDetectorImageProcessor, VinVLForObjectDetection, convert_detector
from vlp_hf.checkpoints.detector import translate_settings, translate_weights
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector.proposals import make_cell_anchors

FPN = {"MODEL.BACKBONE.CONV_BODY": "R-50-FPN", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7}
REAL_SIZES = {"r50_c4": ({}, 51.2), "r101_c4": ({"MODEL.BACKBONE.CONV_BODY": "R-101-C4"}, 70.1), "r50_fpn": (FPN, 50.8)}


def manifest(golden, name):
    return json.loads((golden / "manifests" / f"{name}.json").read_text())


def shapes(state):
    return {key: tensor.shape for key, tensor in state.items()}


@pytest.fixture
def original(golden, tmp_path):
    for name in ("vinvl_tiny_c4.pth", "config.yaml", "labelmap.json"):
        shutil.copy(golden / "detector_c4" / name, tmp_path)
    return tmp_path / "vinvl_tiny_c4.pth", tmp_path / "config.yaml"


@pytest.mark.parametrize("name", REAL_SIZES)
def test_real_size_manifests_map_without_a_leftover(name, golden):
    settings, millions = REAL_SIZES[name]
    with torch.device("meta"):
        weights = {key: torch.empty(shape) for key, shape in manifest(golden, f"detector_{name}").items()}
        model = VinVLForObjectDetection(VinVLDetectorConfig(**translate_settings(settings)))
    assert shapes(translate_weights(weights)) == shapes(model.state_dict())
    assert model.num_parameters() / 1e6 == pytest.approx(millions, abs=0.05)


def test_the_released_x152_needs_no_yaml(golden, tmp_path):
    hollow = {
        f"module.{key}": torch.zeros(()).expand(shape) for key, shape in manifest(golden, "detector_x152_c4").items()
    }
    torch.save(hollow, tmp_path / "vinvl_vg_x152c4.pth")
    tables = {"label_to_idx": 1594, "attribute_to_idx": 524}
    names = {table: {f"name {n}": n for n in range(1, count + 1)} for table, count in tables.items()}
    (tmp_path / "VG-SGG-dicts-vgoi6-clipped.json").write_text(json.dumps(names))
    model, processor = convert_detector(tmp_path / "vinvl_vg_x152c4.pth")
    assert model.config.prediction_settings().keys() == {"id2label", "id2attribute"}  # all else is the default
    assert processor.to_dict() == VinVLDetectorImageProcessor().to_dict()
    assert make_cell_anchors(model.config)[0].tolist() == manifest(golden, "x152_c4_cell_anchors")


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize("from_trainer", [False, True])
def test_every_wrapper_gives_the_same_weights(prefix, from_trainer, original, detector):
    state = {prefix + key.removeprefix("module."): tensor for key, tensor in read_torch_file(original[0]).items()}
    torch.save({"model": state, "optimizer": {}, "iteration": 7} if from_trainer else state, original[0])
    assert_close(convert_detector(*original)[0].state_dict(), detector[0].state_dict(), atol=0, rtol=0)


def test_conversion_saves_the_flags_of_the_released_features(detector_folder):
    config = VinVLDetectorConfig.from_pretrained(detector_folder)
    assert (config.nms_filter, config.legacy_nms, config.regress_boxes, config.score_threshold) == (1, True, False, 0.2)
    assert (config.id2label[19], config.id2attribute[23]) == ("traffic light", "light brown")


def test_a_detector_without_attributes_takes_a_list_of_names(original, tmp_path, images):
    torch.save({key: t for key, t in read_torch_file(original[0]).items() if "attribute" not in key}, original[0])
    (tmp_path / "names.txt").write_text("".join(f"thing {n}\n" for n in range(1, 21)))
    model, processor = convert_detector(*original, tmp_path / "names.txt")
    assert model.config.id2label[20] == "thing 20"
    assert "attributes" not in model(**processor(images))


def edit_weights(change):
    return lambda folder: torch.save(
        change(read_torch_file(folder / "vinvl_tiny_c4.pth")), folder / "vinvl_tiny_c4.pth"
    )


def edit_text(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


UNSHARED = "module.attribute.feature_extractor.head.layer4.0.bn1.bias"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "labelmap.json").unlink(), "--labels"),
        (edit_text("labelmap.json", '"skateboard": 20', '"skateboard": 20, "more": 21'), "20 classes, but"),
        (edit_text("labelmap.json", '"skateboard": 20', '"skateboard": 30'), "gaps"),
        (edit_text("config.yaml", "NUM_GROUPS: 4", "NUM_GROUPS: 2"), "does not fit"),
        (edit_text("config.yaml", "NUM_GROUPS: 4", "NUM_GROUPS: 4\n    RES5_DILATION: 2"), "RES5_DILATION"),
        (edit_text("config.yaml", "R-50-C4", "FBNet"), "CONV_BODY"),
        (edit_text("config.yaml", "MODEL:", "MODEL: ["), "not valid YAML"),
        (edit_weights(lambda state: {**state, "relation.weight": torch.ones(1)}), "relation.weight"),
        (edit_weights(lambda state: {**state, UNSHARED: state[UNSHARED] + 1}), "differs"),
        (edit_weights(lambda state: [1, 2]), "not a detector"),
    ],
)
def test_a_mistake_is_named(spoil, message, original, tmp_path):
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        convert_detector(*original)


def test_another_detector_is_not_taken_for_the_released_one(original, tmp_path):
    with pytest.raises(InputError, match="--config"):
        convert_detector(original[0], labels=tmp_path / "labelmap.json")

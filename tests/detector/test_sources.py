import copy
import json
import pickle

import numpy as np
import pytest
import tiny
import torch
import transformers
from PIL import Image

from vlp_hf import DetectorSource, RegionSource, region_vectors
from vlp_hf.errors import InputError


@pytest.fixture(scope="module")
def names(detector_folder, timm_folder, tmp_path_factory):
    """The arguments that name each kind of source."""
    torch.manual_seed(0)
    folder, resnet = tmp_path_factory.mktemp("detr"), timm_folder("resnet50")[0]
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=9, id2label={0: "cat", 1: "dog"}, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    transformers.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160}).save_pretrained(folder)
    return {
        "detector": {"name_or_path": detector_folder},
        "hub_detector": {"name_or_path": str(folder), "backbone": resnet, "shortest_edge": 64},
        "grid": {"name_or_path": resnet, "shortest_edge": 64},
    }


every_kind = pytest.mark.parametrize("kind", ["detector", "hub_detector", "grid"])


@every_kind
def test_a_saved_source_gives_the_same_regions_and_fingerprint(kind, names, images, tmp_path):
    source = RegionSource.from_pretrained(**names[kind])
    regions = source(images)[1]
    assert regions["features"].shape == (len(regions["boxes"]), source.feature_size)
    assert (regions["features"].dtype, regions["image_size"]) == (np.float32, (181, 97))
    assert regions["source"] == source.fingerprint == RegionSource.from_pretrained(**names[kind]).fingerprint
    source.save_pretrained(tmp_path / "inner")
    np.testing.assert_equal(RegionSource.from_pretrained(tmp_path, subfolder="inner")(images[1:]), [regions])
    np.testing.assert_equal(pickle.loads(pickle.dumps(source))(images[1:]), [regions])


@every_kind
def test_settings_change_the_fingerprint_and_typos_are_refused(kind, names):
    resized = RegionSource.from_pretrained(**names[kind] | {"shortest_edge": 72})
    assert resized.fingerprint != RegionSource.from_pretrained(**names[kind]).fingerprint
    with pytest.raises(InputError, match="no setting 'shortest_egde'"):
        RegionSource.from_pretrained(**names[kind], shortest_egde=72)


@every_kind
def test_given_boxes_and_slivers_are_described(kind, names, images):
    source = RegionSource.from_pretrained(**names[kind])
    given, none = source(images, boxes=[[[10, 20, 90, 80]], []])
    np.testing.assert_allclose(given["boxes"], [[10, 20, 90, 80]], atol=1e-4)
    assert region_vectors(none).shape == (0, source.feature_size + 6)
    assert len(source([Image.new("RGB", (3000, 1))])[0]["features"])


def test_the_fingerprint_follows_weights_and_extraction_settings_only(detector, source):
    def fingerprint(change):
        model, processor = copy.deepcopy(detector)
        change(model)
        return DetectorSource(model, processor).fingerprint

    assert fingerprint(lambda model: model.config.update({"train_regions_per_image": 1})) == source.fingerprint
    assert fingerprint(lambda model: model.config.update({"legacy_nms": False})) != source.fingerprint
    assert fingerprint(lambda model: model.classifier.bias.data.add_(1e-3)) != source.fingerprint


def test_the_fingerprint_is_the_same_on_every_machine_and_release(source):
    assert source.fingerprint == "detector-45e0540b3beaa3e5"  # a change would orphan every saved store and fusion model


def test_a_hub_detector_keeps_between_the_fewest_and_most_boxes(names, images):
    def scores(**limits):
        return RegionSource.from_pretrained(**names["hub_detector"], nms_threshold=1, **limits)(images)[0]["scores"]

    assert len(scores(score_threshold=1, min_detections=2)) == 2
    best = scores(score_threshold=0, max_detections=4).tolist()
    assert len(best) == 4 and best == sorted(best, reverse=True)


def test_the_pipeline_takes_a_hub_detector(names, images):
    name = names["hub_detector"]
    regions = transformers.pipeline("region-features", model=name["name_or_path"], backbone=name["backbone"])(images[0])
    assert set(regions["labels"]) <= {"cat", "dog"} and regions["features"].shape == (len(regions["labels"]), 256)


def test_grid_cells_tile_the_image_in_raster_order(names):
    (regions,) = RegionSource.from_pretrained(**names["grid"])([Image.new("RGB", (160, 128))])
    columns, rows = [(0, 64), (64, 128), (128, 160)], [(0, 64), (64, 128)]
    assert regions["boxes"].tolist() == [[left, top, right, bottom] for top, bottom in rows for left, right in columns]
    assert regions["labels"] == []


def test_a_saved_backbone_does_not_detect_with_random_heads(names, tmp_path):
    RegionSource.from_pretrained(**names["grid"]).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no detection heads"):
        transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)


def test_the_six_box_values():
    regions = {"features": np.ones((1, 2), np.float32), "boxes": [[20, 10, 120, 40]], "image_size": (100, 200)}
    np.testing.assert_allclose(region_vectors(regions), [[1, 1, 0.1, 0.1, 0.6, 0.4, 0.5, 0.3]])


def test_what_is_not_a_source_is_refused(source, tmp_path, images):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a region source"):
        RegionSource.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="vlp-hf convert"):
        RegionSource.from_pretrained(images[0])
    (tmp_path / "region_source.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        RegionSource.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="list of images"):
        source(str(images[0]))


def test_a_source_in_half_precision_does_not_pass_for_the_exact_one():
    source = tiny.region_source()
    exact = source.fingerprint
    assert source.to("cpu").fingerprint == exact != source.to(torch.bfloat16).fingerprint

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from vlp_hf import VinVLDetectorConfig, VinVLDetectorImageProcessor, VinVLForObjectDetection, draw_regions
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import backbone, region_heads


@torch.no_grad()
def test_saving_and_loading_keeps_detections_and_frozen_stages(detector, detector_folder, images):
    model, processor = detector
    loaded = transformers.AutoModelForObjectDetection.from_pretrained(detector_folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(detector_folder)(images)
    assert_close(dict(loaded(**inputs)), dict(model(**processor(images))))
    stages = loaded.model.backbone.stages
    assert [next(stage.parameters()).requires_grad for stage in stages] == [False, False, True, True]


@pytest.mark.parametrize(
    "setting", [{"format_version": 2}, {"nms_filter": 3}, {"max_detections": 0}, {"legacy_nms": "no"}]
)
def test_impossible_settings_are_refused(setting, detector_folder):
    with pytest.raises(InputError, match=next(iter(setting)).replace("_", "[_ ]")):
        VinVLForObjectDetection.from_pretrained(detector_folder, **setting)


@torch.no_grad()
def test_chunks_do_not_change_detections(detector, images, monkeypatch):
    model, processor = detector
    whole = model(**processor(images))
    monkeypatch.setattr(region_heads, "_CHUNK_VALUES", 5 * 14 * 14 * 128)
    assert_close(dict(model(**processor(images))), dict(whole), atol=1e-4, rtol=0)


@pytest.mark.parametrize("form", [{"block": "basic"}, {"stride_in_1x1": False}, {"stride_in_1x1": True}])
@pytest.mark.parametrize("height", [97, 100, 128])
@torch.no_grad()
def test_bands_do_not_change_the_map(form, height, monkeypatch):
    config = VinVLDetectorConfig(depths=[2, 2, 1, 1], res2_channels=16, num_groups=2, width_per_group=2, **form)
    network, pixels = backbone.Backbone(config), torch.randn(2, 3, height, 40)
    whole = network(pixels)
    monkeypatch.setattr(backbone, "_WHOLE_MAP_CELLS", 0)
    monkeypatch.setattr(backbone, "_BAND_ROWS", 4)
    assert_close(network(pixels), whole, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("form", ["detector_c4", "detector_fpn"])
@pytest.mark.parametrize("size", [(1, 1), (2000, 20), (1, 3000)])
@torch.no_grad()
def test_odd_shapes_give_boxes_inside_the_image(form, size, converted):
    model, processor = converted[form]
    outputs = model(**processor(Image.new("RGB", size, "teal")))
    boxes = processor.post_process_object_detection(outputs, target_sizes=[size[::-1]])[0]["boxes"]
    assert len(boxes) and (boxes >= 0).all() and (boxes <= torch.tensor(size * 2)).all()


@pytest.mark.parametrize("nms_filter", [0, 1, 2])
@torch.no_grad()
def test_finding_nothing_is_not_an_error(nms_filter, detector, images):
    model, processor = detector
    model.config.update({"nms_filter": nms_filter, "score_threshold": 1.0, "min_detections": 0, "regress_boxes": True})
    assert model(**processor(images)).features.shape == (2, 0, 128)


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_resizing_keeps_the_shape_within_the_limits(width, height):
    resized = VinVLDetectorImageProcessor(60, 100).resize_picture(Image.new("1", (width, height)))
    short, long = sorted(resized.size)
    assert 1 <= short <= 60 and long <= 200
    assert (resized.width - resized.height) * (width - height) >= 0
    assert short == 1 or 0 <= short * max(width, height) / min(width, height) - long < 1 + 1e-9


@pytest.mark.parametrize("boxes", [[[1, 2, 3]], [[5, 5, 1, 9]], [[0, 0, float("nan"), 4]], [["a"] * 4], [1, 2, 3, 4]])
def test_malformed_boxes_are_refused(boxes, detector, images):
    with pytest.raises(InputError, match="x1, y1, x2, y2"):
        detector[1](images[0], boxes=[boxes])


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("resnet18", {}), ("resnet50", {}), ("resnext50_32x4d", {"cardinality": 2, "base_width": 32})],
)
@torch.no_grad()
def test_a_new_detector_is_the_timm_resnet_through_res5(architecture, arguments, timm_folder):
    folder, resnet = timm_folder(architecture, **arguments)
    model, levels = VinVLForObjectDetection.from_backbone(folder, ["cat"]), torch.randint(256, (3, 64, 96))
    mean, std = (torch.tensor(resnet.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    pixels = VinVLDetectorImageProcessor(shortest_edge=64)(levels.byte())["pixel_values"]
    expected = resnet.forward_features((levels[None] / 255 - mean) / std)
    assert_close(model.model.grid_features(pixels), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
@torch.no_grad()
def test_a_deepened_backbone_starts_with_the_same_features(architecture, timm_folder):
    (folder, _), pixels = timm_folder(architecture), torch.randn(1, 3, 64, 64) * 58
    models = (VinVLForObjectDetection.from_backbone(folder, ["cat"], depths=d) for d in ([1, 2, 1, 2], [2, 2, 4, 3]))
    assert_close(*(model.model.grid_features(pixels) for model in models))
    with pytest.raises(InputError, match="no place"):
        VinVLForObjectDetection.from_backbone(folder, ["cat"], depths=[1, 1, 1, 1])


def test_a_pyramid_starts_from_all_four_stages(timm_folder, images):
    folder, resnet = timm_folder()
    model = VinVLForObjectDetection.from_backbone(folder, ["cat"], use_fpn=True, fpn_channels=8, fpn_head_size=16)
    assert torch.equal(model.model.backbone.stages[4][1].conv2.weight, resnet.layer4[1].conv2.weight)
    assert model.eval()(**VinVLDetectorImageProcessor(64)(images)).features.shape[-1] == 16


@pytest.mark.parametrize("architecture", ["resnet18d", "resnetblur18", "seresnet18"])
def test_a_resnet_that_we_would_run_wrongly_is_refused(architecture, timm_folder):
    with pytest.raises(InputError, match="not a plain"):
        VinVLForObjectDetection.from_backbone(timm_folder(architecture)[0], ["cat"])


@torch.no_grad()
def test_a_deep_untrained_detector_keeps_its_features_small():
    config = VinVLDetectorConfig(num_groups=1, width_per_group=4, res2_channels=16, num_labels=3, id2attribute={})
    assert VinVLForObjectDetection(config).eval()(torch.randn(1, 3, 64, 64) * 58).features.mean() < 100


@torch.no_grad()
def test_a_new_vocabulary_keeps_what_was_learnt_by_name(detector, images):
    model, processor = detector
    other = model.with_vocabulary(["zebra", "horse", "dog"], ["blue", "plaid", "red"])
    assert torch.equal(other.box_regressor.weight[8:12], model.box_regressor.weight[68:72])
    inputs = processor(images[0], boxes=[[[31, 0, 68, 64]]])
    old, new = model(**inputs), other(**inputs)
    assert (old.classes.item(), new.classes.item()) == (17, 2)
    assert_close(new.logits[..., [0, 2, 3]], old.logits[..., [0, 17, 1]])
    assert_close(new.attribute_logits[..., [1, 3]], old.attribute_logits[..., [2, 1]])


def test_the_stock_object_detection_pipeline_works(detector_folder, images):
    (found,) = transformers.pipeline("object-detection", model=detector_folder)(str(images[0]))
    assert (found["label"], found["box"]) == ("horse", {"xmin": 31, "ymin": 0, "xmax": 68, "ymax": 64})


def test_the_region_features_pipeline_takes_lists_boxes_and_survives_saving(detector_folder, images, tmp_path):
    transformers.pipeline("region-features", model=detector_folder).save_pretrained(tmp_path)
    pipe = transformers.pipeline("region-features", model=str(tmp_path))
    first, second = pipe(images, batch_size=2)
    assert (first["labels"][0], first["attributes"][0][:2], second["labels"][0]) == (
        "horse",
        ["large", "blue"],
        "table",
    )
    assert_close(pipe(images[0], boxes=first["boxes"])["features"], first["features"], atol=1e-4, rtol=0)
    assert pipe(images[0], boxes=[])["features"].shape == (0, 128)
    assert [regions["labels"] for regions in pipe(image for image in images)] == [first["labels"], second["labels"]]


def test_drawing_marks_confident_boxes_on_a_copy():
    image = Image.new("RGB", (500, 500))
    boxes = [[100, 100, 200, 200], [300, 300, 400, 400], [420, 420, 480, 480]]
    regions = {"boxes": boxes, "labels": ["cat", "dog"], "scores": [0.9, 0.1], "attributes": [["red"], []]}
    drawn = draw_regions(image, regions, min_score=0.5)
    marked = [drawn.getpixel(point) != (0, 0, 0) for point in [(100, 150), (150, 150), (300, 350), (420, 450)]]
    assert marked == [True, False, False, True]
    assert drawn.tobytes() != draw_regions(image, regions, min_score=0.5, max_attributes=0).tobytes()
    assert image.getbbox() is None

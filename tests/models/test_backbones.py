"""Pixel-BERT takes any vision network that gives a grid, with the size and pixel statistics that it needs."""

import aligned
import pytest
import timm
import tiny
import torch
import transformers

import vlp_hf

VIT = aligned.SIZES | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def cells_of(backbone, tmp_path, **settings):
    """The pixels, and the cells that the projection is given, for a model that was saved and loaded."""
    model, processor = vlp_hf.create(
        "pixel_bert", None, aligned.folder("bert"), backbone=backbone, pool_size=1, **settings
    )
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    model, processor = vlp_hf.load(tmp_path / "model")
    seen, inputs = [], processor(tiny.images()[0], "a star")
    model.visual_embedder.projection.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(**inputs)
    return inputs["pixel_values"], seen[0], processor


@pytest.mark.parametrize(
    ("model_class", "settings", "num_cells"),
    [
        ("ViTForImageClassification", VIT, 16),
        ("Dinov2WithRegistersModel", VIT | {"num_register_tokens": 10}, 16),
        ("SwinModel", {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}, 16),
        ("ConvNextModel", STAGES | {"num_stages": 2, "image_size": 32}, 16),
    ],
)
def test_a_network_of_transformers(model_class, settings, num_cells, tmp_path):
    model_class = getattr(transformers, model_class)
    network = model_class(model_class.config_class(**settings)).eval()
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(image_mean=[0.1, 0.2, 0.3]).save_pretrained(tmp_path)
    pixels, cells, processor = cells_of(tmp_path, tmp_path)
    (states,) = network.base_model(pixels).last_hidden_state
    torch.testing.assert_close(cells, states[-num_cells:] if states.ndim == 2 else states.flatten(1).T)
    assert list(processor.image_processor.image_mean) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_the_vision_half_of_a_dual_encoder(name, tmp_path):
    pixels, cells, _ = cells_of(aligned.folder(name), tmp_path)
    network = transformers.AutoModel.from_pretrained(aligned.folder(name)).vision_model
    torch.testing.assert_close(cells, network(pixels).last_hidden_state[0, -16:])
    assert len(cells_of(aligned.folder(name), tmp_path, image_size=48)[1]) == 36


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_small_patch14_reg4_dinov2", {"embed_dim": 16, "depth": 1, "num_heads": 2, "patch_size": 8}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}),
    ],
)
def test_a_transformer_of_timm(name, arguments, tmp_path):
    arguments |= {"img_size": 32}
    network = timm.create_model(name, **arguments).eval()
    timm.models.save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    pixels, cells, _ = cells_of(tmp_path, tmp_path)
    torch.testing.assert_close(cells, network.forward_features(pixels)[0].flatten(0, -2)[-16:])


def test_another_size_than_the_backbones_is_named():
    settings = {"backbone": aligned.folder("vit"), "processor_settings": {"size": 64}}
    model, processor = vlp_hf.create("pixel_bert", None, aligned.folder("bert"), **settings)
    with pytest.raises(vlp_hf.InputError, match="squares of 32 pixels"):
        model(**processor(tiny.images()[0], "a star"))

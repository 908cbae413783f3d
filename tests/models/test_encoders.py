"""New models start from pretrained encoders, and compute what those do."""

import sys
from pathlib import Path

import pytest
import timm
import tiny
import torch
import transformers

import vlp_hf

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import plain

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def shaken(model):
    """Biases, norms and scales start at 0 or 1, where a lost weight would not show."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def image_alone(model, pixels):
    visual = model.embed_images(pixel_values=pixels)
    return model.encoder(visual.embeds, visual.mask).last_hidden_state


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_tiny_patch16_224", {}),
        ("vit_tiny_patch16_224", {"qkv_bias": False}),
        ("deit3_small_patch16_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_giant_patch14_dinov2", {"mlp_ratio": 4}),
        ("vit_base_patch32_clip_quickgelu_224", {}),
        ("vit_base_patch16_siglip_224", {}),
    ],
)
def test_vilt_from_timm(name, options, tmp_path):
    arguments = {"embed_dim": 32, "depth": 2, "num_heads": 4, "img_size": 48, "patch_size": 16} | options
    vit = shaken(timm.create_model(name, **arguments))
    timm.models.save_for_hf(vit, tmp_path, model_args=arguments, safe_serialization=True)
    model, pixels = vlp_hf.ViLTForPreTraining.from_encoder(tmp_path, vocab_size=20), torch.randn(2, 3, 48, 48)
    close(image_alone(model.model, pixels), vit.forward_features(pixels))
    assert tuple(model.config.image_mean) == vit.pretrained_cfg["mean"]


@pytest.mark.parametrize(
    ("model_class", "options"),
    [
        ("ViTForImageClassification", {}),
        ("DeiTModel", {}),
        ("Dinov2Model", {}),
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegistersModel", {}),
        ("SiglipVisionModel", {}),
    ],
)
def test_vilt_from_transformers(model_class, options, tmp_path):
    model_class = getattr(transformers, model_class)
    vit = shaken(model_class(model_class.config_class(**SIZES, image_size=48, patch_size=16, **options)))
    vit.save_pretrained(tmp_path)
    model, pixels = vlp_hf.ViLTModel.from_encoder(tmp_path, vocab_size=20), torch.randn(2, 3, 48, 48)
    close(image_alone(model, pixels), vit.base_model(pixels).last_hidden_state)


def test_positions_are_resized_for_another_image_size(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=48, patch_size=16)).save_pretrained(tmp_path)
    model = vlp_hf.ViLTModel.from_encoder(tmp_path, image_size=96, vocab_size=20)
    assert model.visual_embedder.positions.shape == (6, 6, 32)


def test_a_network_of_another_kind_is_refused(tmp_path):
    (_, bert), (_, cnn) = plain.random_bert(**SIZES, vocab_size=20), plain.random_cnn("test_resnet")
    transformers.MPNetModel(transformers.MPNetConfig(**SIZES, vocab_size=20)).save_pretrained(tmp_path)
    for model_class, folder in (
        (vlp_hf.ViLTModel, bert.name),
        (vlp_hf.ViLTModel, cnn.name),
        (vlp_hf.VinVLModel, tmp_path),
    ):
        with pytest.raises(vlp_hf.InputError, match="is not"):
            model_class.from_encoder(folder)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert"])
def test_vinvl_from_a_masked_language_model(family, tmp_path):
    sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48} if family == "DistilBert" else SIZES
    config = getattr(transformers, f"{family}Config")(**sizes, vocab_size=20)
    bert = shaken(getattr(transformers, f"{family}ForMaskedLM")(config))
    bert.save_pretrained(tmp_path)
    model, ids = vlp_hf.VinVLForMaskedLM.from_encoder(tmp_path), torch.randint(3, 20, (2, 7))
    close(model(ids, region_features=torch.zeros(2, 0, 2054)).logits, bert(ids).logits)


@pytest.mark.parametrize(
    "backbone", ["resnet10t", "resnetblur18", "test_efficientnet", "test_convnext", "mobilenetv3_small_050"]
)
def test_pixel_bert_equals_timm_and_bert_composed(backbone, tmp_path):
    torch.manual_seed(0)
    (bert, bert_folder), (cnn, cnn_folder) = (
        plain.random_bert(**SIZES, vocab_size=60, initializer_range=0.2),
        plain.random_cnn(backbone),
    )
    vlp_hf.PixelBertModel.from_encoder(bert_folder.name, backbone=cnn_folder.name).save_pretrained(tmp_path)
    model = vlp_hf.PixelBertModel.from_pretrained(tmp_path)
    processor = vlp_hf.PixelBertProcessor.from_config(model.config, tiny.word_tokenizer(tiny.TEXTS), size=130)
    together = model(**processor(tiny.images()[:2], tiny.TEXTS[:2], padding="max_length"))
    for place, pair in enumerate(zip(tiny.images()[:2], tiny.TEXTS, strict=False)):
        alone = processor(*pair, padding="max_length")
        text = alone["input_ids"], alone["attention_mask"]
        states, pooled = plain.pixel_bert(bert.bert, cnn, model.visual_embedder, alone["pixel_values"], *text)
        real = torch.nn.functional.pad(text[1][0], (0, states.shape[1] - 40), value=1).bool()
        close(together.last_hidden_state[place, : len(real)][real], states[0][real])
        close(together.pooler_output[place], pooled[0])

    model.train()(**alone).pooler_output.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize("seed", range(4))
def test_beam_search_equals_the_uncached_procedure(seed):
    torch.manual_seed(seed)
    bert, folder = plain.random_bert(**SIZES, vocab_size=14, initializer_range=0.3)
    model = vlp_hf.VinVLForCaptioning.from_encoder(folder.name, bos_token_id=2, eos_token_id=3, mask_token_id=4)
    ids, features = torch.tensor([[2, 3, 7, 9, 3]]), torch.randn(1, 5, 2054)
    (caption,) = model.generate(
        input_ids=ids, token_type_ids=torch.tensor([[0, 0, 1, 1, 1]]), region_features=features, num_beams=3
    )
    expected = plain.beam_caption(bert, model.model.visual_embedder, model.config, ids[0, 2:], features[0], 3)
    assert caption[: len(expected)].tolist() == expected


def test_blocks_added_to_a_pretrained_cnn_start_as_the_identity_and_learn():
    (_, bert), (cnn, folder) = plain.random_bert(**SIZES, vocab_size=20), plain.random_cnn("test_resnet")
    model = vlp_hf.PixelBertModel.from_encoder(
        bert.name, backbone=folder.name, backbone_kwargs={"layers": [1, 2, 2, 1]}
    )
    backbone, pixels = model.visual_embedder.backbone, torch.randn(1, 3, 64, 64)
    close(backbone(pixels), cnn.forward_features(pixels))
    backbone(pixels).sum().backward()
    assert backbone.cnn.layer2[1].conv2.weight.grad.any()

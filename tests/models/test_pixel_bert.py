"""What is particular to Pixel-BERT."""

import pytest
import timm
import tiny
import torch

import vlp_hf


def count_cnn_batches(model):
    batches = []
    model.model.visual_embedder.backbone.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0])))
    return batches


@pytest.mark.parametrize(
    ("backbone", "image", "grid"), [("resnet50", (800, 1333), 12 * 21), ("resnext152_32x8d", (600, 1000), 9 * 16)]
)
def test_the_papers_backbones_give_its_grids(backbone, image, grid):
    config = vlp_hf.PixelBertConfig(backbone=backbone)
    processor = vlp_hf.PixelBertProcessor.from_config(config, tiny.word_tokenizer(tiny.TEXTS))
    assert processor.image_processor.output_size(*image) == image
    with torch.device("meta"):
        features = vlp_hf.PixelBertModel(config).visual_embedder.backbone(torch.empty(1, 3, *image))
    assert (features.shape[1], torch.nn.functional.max_pool2d(features, 2)[0, 0].numel()) == (2048, grid)


def test_a_clip_resnet_takes_any_size_and_equals_timm_where_that_runs():
    small = {"backbone": "resnet50_clip", "backbone_kwargs": {"width_factor": 0.125}}
    model, processor = tiny.create("pixel_bert", "vqa", {"size": 70}, **small)
    assert model(**processor(tiny.images(), tiny.TEXTS)).logits.isfinite().all()
    backbone, plain = model.model.visual_embedder.backbone, timm.create_model("resnet50_clip", width_factor=0.125)
    plain.load_state_dict(backbone.cnn.state_dict(), strict=False)
    pixels = torch.randn(1, 3, 65, 96)
    torch.testing.assert_close(backbone(pixels), plain.eval().forward_features(pixels))


def test_images_of_one_size_share_a_cnn_batch_and_each_runs_once():
    model, processor = tiny.create("pixel_bert", "retrieval")
    batches = count_cnn_batches(model)
    model.train()(**vlp_hf.RetrievalCollator(processor, model.config)(tiny.rows("retrieval") * 2))
    assert sorted(batches) == [1, 1, 2]


def test_batch_norm_is_frozen_in_training():
    model, processor = tiny.create("pixel_bert", "vqa")
    inputs = tiny.inputs(processor, tiny.rows("vqa"))
    torch.testing.assert_close(model(**inputs).logits, model.train()(**inputs).logits)
    assert not [name for name, _ in model.named_parameters() if ".bn" in name]


def test_a_frozen_backbone_stays_frozen_after_loading(tmp_path):
    tiny.create("pixel_bert", "vqa")[0].save_pretrained(tmp_path)
    model = vlp_hf.PixelBertForQuestionAnswering.from_pretrained(tmp_path, freeze_backbone=True).train()
    assert {name for name, weight in model.named_parameters() if not weight.requires_grad} == {
        name for name, _ in model.named_parameters() if "backbone" in name
    }


@pytest.mark.parametrize("positions", [False, True])
def test_only_positions_tell_where_a_cell_lies(positions):
    model, _ = tiny.create("pixel_bert", visual_positions=positions)
    for weight in model.visual_embedder.projection.parameters():
        weight.data.zero_()
    (cells,) = model.embed_images(pixel_values=torch.ones(1, 3, 64, 96)).embeds
    assert len(cells.unique(dim=0)) == (6 if positions else 1)


def test_a_panorama_keeps_a_row_of_cells():
    model, processor = tiny.create("pixel_bert", None, {"size": 200}, pool_size=2)
    assert model.embed_images(**processor.image_processor(tiny.images()[0].resize((2000, 20)))).mask.sum() == 5


def test_cached_features_are_reused_and_never_stale(tmp_path):
    model, processor = tiny.create("pixel_bert", "vqa", freeze_backbone=True)
    embedder, batches, image = model.model.visual_embedder, count_cnn_batches(model), tiny.images()[0]

    def runs_cnn():
        inputs = processor(image, "a star")
        embedder.cache_features(None)
        expected = model(**inputs).logits
        embedder.cache_features(tmp_path)
        batches.clear()
        torch.testing.assert_close(model(**inputs).logits, expected)
        return bool(batches)

    assert runs_cnn() and not runs_cnn()
    image.paste("black", (0, 0, 2, 2))
    assert runs_cnn() and not runs_cnn()
    processor.configure(size=96)
    assert runs_cnn() and not runs_cnn()
    next(embedder.backbone.parameters()).data[0] += 1
    assert runs_cnn() and not runs_cnn()
    for file in tmp_path.rglob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-10])
    assert runs_cnn() and not runs_cnn()

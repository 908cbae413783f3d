"""ViLT against the outputs of the authors' code."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import vlp_hf
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.checkpoints.vilt import convert_original, convert_transformers
from vlp_hf.modeling.losses import optimal_transport
from vlp_hf.processing.masking import patch_colours
from vlp_hf.processing.randaugment import OPERATIONS
from vlp_hf.training import Trainer, load_recipe

GOLDEN = Path(__file__).parents[1] / "golden" / "vilt"
INPUTS = load_file(GOLDEN / "inputs.safetensors")
META = json.loads((GOLDEN / "meta.json").read_text())
PAIRS = {name: INPUTS[name] for name in ("input_ids", "attention_mask", "pixel_values", "pixel_mask")}
PRETRAIN = load_file(GOLDEN / "pretrain.outputs.safetensors")
REAL_PATCHES = PRETRAIN["patch_mask"].bool()
TWO_IMAGES = {name: torch.stack([INPUTS[name], INPUTS[f"{name}_b"]], 1) for name in ("pixel_values", "pixel_mask")}
CANDIDATES = {"input_ids": INPUTS["irtr_input_ids"], "attention_mask": INPUTS["irtr_attention_mask"]}


def close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def in_raster_order(grid):
    """`(batch, rows, columns, ...)` to each image's real cells, left-aligned."""
    cells = [image[real] for image, real in zip(grid, REAL_PATCHES, strict=True)]
    return torch.nn.utils.rnn.pad_sequence(cells, batch_first=True)


def check_loss(model, loss, expected, name="loss"):
    close(loss, expected[name])
    embedder = model.model.visual_embedder
    wanted = [model.model.modalities.weight, embedder.global_positions, embedder.positions]
    modalities, first, grid = torch.autograd.grad(loss, wanted, retain_graph=True)
    close(modalities, expected[f"{name}.grad.token_type_embeddings.weight"], 5e-5)
    close(torch.cat([first, grid.flatten(0, 1)]), expected[f"{name}.grad.transformer.pos_embed"][0], 5e-5)


@pytest.fixture(scope="module")
def pretrained():
    return vlp_hf.ViLTForPreTraining.from_pretrained(GOLDEN / "pretrain.ckpt")


@pytest.mark.parametrize(("stage", "layer"), [("embeddings", 0), ("block0", 1), ("final", 2)])
def test_hidden_states(pretrained, stage, layer):
    output = pretrained.model(**PAIRS, output_hidden_states=True)
    states, real = output.hidden_states[layer], INPUTS["attention_mask"].bool()
    close(states[:, :12][real], PRETRAIN[f"{stage}.text"][real])
    close(states[:, 12], PRETRAIN[f"{stage}.image_cls"])
    close(states[:, 13:], in_raster_order(PRETRAIN[f"{stage}.patches"]))
    close(output.pooler_output, PRETRAIN["pooled"])


def test_zero_padding_is_found_without_a_pixel_mask(pretrained):
    close(pretrained(**PAIRS | {"pixel_mask": None}).match_logits, PRETRAIN["itm_logits_aligned"])


def test_masked_language_modelling(pretrained):
    output = pretrained(**PAIRS | {"input_ids": INPUTS["mlm_input_ids"]}, labels=INPUTS["mlm_labels"])
    real = INPUTS["attention_mask"].bool()
    close(output.logits[real], PRETRAIN["mlm_logits"][real])
    close(output.match_logits, PRETRAIN["itm_logits_aligned"])  # its own pass sees the unmasked text
    check_loss(pretrained, output.mlm_loss, PRETRAIN, "mlm_loss")


def test_matching_and_alignment(pretrained):
    chosen = {name: both[range(4), 1 - INPUTS["itm_labels"].long()] for name, both in TWO_IMAGES.items()}
    output = pretrained(**PAIRS | chosen, match_labels=INPUTS["itm_labels"].long())
    close(output.match_logits, PRETRAIN["itm_logits"])
    check_loss(pretrained, output.match_loss, PRETRAIN, "itm_loss")
    check_loss(pretrained, 0.1 * output.alignment_loss, PRETRAIN, "wpa_loss")
    close(output.loss, PRETRAIN["itm_loss"] + PRETRAIN["wpa_loss"])

    states = pretrained.model(**PAIRS | chosen).last_hidden_state
    words = INPUTS["attention_mask"].bool() & (INPUTS["input_ids"] != 2) & (INPUTS["input_ids"] != 3)
    distance, _ = optimal_transport(states[:, :12], states[:, 13:], words, states[:, 13:].any(2))
    close(distance, PRETRAIN["wpa_distance"])


def test_masked_patch_prediction(pretrained):
    colours = patch_colours(INPUTS["pixel_values"], INPUTS["pixel_mask"], 16, vlp_hf.ViLTImageProcessor())
    selected = in_raster_order(INPUTS["mpp_selected"]).bool()
    assert torch.equal(colours[selected], in_raster_order(PRETRAIN["mpp_labels"])[selected])
    targets, replaced = colours.masked_fill(~selected[..., None], -100), in_raster_order(INPUTS["mpp_replaced"]).bool()
    output = pretrained(**PAIRS, patch_targets=targets, replaced_patches=replaced)
    close(output.patch_logits, PRETRAIN["mpp_logits_selected"])
    check_loss(pretrained, output.patch_loss, PRETRAIN, "mpp_loss")


def test_sampled_patches(pretrained):
    visual = pretrained.model.embed_images(pixel_values=INPUTS["pixel_values"])
    kept = torch.nn.functional.pad(in_raster_order(INPUTS["sampled_keep"]).bool(), (1, 0), value=True)
    output = pretrained.model(INPUTS["input_ids"], INPUTS["attention_mask"], visual_tokens=replace(visual, mask=kept))
    close(output.pooler_output, PRETRAIN["sampled_pooled"])


def test_optimal_transport():
    case = load_file(GOLDEN / "ipot.safetensors")
    text, image = case["text"].requires_grad_(), case["image"].requires_grad_()
    masks = case["text_mask"].bool(), case["image_mask"].bool()
    distance, plan = optimal_transport(text, image, *masks)
    distance.sum().backward()
    close(plan, case["plan"])
    close(distance, case["distance"])
    close(text.grad, case["grad_text"], 5e-5)
    close(image.grad, case["grad_image"], 5e-5)
    close(optimal_transport(text, image, *masks, iterations=3)[0], case["distance_3_iterations"])


HEADS = {
    "vqa": (vlp_hf.ViLTForQuestionAnswering, PAIRS | {"labels": INPUTS["vqa_targets"]}, "logits"),
    "nlvr2": (vlp_hf.ViLTForVisualReasoning, PAIRS | TWO_IMAGES | {"labels": INPUTS["nlvr2_labels"]}, "logits"),
    "irtr": (vlp_hf.ViLTForImageTextRetrieval, PAIRS | CANDIDATES | {"labels": torch.zeros(4).long()}, "scores"),
}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("place", ["{}.ckpt", "hub_tiny/{}"])
def test_fine_tuned_heads(name, place):
    model_class, inputs, logits = HEADS[name]
    expected = load_file(GOLDEN / f"{name}.outputs.safetensors")
    model, report = model_class.from_pretrained(GOLDEN / place.format(name), output_loading_info=True)
    assert not any(report.values())
    pooled = []
    model.model.register_forward_hook(lambda _, __, output: pooled.append(output.pooler_output))
    output = model(**inputs)
    close(output.logits, expected[logits])
    check_loss(model, output.loss, expected)
    if "pooled" in expected:
        close(pooled[0], expected["pooled"].view(-1, 32))


def test_transformers_epsilon_gives_transformers_outputs():
    expected = load_file(GOLDEN / "hub_tiny" / "outputs_eps1e-12.safetensors")
    for name, (_, inputs, _) in HEADS.items():
        model, _ = vlp_hf.load(GOLDEN / "hub_tiny" / name, layer_norm_eps=1e-12)
        close(model(**inputs).logits, expected[f"{name}.logits"])
    model, _ = vlp_hf.load(GOLDEN / "hub_tiny" / "mlm", layer_norm_eps=1e-12)
    inputs, real = PAIRS | {"input_ids": INPUTS["mlm_input_ids"]}, INPUTS["attention_mask"].bool()
    close(model(**inputs).logits[real], expected["mlm.logits"][real])
    close(model.model(**PAIRS).pooler_output, expected["mlm.pooled"])


def test_repo_without_prefix_heads_or_tokenizer(tmp_path):
    shutil.copy(GOLDEN / "hub_tiny" / "mlm" / "config.json", tmp_path)
    weights = read_torch_file(GOLDEN / "hub_tiny" / "mlm" / "pytorch_model.bin")
    trunk = {key.removeprefix("vilt."): value for key, value in weights.items() if key.startswith("vilt.")}
    torch.save(trunk, tmp_path / "pytorch_model.bin")
    close(vlp_hf.ViLTModel.from_pretrained(tmp_path)(**PAIRS).pooler_output, PRETRAIN["pooled"])
    with pytest.raises(vlp_hf.InputError, match="tokenizer"):
        vlp_hf.load(tmp_path)


@pytest.mark.parametrize("row", [0, 1])
def test_from_file_to_logits(row):
    model, processor = vlp_hf.load(GOLDEN / "hub_tiny" / "vqa")
    image = Image.open(GOLDEN / "preprocess" / f"image{row}.png").convert("RGB")
    inputs = processor(images=image, text=META["texts"][row])
    close(inputs["pixel_values"][0], load_file(GOLDEN / "preprocess/pixel_values.safetensors")[f"image{row}_size96"])
    close(model(**inputs).logits[0], load_file(GOLDEN / "vqa.outputs.safetensors")["end_to_end_logits"][row])
    resized = Image.open(GOLDEN / "preprocess" / f"image{row}_resized_384.png")
    assert vlp_hf.ViLTImageProcessor().resize(image).tobytes() == resized.tobytes()


def test_token_ids():
    processor = vlp_hf.ViLTProcessor.from_pretrained(GOLDEN / "hub_tiny" / "vqa")
    with pytest.warns(UserWarning, match="truncated"):
        inputs = processor(images=Image.new("RGB", (8, 8)), text=META["texts"])
    assert torch.equal(inputs["input_ids"], INPUTS["input_ids"])
    assert torch.equal(inputs["attention_mask"], INPUTS["attention_mask"])


def test_output_sizes():
    for size, height, width, *expected in json.loads((GOLDEN / "preprocess" / "sizes.json").read_text())["rows"]:
        # Where the original gives 0 and fails, one row of patches is kept.
        assert vlp_hf.ViLTImageProcessor(size=size).output_size(height, width) == tuple(n or 32 for n in expected)


def test_randaugment_operations():
    image = Image.open(GOLDEN / "preprocess" / "image0.png").convert("RGB")
    cases = load_file(GOLDEN / "preprocess" / "randaugment.safetensors")
    assert {name.rstrip("+-") for name in cases} == OPERATIONS.keys()
    for name, expected in cases.items():
        result = OPERATIONS[name.rstrip("+-")](image, 9 / 30, -1 if name.endswith("-") else 1)
        assert np.abs(np.asarray(result, int) - expected.numpy()).max() <= 1, name  # Pillow 13 rounds where 12 cut off


def test_vqa_recipe_has_the_original_groups_and_schedule(tmp_path):
    recipe, expected = load_recipe("vilt/vqa"), META["vqa_optimizer"]
    wanted = ("learning_rate", "weight_decay", "warmup_steps")
    args = transformers.TrainingArguments(tmp_path, **{name: recipe.training[name] for name in wanted})
    model = vlp_hf.ViLTForQuestionAnswering.from_pretrained(GOLDEN / "vqa.ckpt")
    trainer = Trainer(model, args, optimization=recipe.optimizer)
    trainer.create_optimizer_and_scheduler(expected["max_steps"])

    original = read_torch_file(GOLDEN / "hub_tiny/vqa/pytorch_model.bin")
    assert sum(map(torch.numel, model.parameters())) == sum(v.numel() for k, v in original.items() if "_ids" not in k)
    sizes = {
        key: tensor.numel()
        for key, tensor in vlp_hf.checkpoints.pickles.read_torch_file(GOLDEN / "vqa.ckpt")["state_dict"].items()
    }
    ours = {
        (g["initial_lr"], g["weight_decay"]): sum(map(torch.numel, g["params"])) for g in trainer.optimizer.param_groups
    }
    assert ours == {(g["lr"], g["weight_decay"]): sum(sizes[key] for key in g["params"]) for g in expected["groups"]}
    factors = [trainer.lr_scheduler.lr_lambdas[0](step) for step in range(51)]
    assert factors == pytest.approx(expected["lr_factor_by_step"])


REAL_MODELS = [
    ("vilt_200k_mlm_itm.ckpt", vlp_hf.ViLTForPreTraining, {}),
    ("vilt_vqa.ckpt", vlp_hf.ViLTForQuestionAnswering, {"num_labels": 3129}),
    ("vilt_nlvr2.ckpt", vlp_hf.ViLTForVisualReasoning, {}),
    ("vilt_irtr_coco.ckpt", vlp_hf.ViLTForImageTextRetrieval, {}),
    ("vilt_irtr_f30k.ckpt", vlp_hf.ViLTForImageTextRetrieval, {}),
    ("dandelin/vilt-b32-mlm", vlp_hf.ViLTForMaskedLM, {}),
    ("dandelin/vilt-b32-finetuned-vqa", vlp_hf.ViLTForQuestionAnswering, {"num_labels": 3129}),
    ("dandelin/vilt-b32-finetuned-nlvr2", vlp_hf.ViLTForVisualReasoning, {"num_images": 2}),
    ("dandelin/vilt-b32-finetuned-coco", vlp_hf.ViLTForImageTextRetrieval, {}),
    ("dandelin/vilt-b32-finetuned-flickr30k", vlp_hf.ViLTForImageTextRetrieval, {}),
]


@pytest.mark.parametrize(("name", "model_class", "settings"), REAL_MODELS)
def test_real_size_keys_map_onto_the_default_config(name, model_class, settings):
    original = name.endswith(".ckpt")
    shapes = json.loads((GOLDEN / f"manifest_{'original' if original else 'hub'}.json").read_text())[name]
    with torch.device("meta"):
        stored = {key: torch.empty(shape) for key, shape in shapes.items()}
        weights = convert_original(stored, name) if original else convert_transformers(stored, settings, name)
        model = model_class(vlp_hf.ViLTConfig(**settings))
    assert {key: value.shape for key, value in weights.items()} == {k: v.shape for k, v in model.state_dict().items()}


@pytest.mark.parametrize("head", ["ViltForQuestionAnswering", "ViltForMaskedLM", "ViltForImageAndTextRetrieval"])
def test_matches_transformers_on_random_weights(head, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
    config = transformers.ViltConfig(**sizes, vocab_size=62, image_size=64, patch_size=16, num_labels=7)
    peer = getattr(transformers, head)(config).eval()
    for parameter in peer.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    peer.save_pretrained(tmp_path)
    ours = vlp_hf.zoo.load_model(
        vlp_hf.checkpoints.open_checkpoint(tmp_path), None, None, layer_norm_eps=config.layer_norm_eps
    )
    compared = INPUTS["attention_mask"].bool() if head == "ViltForMaskedLM" else slice(None)
    close(ours(**PAIRS).logits[compared], peer(**PAIRS).logits[compared])

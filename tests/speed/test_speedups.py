"""The opt-in speed-ups stay close to the exact model, and the default ones change nothing that matters."""

import io
import json

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vlp_hf
from vlp_hf.modeling import attention, encoder
from vlp_hf.modeling.speedups.merging import MergedTokens
from vlp_hf_cli import main

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)
needs_x86 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 needs AVX2")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=1e-4)


@every_approach
def test_chunks_and_attention_row_by_row_are_exact(approach, monkeypatch):
    model, processor = tiny.create(approach, "masked_lm")
    batch = vlp_hf.MaskedLMCollator(processor, model.config, mask_probability=0.5)(tiny.rows("vqa", processor))

    def results():
        gradients = torch.autograd.grad(model.train()(**batch).loss, list(model.model.encoder.parameters()))
        with torch.no_grad():
            return gradients, model.eval()(**batch).logits

    plain = results()
    monkeypatch.setattr(attention, "_LONG_ROW", 0)
    monkeypatch.setattr(encoder, "_CHUNK_VALUES", 1500)
    close(results(), plain)


@every_approach
@pytest.mark.parametrize("speedup", [pytest.param("int8", marks=needs_x86), "merge"])
@torch.no_grad()
def test_a_speedup_is_close_ignores_the_batch_and_leaves_the_model_alone(approach, speedup):
    model, processor = tiny.create(approach, "vqa", initializer_range=0.1, num_hidden_layers=3)
    rows = tiny.rows("vqa", processor)
    inputs = tiny.inputs(processor, rows)
    exact, faster = model(**inputs).logits, vlp_hf.optimized(model, speedup)
    logits = faster(**inputs).logits
    assert 0 < (logits - exact).abs().max() < (0.05 if speedup == "int8" else 0.5) * exact.abs().max()
    alone = torch.cat([faster(**tiny.inputs(processor, [row])).logits for row in rows])
    torch.testing.assert_close(alone, logits, atol=0.01 if speedup == "int8" else 1e-4, rtol=0)  # a level may flip
    assert torch.equal(model(**inputs).logits, exact)


@needs_x86
@pytest.mark.parametrize("task", ["vqa", "masked_lm", "retrieval", "captioning"])
def test_commands_take_speedups(task, tmp_path, capsys):
    for part in tiny.create("vilt", task):
        part.save_pretrained(tmp_path)
    tiny.images()[0].save(photo := tmp_path / "photo.png")
    command = ["predict", str(tmp_path), str(photo), "--json", *([] if task == "captioning" else ["-q", "a [MASK]"])]
    outputs = []
    for extra in ([], ["--optimize", "int8, Merge"]):
        assert main(command + extra) == 0
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] != outputs[1]
    assert main([*command, "--optimize", "int4"]) == 1 and "Choose from int8" in capsys.readouterr().err


@needs_x86
def test_a_quantized_pipeline_saves_the_original_weights(tmp_path):
    model, processor = tiny.create("vilt", "vqa")
    vlp_hf.pipeline(model=model, optimize="int8", device="cpu").save_pretrained(tmp_path)
    close(vlp_hf.load(tmp_path)[0].state_dict(), model.state_dict())
    with pytest.raises(vlp_hf.InputError, match="CUDA device"):
        vlp_hf.pipeline(model=model, processor=processor, optimize="cuda-graphs", device="cpu")


@given(st.integers(0, 2**16), st.integers(0, 5), st.floats(0, 0.5))
def test_merging_keeps_the_text_and_gives_each_group_its_mean(seed, start, ratio):
    torch.manual_seed(seed)
    mask, first = torch.rand(3, 12) < 0.8, torch.randn(3, 12, 4)
    tokens, hidden = MergedTokens.of(mask), first
    for _ in range(2):
        free = tokens.mask[:, start:].sum(1)
        tokens, hidden = tokens.merge(hidden, start, ratio)
        assert torch.equal(tokens.mask[:, start:].sum(1), free - (ratio * free).floor().long())
    close(hidden[:, :start], first[:, :start] * mask[:, :start, None])
    together = (tokens.hosts[:, :, None] == tokens.hosts[:, None]) & mask[:, None]
    close(tokens.spread(hidden)[mask], (together.float() @ first / together.sum(2, keepdim=True))[mask])


def test_merging_takes_duplicates_first():
    hidden = torch.eye(6)[None, [0, 1, 2, 3, 4, 2]]
    tokens, _ = MergedTokens.of(torch.ones(1, 6, dtype=torch.bool)).merge(hidden, 0, 0.2)
    assert tokens.hosts.tolist() == [[0, 1, 2, 3, 4, 2]]


@every_approach
def test_visual_tokens_are_dropped_in_training_only(approach):
    model, processor = tiny.create(approach, "vqa", visual_drop_ratio=0.5)
    inputs = tiny.inputs(processor, tiny.rows("vqa", processor))
    whole, halved = (
        model.train(mode)(**inputs, output_hidden_states=True).hidden_states[-1][:, inputs["input_ids"].shape[1] :]
        for mode in (False, True)
    )
    num_global = getattr(model.config, "num_global_tokens", 0)
    assert torch.equal(halved.any(2).sum(1) - num_global, (whole.any(2).sum(1) - num_global + 1) // 2)


@pytest.mark.parametrize("size", [64, 160])  # long rows attend one by one
@pytest.mark.parametrize("gradients", [False, True])
def test_bfloat16_is_close_to_float32(size, gradients):
    model, processor = tiny.create("vilt", "vqa", {"size": size}, initializer_range=0.1)
    inputs = tiny.inputs(processor, tiny.rows("vqa"))
    with torch.set_grad_enabled(gradients):
        expected = model(**inputs).logits
        torch.testing.assert_close(model.bfloat16()(**inputs).logits.float(), expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("size, orientation", [((2401, 1199), 1), ((1800, 1350), 6), ((1400, 1050), 1)])
def test_only_very_large_jpegs_are_decoded_at_reduced_scale(size, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    tiny.images()[0].resize(size).save(file, "JPEG", exif=exif)
    fast, exact = (vlp_hf.PixelBertImageProcessor(size=200, reduce_large_jpegs=flag) for flag in (True, False))
    ((picture,), (whole,)) = (each.read([file.getvalue()]) for each in (fast, exact))
    assert (picture.size != whole.size) == (np.prod(size) > 2e6)
    assert min(picture.size) >= 2 * min(fast.output_size(*size))
    expected = exact(file.getvalue())["pixel_values"]
    for given_as in (file.getvalue(), picture):
        torch.testing.assert_close(fast(given_as)["pixel_values"], expected, atol=0.12, rtol=0)
    square = picture.crop((0, 0, 300, 300))
    assert fast(square)["pixel_values"].shape[2:] == fast.output_size(300, 300)

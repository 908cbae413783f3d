"""What people do with any transformers model."""

import pytest
import tiny
import torch

import vlp_hf

pytestmark = pytest.mark.parametrize("approach", tiny.APPROACHES)


def saved(approach, task, folder):
    model, processor = tiny.create(approach, task)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, tiny.inputs(processor, tiny.rows(task)[:2])


@pytest.mark.parametrize("task", ["masked_lm", "vqa"])
def test_new_tokens_keep_the_old_outputs_and_survive_saving(approach, task, tmp_path):
    model, processor = tiny.create(approach, task)
    image = processor.read(tiny.images()[:1])
    before = model(**processor(image, "a star")).logits
    processor.tokenizer.add_tokens(["hexagon"])
    model.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
    torch.testing.assert_close(model(**processor(image, "a star")).logits[..., : before.shape[-1]], before)

    inputs = processor(image, "a hexagon")
    assert inputs["input_ids"].max() == model.config.vocab_size - 1
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("task", tiny.TASKS)
def test_states_attentions_and_embeddings_go_in_and_out(approach, task):
    model, processor = tiny.create(approach, task)
    inputs = tiny.inputs(processor, tiny.rows(task)[:2])
    expected = model(**inputs).logits
    embeds = model.get_input_embeddings()(inputs.pop("input_ids"))
    outputs = model(**inputs, inputs_embeds=embeds, output_hidden_states=True, output_attentions=True)
    torch.testing.assert_close(outputs.logits, expected, atol=1e-4, rtol=1e-4)
    batch, length, _ = outputs.hidden_states[0].shape
    assert len(outputs.hidden_states) == 3
    assert [each.shape for each in outputs.attentions] == [(batch, 4, length, length)] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_near_full(approach, dtype, tmp_path):
    model, inputs = saved(approach, "vqa", tmp_path)
    logits = vlp_hf.load(tmp_path, dtype=dtype)[0](**inputs).logits
    assert logits.dtype == dtype
    torch.testing.assert_close(logits.float(), model(**inputs).logits, atol=0.25, rtol=0)


@pytest.mark.parametrize("offloaded", [None, "model.encoder", "model.visual_embedder", "model.text_embeddings"])
def test_a_device_map_changes_no_output(approach, offloaded, tmp_path):
    model, inputs = saved(approach, "vqa", tmp_path)
    parts = [f"model.{name}" for name, _ in model.model.named_children()] + ["answer_head"]
    device_map = {part: "disk" if part == offloaded else "cpu" for part in parts} if offloaded else "auto"
    placed = type(model).from_pretrained(tmp_path, device_map=device_map, offload_folder=tmp_path / "offload")
    assert any(weight.is_meta for weight in placed.parameters()) == bool(offloaded)
    torch.testing.assert_close(placed(**inputs).logits, model(**inputs).logits, atol=1e-5, rtol=1e-5)

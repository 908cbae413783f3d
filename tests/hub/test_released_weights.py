"""The released ViLT against the values in transformers' own tests. These download it, so they are opt-in."""

import os

import pytest
import torch

import vlp_hf

CATS = os.environ.get("VLP_HF_CATS_PHOTO")
pytestmark = pytest.mark.skipif(not CATS, reason="set VLP_HF_CATS_PHOTO to COCO's val2017/000000039769.jpg")


def logits_of(name, text):
    model, processor = vlp_hf.load(name, layer_norm_eps=1e-12)  # transformers' epsilon, not the one of training
    return model(**processor(CATS, text, read_mask=True)).logits[0], model, processor


def test_it_counts_two_cats():
    logits, model, _ = logits_of("dandelin/vilt-b32-finetuned-vqa", "How many cats are there?")
    torch.testing.assert_close(logits[:3], torch.tensor([-15.9495, -18.1472, -10.3041]), atol=1e-4, rtol=1e-4)
    assert model.config.id2label[logits.argmax().item()] == "2"


def test_it_fills_in_cats():
    logits, _, processor = logits_of("dandelin/vilt-b32-mlm", "a bunch of [MASK] laying on a [MASK].")
    torch.testing.assert_close(logits[0, :3], torch.tensor([-12.5061, -12.5123, -12.5174]), atol=1e-4, rtol=1e-4)
    assert processor.tokenizer.decode([logits[4].argmax().item()]) == "cats"

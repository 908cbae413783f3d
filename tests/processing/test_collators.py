"""What the collators corrupt."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlp_hf
from vlp_hf.processing.tokenizers import load_tokenizer

PIECES = load_tokenizer(Path(__file__).parents[1] / "golden" / "vilt" / "vocab.txt")
VILT = vlp_hf.ViLTConfig(vocab_size=len(PIECES), image_size=32, patch_size=16)
PROCESSOR = vlp_hf.ViLTProcessor.from_config(VILT, PIECES)
PICTURE = tiny.images()[0]


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


@given(
    st.lists(st.lists(st.sampled_from(["a", "cats", "giraffe", "frisbees", "?"]), max_size=9), min_size=1, max_size=3),
    st.randoms(),
)
def test_words_are_masked_whole_and_control_tokens_never(sentences, generator):
    random.seed(generator.random())
    rows = [{"image": PICTURE, "text": " ".join(words)} for words in sentences]
    batch = vlp_hf.MaskedLMCollator(PROCESSOR, VILT, whole_words=True, mask_probability=0.4)(rows)
    clean, chosen = tiny.inputs(PROCESSOR, rows)["input_ids"], batch["labels"] != -100
    assert torch.equal(batch["labels"].where(chosen, batch["input_ids"]), clean)
    assert not chosen[clean < 5].any()
    continues = (clean >= PIECES.convert_tokens_to_ids("##s"))[:, 1:]
    assert torch.equal(chosen[:, 1:][continues], chosen[:, :-1][continues])


@pytest.mark.parametrize("whole_words", [False, True])
def test_masking_rates(whole_words):
    rows = [{"image": PICTURE, "text": "two cats sleeping on a red couch near the giraffe"}] * 2000
    batch = vlp_hf.MaskedLMCollator(PROCESSOR, VILT, whole_words=whole_words)(rows)
    chosen = batch["labels"] != -100
    assert chosen[:, 1:-1].float().mean() == pytest.approx(0.15, abs=0.01)
    assert (batch["input_ids"][chosen] == PIECES.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (batch["input_ids"] == batch["labels"])[chosen].float().mean() == pytest.approx(0.1, abs=0.02)


CAPTIONS = [
    {"image": image.copy(), "text": f"{animal} {place}"}
    for image, animal in zip(tiny.images(), ("cat", "dog", "horse"), strict=False)
    for place in ("left", "right", "near")
]


@pytest.mark.parametrize("pool", [None, CAPTIONS])
def test_a_negative_is_never_another_caption_of_the_same_image(pool):
    animals = tiny.inputs(PROCESSOR, CAPTIONS)["input_ids"][:, 1]
    for _ in range(5):
        batch = vlp_hf.PreTrainingCollator(PROCESSOR, VILT, pool=pool)(CAPTIONS)
        assert batch["match_labels"].sum() in (4, 5)
        assert torch.equal(batch["match_input_ids"][:, 1] == animals, batch["match_labels"] == 1)
    candidates = vlp_hf.RetrievalCollator(PROCESSOR, VILT, pool=pool)(CAPTIONS)["input_ids"][..., 1]
    assert torch.equal(candidates == animals[:, None], (torch.arange(16) == 0).expand(9, -1))


@pytest.mark.parametrize("with_pool", [False, True])
@pytest.mark.parametrize(
    ("classes", "shares"), [(3, {"none": 0.5, "text": 0.25, "tags": 0.25}), (2, {"none": 0.5, "tags": 0.5})]
)
def test_pollution_of_captions_and_questions_at_batch_size_one(classes, shares, with_pool):
    config = vlp_hf.VinVLConfig(num_match_classes=classes, mlm_weight=0)
    processor = vlp_hf.VinVLProcessor.from_config(config, PIECES)
    rows = [
        {"image": {"features": torch.rand(2, 2054), "labels": ["cat"]}, "caption": "red"},
        {"image": {"features": torch.rand(2, 2054), "labels": ["dog"]}, "caption": "blue"},
        {"image": {"features": torch.rand(2, 2054), "labels": ["bus"]}, "question": "what", "answer": "two"},
    ]
    collator, kinds = vlp_hf.PreTrainingCollator(processor, config, pool=rows if with_pool else None), Counter()
    labels = {"none": 0, "text": 1, "tags": 2} if classes == 3 else {"none": 1, "tags": 0}
    for row, truth in list(zip(rows, [("red", "cat"), ("blue", "dog"), ("what", "two")], strict=True)) * 200:
        batch = collator([row])
        text, tags = PIECES.convert_ids_to_tokens(batch["input_ids"][0, [1, 3]])
        kind = {(True, True): "none", (False, True): "text", (True, False): "tags"}[text == truth[0], tags == truth[1]]
        assert batch["match_labels"].item() == labels[kind]
        kinds[kind] += 1 / 600
    assert dict(kinds) == pytest.approx(shares, abs=0.06)


def test_patches_are_chosen_among_real_ones_and_train_their_head():
    model, processor = tiny.create("vilt", "pretraining", patch_weight=1.0)
    batch = vlp_hf.PreTrainingCollator(processor, model.config, patch_probability=0.5)(tiny.rows("pretraining"))
    scored = batch["patch_targets"][..., 0] != -100
    assert not (batch["replaced_patches"] & ~scored).any() and not scored[2, 16:].any()
    model.train()(**batch).patch_loss.backward()
    assert model.model.visual_embedder.mask_token.grad.any()


def test_answer_targets():
    model, processor = tiny.create("vilt", "vqa")
    answers = [{"answers": ["red"] + ["blue"] * 3 + ["two"] * 4 + ["other"] * 2}, {"answer": "blue"}]
    batch = vlp_hf.QuestionAnsweringCollator(processor, model.config)(
        [{"image": PICTURE, "question": "a"} | each for each in answers]
    )
    torch.testing.assert_close(batch["labels"], torch.tensor([[0.3, 0.9, 1], [0, 1, 0]]))
    as_ids = model(**batch | {"labels": torch.tensor([0, 1])}).loss
    torch.testing.assert_close(as_ids, model(**batch | {"labels": torch.eye(3)[:2]}).loss)


def test_captioning_masks_one_to_three_caption_tokens_and_no_tag():
    model, processor = tiny.create("vinvl", "captioning")
    (image,) = processor.read([PICTURE])
    rows = [{"image": image, "caption": "red " * length} for length in (0, 4, 11, 30)]
    batch = vlp_hf.CaptioningCollator(processor, model.config)(rows)
    chosen = batch["labels"] != -100
    assert chosen.sum(1).tolist() == [1, 1, 2, 3]
    assert not chosen[:, 0].any() and not chosen[batch["token_type_ids"] == 1].any()


def test_augmentation_changes_pixels_only():
    rows = tiny.rows("masked_lm")
    plain, augmented = (
        vlp_hf.MaskedLMCollator(PROCESSOR, VILT, augment=augment, mask_probability=0)(rows)
        for augment in (None, vlp_hf.RandAugment())
    )
    assert [name for name in plain if not torch.equal(plain[name], augmented[name])] == ["pixel_values"]


def test_rows_that_trainer_has_emptied_name_the_setting():
    with pytest.raises(vlp_hf.InputError, match="remove_unused_columns=False"):
        vlp_hf.PreTrainingCollator(PROCESSOR, VILT)([{}])


def answer_targets(**cells):
    config = vlp_hf.ViLTConfig(id2label={0: "red", 1: "2"})
    return vlp_hf.QuestionAnsweringCollator(PROCESSOR, config)([{"image": PICTURE, "text": "", **cells}])["labels"]


@pytest.mark.parametrize(
    "cells",
    [
        {"answers": [{"answer": "red"}] * 9 + [{"answer": 2, "answer_confidence": "yes"}]},
        {"answers": {"answer": ["red"] * 9 + ["2"]}},
        {"answers": np.array(["red"] * 9 + ["2"])},
        {"answers": np.array(["red", "2"]), "answer_scores": np.array([1, 0.3])},
    ],
)
def test_answers_give_their_targets_in_any_form(cells):
    torch.testing.assert_close(answer_targets(**cells), torch.tensor([[1, 0.3]]))


@pytest.mark.parametrize("answers", [[{"text": "red"}], float("nan"), {"red"}])
def test_what_is_no_answer_is_refused(answers):
    with pytest.raises(vlp_hf.InputError, match="An answer must be"):
        answer_targets(answers=answers)


def test_a_statements_label_is_read_or_refused():
    def collate(*labels):
        rows = [{"images": [PICTURE] * 2, "text": "", "label": label} for label in labels]
        return vlp_hf.VisualReasoningCollator(PROCESSOR, VILT)(rows)["labels"].tolist()

    assert collate("False", "1", True, np.int64(0), 1.0) == [0, 1, 1, 0, 1]
    for label in (0.7, 2, "maybe"):
        with pytest.raises(vlp_hf.InputError, match="A label must be"):
            collate(label)

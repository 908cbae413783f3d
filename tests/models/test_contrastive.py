"""The contrastive objective and the negatives that it supplies."""

import math
import random

import pytest
import tiny
import torch

import vlp_hf
from vlp_hf.modeling.losses import contrastive_loss

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)


def test_captions_of_one_image_are_not_negatives():
    images, keys = torch.eye(2)[[0, 0, 1]], torch.tensor([7, 7, 9])
    same = keys[:, None] == keys
    loss = contrastive_loss(images, images, images, images, same, same, temperature=1)
    # Each pair scores 1, against one rival at 0 for the first image's two rows and two for the other's.
    assert loss.item() == pytest.approx((2 * math.log(1 + 1 / math.e) + math.log(1 + 2 / math.e)) / 3)


def test_a_caption_that_two_images_share_is_true_of_both():
    model, processor = tiny.create("vilt", "retrieval", contrastive_weight=1.0)
    first, second = tiny.images()[:2]

    def losses(*pairs):
        rows = [{"image": image, "text": text} for image, text in pairs]
        output = model.train()(**vlp_hf.RetrievalCollator(processor, model.config)(rows))
        return output.contrastive_loss.item(), output.match_loss.item()

    star, circle = "a star", "a red circle"
    assert losses((first, star), (second, star)) == (0, 0)
    assert losses((first, star), (first, circle), (second, circle), (second, star)) == (0, 0)
    assert min(losses((first, star), (second, circle))) > 0


@every_approach
@pytest.mark.parametrize(("task", "shared_pass"), [("pretraining", True), ("pretraining", False), ("retrieval", True)])
def test_training_brings_each_caption_nearest_its_image(approach, task, shared_pass, tmp_path):
    model, processor = tiny.create(
        approach, task, contrastive_weight=1.0, shared_pass=shared_pass, hard_negative_steps=5
    )
    rows, optimizer = tiny.rows(task, processor), torch.optim.Adam(model.train().parameters(), 2e-3)
    collator = tiny.COLLATORS[task](processor, model.config)
    random.seed(0)
    for _ in range(25):
        output = model(**collator(rows))
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert {"contrastive_loss", "match_loss"} <= output.keys()

    model.save_pretrained(tmp_path)
    model = vlp_hf.zoo.approach_named(approach).model_class("retrieval").from_pretrained(tmp_path)
    images, text = [row["image"] for row in rows], processor.encode_text(tiny.TEXTS)
    visual = model.model.embed_images(**processor.image_processor(images))
    pictures = model.get_image_features(visual, **processor.encode_tags(images))
    assert (model.get_text_features(text["input_ids"], text["attention_mask"]) @ pictures.T).argmax(1).tolist() == [
        0,
        1,
        2,
        3,
    ]


@every_approach
def test_in_batch_negatives_score_as_the_same_pairs_from_the_processor(approach):
    model, processor = tiny.create(approach, "retrieval", contrastive_weight=1.0, num_negatives=6)
    rows = tiny.rows("retrieval", processor)
    scores = model(**vlp_hf.RetrievalCollator(processor, model.config)(rows)).logits
    table = torch.stack([model.match_scores(model(**processor(row["image"], tiny.TEXTS)).logits) for row in rows])
    others = ~torch.eye(4, dtype=torch.bool)
    torch.testing.assert_close(scores[:, 0], table.diag())
    torch.testing.assert_close(scores[:, 1:4].sort().values, table[others].view(4, 3).sort().values)
    torch.testing.assert_close(scores[:, 4:].sort().values, table.T[others].view(4, 3).sort().values)


def test_negatives_go_from_random_to_hard():
    model, processor = tiny.create("vilt", "retrieval", contrastive_weight=1.0, hard_negative_steps=2)
    batch, odds = vlp_hf.RetrievalCollator(processor, model.config)(tiny.rows("retrieval")), []
    model.contrastive_head.register_forward_hook(lambda _, __, contrast: odds.append(contrast.negative_logits[0, 1:]))
    for _ in range(4):
        model.train()(**batch)
    assert not odds[0].any() and odds[2].all()
    torch.testing.assert_close([2 * odds[1], odds[3]], [odds[2], odds[2]])


@every_approach
@pytest.mark.parametrize("task", ["pretraining", "retrieval"])
def test_a_batch_of_one_image_has_a_finite_loss(approach, task):
    model, processor = tiny.create(approach, task, contrastive_weight=1.0)
    rows = [{"image": tiny.images()[0], "text": text} for text in tiny.TEXTS[:2]]
    output = model.train()(**tiny.COLLATORS[task](processor, model.config)(rows))
    output.loss.backward()
    assert output.contrastive_loss == 0
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)

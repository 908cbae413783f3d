"""One suite over every approach and head."""

import random
from functools import cache

import pytest
import tiny
import torch
import transformers

import vlp_hf

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)
every_task = pytest.mark.parametrize("task", tiny.TASKS)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=1e-4)


@cache
def rows(approach, task):
    return tiny.rows(task, tiny.create(approach)[1])


def collated(approach, task, model, processor):
    random.seed(1)
    options = {"mask_probability": 0.5} if task in ("pretraining", "masked_lm") else {}
    return tiny.COLLATORS[task](processor, model.config, **options)(rows(approach, task))


@every_approach
@every_task
def test_saved_model_and_processor_give_the_same_logits_from_raw_images(approach, task, tmp_path):
    model, processor = tiny.create(approach, task)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, loaded_processor = vlp_hf.load(tmp_path)
    assert type(loaded) is type(model) and not loaded.untrained_weights
    assert not list(tmp_path.rglob("*.bin"))
    raw = tiny.rows(task)[:2]
    close(loaded(**tiny.inputs(loaded_processor, raw)).logits, model(**tiny.inputs(processor, raw)).logits)


@every_approach
@every_task
def test_an_example_is_the_same_alone_and_in_a_mixed_batch(approach, task):
    model, processor = tiny.create(approach, task)
    together = model(**tiny.inputs(processor, rows(approach, task))).logits
    for row, expected in zip(rows(approach, task), together, strict=True):
        (alone,) = model(**tiny.inputs(processor, [row])).logits
        close(alone, expected[: len(alone)])


@every_approach
@every_task
@pytest.mark.parametrize("plain", ["padded", "eager", "checkpointed"])
def test_fast_path_has_the_loss_and_gradients_of_the_plain_one(approach, task, plain):
    model, processor = tiny.create(approach, task)
    batch, parameters = collated(approach, task, model, processor), list(model.train().parameters())
    fast = model(**batch).loss
    fast.backward()
    fast_gradients = [parameter.grad for parameter in parameters]
    model.zero_grad()
    if plain == "checkpointed":
        model.gradient_checkpointing_enable()
    else:
        model.config.pack_tokens = False
        model.set_attn_implementation("eager" if plain == "eager" else "sdpa")
    loss = model(**batch).loss
    loss.backward()
    close(loss, fast)
    close([parameter.grad for parameter in parameters], fast_gradients)


@every_approach
@every_task
def test_every_weight_gets_a_gradient(approach, task):
    model, processor = tiny.create(approach, task)
    model.train()(**collated(approach, task, model, processor)).loss.backward()
    idle = {name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None}
    # These heads keep the pooler only to hand it on to other tasks.
    assert idle == ({"model.pooler.weight", "model.pooler.bias"} if task in ("masked_lm", "captioning") else set())


@every_approach
@every_task
def test_stock_trainer_lowers_the_loss(approach, task, tmp_path):
    model, processor = tiny.create(approach, task)
    batch = collated(approach, task, model, processor)
    before = model(**batch).loss
    args = transformers.TrainingArguments(
        tmp_path, max_steps=12, learning_rate=3e-3, remove_unused_columns=False, use_cpu=True, save_strategy="no"
    )
    collator = tiny.COLLATORS[task](processor, model.config)
    data = rows(approach, task) * 2
    trainer = transformers.Trainer(
        model, args, collator, train_dataset=data, eval_dataset=data, processing_class=processor
    )
    trainer.train()
    assert model.config.eos_token_id == processor.tokenizer.sep_token_id
    assert trainer.evaluate()["eval_loss"] >= -1
    assert model.eval()(**batch).loss < before


@every_approach
@pytest.mark.parametrize("task", [task for task in tiny.TASKS if task != "pretraining"])
def test_stock_trainer_accumulates_exactly(approach, task, tmp_path):
    def weights_after(batch_size, steps):
        model, processor = tiny.create(approach, task)
        batch = collated(approach, task, model, processor)
        if "image_index" in batch:
            images = batch.pop("image_index")
            batch |= {name: batch[name][images] for name in processor.image_processor.model_input_names}
        data = [{name: tensor[row] for name, tensor in batch.items()} for row in range(4)]
        args = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=batch_size, gradient_accumulation_steps=steps, max_steps=1,
            optim="sgd", learning_rate=0.1, max_grad_norm=0, use_cpu=True, save_strategy="no",
        )  # fmt: skip
        transformers.Trainer(model, args, train_dataset=data).train()
        return list(model.parameters())

    close(weights_after(1, 4), weights_after(4, 1))


@every_approach
def test_a_recurring_image_is_embedded_once(approach):
    model, processor = tiny.create(approach, "vqa")
    first, second = tiny.images()[:2]
    seen = []
    model.model.visual_embedder.register_forward_hook(lambda _, __, tokens: seen.append(len(tokens)))
    images = [first, second, first.copy(), first]
    shared = model(**processor(images, tiny.TEXTS)).logits
    assert seen == [2]
    close(shared, torch.cat([model(**processor(*pair)).logits for pair in zip(images, tiny.TEXTS, strict=True)]))
    close(model(**processor(first, tiny.TEXTS)).logits[2:], shared[2:])


@every_approach
def test_eval_is_repeatable_and_draws_no_random_numbers(approach):
    model, processor = tiny.create(approach, "pretraining", max_visual_tokens=2)
    inputs, state = tiny.inputs(processor, rows(approach, "vqa")), torch.get_rng_state()
    assert torch.equal(*(model(**inputs, output_hidden_states=True).hidden_states[-1] for _ in range(2)))
    assert torch.equal(state, torch.get_rng_state())


@every_approach
@pytest.mark.parametrize("task", ["pretraining", "vqa"])
def test_visual_tokens_are_sampled_in_pretraining_only(approach, task):
    model, processor = tiny.create(approach, task, max_visual_tokens=2)
    inputs = tiny.inputs(processor, rows(approach, task))
    visual = model.model.embed_images(**{name: inputs[name] for name in processor.image_processor.model_input_names})
    states = model.train()(**inputs, output_hidden_states=True).hidden_states[-1][:, inputs["input_ids"].shape[1] :]
    expected = visual.mask.sum(1).clamp(max=2 + visual.num_global) if task == "pretraining" else visual.mask.sum(1)
    assert torch.equal(states.any(2).sum(1), expected)


@every_approach
def test_attentions_are_laid_out_like_the_hidden_states(approach):
    model, processor = tiny.create(approach)
    inputs = tiny.inputs(processor, rows(approach, "vqa"))
    output = model(**inputs, output_attentions=True, output_hidden_states=True)
    close(output.last_hidden_state, model(**inputs).last_hidden_state)
    assert (len(output.attentions), len(output.hidden_states)) == (2, 3)
    padding = ~output.last_hidden_state.any(2)
    assert padding.any() and not output.attentions[0].permute(0, 3, 1, 2)[padding].any()
    close(output.attentions[1].sum(3), torch.ones(output.attentions[1].shape[:3]))


@every_approach
@pytest.mark.parametrize("shared_pass", [False, True])
def test_pretraining_loss_is_the_weighted_sum_of_those_switched_on(approach, shared_pass):
    weights = {"mlm_weight": 2.0, "match_weight": 0.5, "alignment_weight": 3.0}
    for off in (None, *weights):
        chosen = weights | ({off: 0.0} if off else {})
        model, processor = tiny.create(approach, "pretraining", shared_pass=shared_pass, **chosen)
        passes = []
        model.model.encoder.register_forward_hook(lambda *_, passes=passes: passes.append(1))
        output = model(**collated(approach, "pretraining", model, processor))
        names = {name.replace("weight", "loss"): weight for name, weight in chosen.items() if weight}
        assert {name for name in output if name.endswith("_loss")} == names.keys()
        close(output.loss, sum(weight * output[name] for name, weight in names.items()))
        assert len(passes) == (1 if shared_pass or off == "mlm_weight" else 2)


@every_approach
@pytest.mark.parametrize("task", ["pretraining", "masked_lm"])
def test_a_batch_with_nothing_masked_has_a_finite_loss(approach, task):
    model, processor = tiny.create(approach, task)
    loss = model.train()(**tiny.COLLATORS[task](processor, model.config, mask_probability=0)(rows(approach, task))).loss
    loss.backward()
    assert loss.isfinite() and all(
        weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None
    )


@every_approach
def test_a_pretrained_model_moves_to_every_task(approach, tmp_path):
    pretrained, processor = tiny.create(approach, "pretraining")
    pretrained.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    inputs = tiny.inputs(processor, rows(approach, "vqa"))
    source = pretrained(**inputs)

    close(vlp_hf.load(tmp_path, "masked_lm")[0](**inputs).logits, source.logits)
    assert not vlp_hf.load(tmp_path, "captioning")[0].untrained_weights
    ranker, _ = vlp_hf.load(tmp_path, "retrieval")
    close(ranker(**inputs).logits[:, -1], source.match_logits[:, pretrained.config.match_label])

    reasoner, _ = vlp_hf.load(tmp_path, "reasoning", num_images=3)
    if pretrained.model.modalities is not None:
        assert torch.equal(reasoner.model.modalities.weight, pretrained.model.modalities.weight[[0, 1, 1, 1]])
    assert reasoner(**processor([tiny.images()[:3]], "a star")).logits.shape == (1, 2)
    with pytest.raises(vlp_hf.InputError, match="no trained vqa head"):
        vlp_hf.pipeline("visual-question-answering", tmp_path)


@every_approach
def test_answers_that_remain_keep_their_weights(approach, tmp_path):
    model, processor = tiny.create(approach, "vqa")
    model.save_pretrained(tmp_path)
    changed = type(model).from_pretrained(tmp_path, id2label={0: "two", 1: "green", 2: "red", 3: "none"})
    inputs = tiny.inputs(processor, rows(approach, "vqa"))
    close(changed(**inputs).logits[:, [2, 0]], model(**inputs).logits[:, [0, 2]])


@every_approach
def test_auto_classes(approach, tmp_path):
    model, processor = tiny.create(approach, "vqa")
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    inputs = tiny.inputs(transformers.AutoProcessor.from_pretrained(tmp_path), tiny.rows("vqa")[:1])
    close(
        transformers.AutoModelForVisualQuestionAnswering.from_pretrained(tmp_path)(**inputs).logits,
        model(**inputs).logits,
    )
    close(transformers.AutoModel.from_pretrained(tmp_path)(**inputs).pooler_output, model.model(**inputs).pooler_output)
    assert transformers.AutoModelForPreTraining.from_pretrained(tmp_path).task == "pretraining"
    assert transformers.AutoModelForMaskedLM.from_pretrained(tmp_path).task == "masked_lm"

    items = [{"image": image, "question": text} for image, text in zip(tiny.images(), tiny.TEXTS, strict=True)]
    results = transformers.pipeline("visual-question-answering", str(tmp_path))(items, batch_size=3, top_k=1)
    scores, best = model(**tiny.inputs(processor, tiny.rows("vqa"))).logits.sigmoid().max(1)
    assert [answer["answer"] for (answer,) in results] == [tiny.ANSWERS[index] for index in best]
    close(torch.tensor([answer["score"] for (answer,) in results]), scores.detach())


@every_approach
def test_hard_negatives_are_the_highest_scoring_ones(approach):
    model, processor = tiny.create(approach, "retrieval", num_rank_classes=1, num_hard_negatives=1)
    batch = collated(approach, "retrieval", model, processor)
    scores = model(**batch).logits
    expected = -torch.stack([scores[:, 0], scores[:, 1:].amax(1)], 1).log_softmax(1)[:, 0].mean()
    close(model.train()(**batch).loss, expected)


def uncached_greedy_caption(model, processor, image):
    config, built = model.config, processor(image)
    tags = built["input_ids"][built["token_type_ids"] == 1].tolist()
    images = {name: built[name] for name in processor.image_processor.model_input_names}
    caption = [config.bos_token_id]
    while caption[-1] != config.eos_token_id and len(caption) < config.max_generation_length - 1:
        segments = torch.tensor([[0] * (len(caption) + 1) + [1] * len(tags)])
        logits = model(
            torch.tensor([[*caption, config.mask_token_id, *tags]]), token_type_ids=segments, **images
        ).logits
        caption.append(logits[0, len(caption)].argmax().item())
    return caption


@every_approach
def test_cached_captions_equal_uncached_ones_and_ignore_their_batch(approach):
    model, processor = tiny.create(approach, "captioning", tie_word_embeddings=False, max_caption_length=8)
    images = [row["image"] for row in rows(approach, "captioning")]
    greedy, beams = (model.generate(**processor(images), num_beams=count) for count in (1, 3))
    for image, fast, searched in zip(images, greedy.tolist(), beams, strict=True):
        plain = uncached_greedy_caption(model, processor, image)
        assert fast[: len(plain)] == plain
        assert torch.equal(model.generate(**processor(image), num_beams=3)[0], searched)


@every_approach
def test_a_misnamed_input_is_refused(approach):
    model, processor = tiny.create(approach, "pretraining")
    with pytest.raises(TypeError, match="itm_labels"):
        model(**tiny.inputs(processor, rows(approach, "vqa")), itm_labels=torch.ones(4))

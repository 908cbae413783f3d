"""Every approach starts from a dual encoder, and a VQA head knows its answers by their names."""

import aligned
import peft
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import vlp_hf
from vlp_hf.modeling import feature_cache
from vlp_hf.modeling.aligned import RunningMoments

every_approach = pytest.mark.parametrize("approach", aligned.APPROACHES)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def train(model, processor, rows, steps=1, learning_rate=3e-3):
    collator = tiny.COLLATORS[model.task](processor, model.config)
    optimizer = torch.optim.Adam(
        [weight for weight in model.train().parameters() if weight.requires_grad], learning_rate
    )
    for _ in range(steps):
        optimizer.zero_grad()
        model(**collator(rows)).loss.backward()
        optimizer.step()
    return model.eval()


@every_approach
@pytest.mark.parametrize("dual_encoder", ["siglip", "clip"])
def test_retrieval_scores_as_its_dual_encoder_before_the_first_step(approach, dual_encoder):
    model, processor = aligned.create(approach, "retrieval", dual_encoder)
    expected = aligned.logits_of(dual_encoder, tiny.TEXTS, tiny.images())
    scores = model.match_scores(model(**processor(tiny.images(), tiny.TEXTS)).logits)
    torch.testing.assert_close(
        scores, expected.diagonal(), atol=0.02, rtol=0
    )  # CLIP's crop may round a level otherwise
    found = vlp_hf.pipeline("image-text-retrieval", model)(tiny.TEXTS[0], tiny.images(), top_k=4)
    assert [each["score"] for each in found] == pytest.approx(sorted(expected[0].tolist(), reverse=True), abs=0.02)


@every_approach
@pytest.mark.parametrize("task", tiny.TASKS)
def test_every_task_trains_saves_and_loads_whole(approach, task, tmp_path):
    model, processor = aligned.create(approach, task, num_negatives=2)
    rows = tiny.rows(task, processor)
    towers = {name: weight.clone() for name, weight in model.state_dict().items() if "tower" in name}
    train(model, processor, rows).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert towers and all(torch.equal(model.state_dict()[name], weight) for name, weight in towers.items())
    assert aligned.folder("siglip") not in (tmp_path / "config.json").read_text()

    loaded, loaded_processor = vlp_hf.load(tmp_path)
    raw = tiny.rows(task)
    expected = model(**tiny.inputs(processor, raw)).logits
    close(loaded(**tiny.inputs(loaded_processor, raw)).logits, expected)
    if task == "vqa":
        close(loaded(**tiny.inputs(loaded_processor, raw[:1])).logits, expected[:1])


@every_approach
def test_contrastive_training_corrects_the_embeddings(approach):
    model, processor = aligned.create(
        approach, "retrieval", contrastive_weight=1.0, num_negatives=2, num_ranked_pairs=2
    )
    train(model, processor, tiny.rows("retrieval", processor), steps=25, learning_rate=2e-2)
    images = tiny.images()
    found = vlp_hf.pipeline("image-text-retrieval", model)(tiny.TEXTS, images, top_k=1, rerank_weight=0)
    assert [best["image"] for (best,) in found] == images


def test_a_search_encodes_each_photo_once_for_both_stages(tmp_path):
    model, _ = aligned.create("pixel_bert", "retrieval")
    images, texts = aligned.count_images(model.model.visual_embedder.tower.network), tiny.TEXTS[:2]
    search = vlp_hf.pipeline("image-text-retrieval", model)
    search(texts, tiny.images())
    assert sum(images) == 4
    (tmp_path / "photos").mkdir()
    for place, image in enumerate(tiny.images()):
        image.save(tmp_path / "photos" / f"{place}.png")
    search(texts, tmp_path / "photos", index=tmp_path / "index")
    assert sum(images) == 8


def test_a_frozen_network_runs_once_an_image_and_is_hashed_once(tmp_path, monkeypatch):
    model, processor = aligned.create("pixel_bert", "vqa")
    inputs, tower = tiny.inputs(processor, tiny.rows("vqa")), model.model.visual_embedder.tower
    plain, images, hashed = model(**inputs).logits, aligned.count_images(tower.network), []
    digest = feature_cache.digest
    monkeypatch.setattr(feature_cache, "digest", lambda name, data: hashed.append(len(data)) or digest(name, data))
    model.model.cache_features(tmp_path)
    for _ in range(3):
        close(model(**inputs).logits, plain)
    assert sum(images) == 4
    assert sum(count > 1 for count in hashed) == 1

    model.save_pretrained(tmp_path / "model")
    loaded = vlp_hf.PixelBertForQuestionAnswering.from_pretrained(tmp_path / "model")
    loaded.model.cache_features(tmp_path)
    images = aligned.count_images(loaded.model.visual_embedder.tower.network)
    close(loaded(**inputs).logits, plain)
    assert not images

    tower.network.post_layernorm.bias.add_(1)
    assert not torch.allclose(model(**inputs).logits, plain)


@pytest.mark.parametrize("approach", ["pixel_bert", "vinvl"])
def test_a_window_shows_its_own_part_of_the_image(approach):
    model, processor = aligned.create(approach, None)
    visual = model.embed_images(**processor.image_processor(processor.read(tiny.images()[:1])))
    assert visual.num_global == 1
    assert visual.boxes[0, 0].tolist() == [0, 0, 1, 1]
    assert len(visual.aligned[0, :, :32].unique(dim=0)) == len(visual.boxes[0].unique(dim=0)) > 2


def test_a_box_over_everything_is_siglips_own_embedding():
    tower = aligned.create("pixel_bert", None)[0].visual_embedder.tower
    whole, everything, corner = tower.embed_boxes(
        torch.randn(1, 3, 32, 32), torch.tensor([[0, 0, 1, 1], [0, 0, 0.3, 0.3]])
    )[0]
    close(everything, whole)
    assert not torch.allclose(corner, whole, atol=1e-2)


@every_approach
def test_an_answers_logit_follows_its_name_not_its_place(approach):
    def by_name(answers):
        model, processor = aligned.create(approach, "vqa", id2label=dict(enumerate(answers)), answer_hidden_scale=0)
        torch.nn.init.zeros_(model.answer_head.output.weight)
        return dict(zip(answers, model(**processor(tiny.images()[0], tiny.TEXTS[2])).logits[0].tolist(), strict=True))

    forwards = by_name(["red", "blue_star", "two"])
    assert by_name(["two", "red", "blue_star"]) == pytest.approx(forwards, abs=1e-4)
    assert len({round(logit, 3) for logit in forwards.values()}) == 3


@pytest.mark.parametrize(("fusion", "looks"), [("joint", True), ("late", True), ("text_only", False)])
def test_only_the_text_only_control_is_blind(fusion, looks):
    model, processor = aligned.create("vinvl", "vqa", fusion=fusion)
    first, second = model(**processor(tiny.images()[:2], tiny.TEXTS[2])).logits
    assert torch.allclose(first, second, atol=1e-5) != looks


@every_approach
def test_answers_by_name_are_learnt_from_the_image(approach):
    model, processor = aligned.create(approach, "vqa", answer_loss="softmax", feature_dropout_prob=0.0)
    rows = [row | {"text": "what color ?"} for row in tiny.rows("vqa", processor)]
    train(model, processor, rows, steps=40)
    assert model(**tiny.inputs(processor, rows)).logits.argmax(1).tolist() == [0, 1, 2, 0]


def test_new_answers_are_read_when_a_model_is_fine_tuned(tmp_path):
    model, processor = aligned.create("pixel_bert", "vqa")
    train(model, processor, tiny.rows("vqa")).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    tuned = vlp_hf.PixelBertForQuestionAnswering.from_pretrained(tmp_path, id2label={0: "star", 1: "red"})
    assert tuned(**processor(tiny.images()[0], "what ?")).logits.isfinite().all()
    close(tuned.answer_names.names[1], model.answer_names.names[0])
    assert tuned.answer_names.counts.tolist() == [0, 2]


def test_vilt_takes_berts_text_embeddings():
    model, processor = aligned.create("vilt", None, dual_encoder=None)
    ids = processor.encode_text(tiny.TEXTS[:1])["input_ids"]
    bert = transformers.AutoModel.from_pretrained(aligned.folder("bert"))
    close(model.text_embeddings(model.text_embeddings.words(ids), None, None), bert.embeddings(ids))


@pytest.mark.parametrize(
    ("approach", "arguments", "message"),
    [
        ("pixel_bert", {"dual_encoder": "siglip"}, "Name an encoder"),
        ("pixel_bert", {"encoder": "bert", "word_embeddings": "bert", "dual_encoder": "siglip"}, "its own word"),
        ("pixel_bert", {"encoder": "bert", "dual_encoder": "siglip", "backbone": "vit"}, "leave backbone out"),
        ("pixel_bert", {"encoder": "bert", "dual_encoder": "vit"}, "does not embed both"),
        ("pixel_bert", {"encoder": "bert", "backbone": "bert"}, "not a vision network"),
    ],
)
def test_starts_that_cannot_work_are_refused(approach, arguments, message):
    with pytest.raises(vlp_hf.InputError, match=message):
        vlp_hf.create(approach, "vqa", **{name: aligned.folder(network) for name, network in arguments.items()})


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_running_moments_equal_those_of_all_batches_together(batch_sizes):
    generator = torch.Generator().manual_seed(sum(batch_sizes))
    features = torch.randn(sum(batch_sizes), 4, 3, generator=generator) + 5
    mask = torch.rand(sum(batch_sizes), 4, generator=generator) < 0.7
    mask[:, :2] = True
    moments = RunningMoments(3)
    for batch, real in zip(features.split(batch_sizes), mask.split(batch_sizes), strict=True):
        moments.update(batch, real, num_global=1)
    for kind, tokens in enumerate((features[:, 0], features[:, 1:][mask[:, 1:]])):
        close(moments.mean[kind], tokens.mean(0))
        close(moments.variance[kind], tokens.var(0, correction=0))


def test_a_lora_adapter_keeps_the_answers_names(tmp_path):
    model, processor = aligned.create("pixel_bert", "vqa")
    train(model, processor, tiny.rows("vqa")).save_pretrained(tmp_path / "base")
    processor.save_pretrained(tmp_path / "base")
    base, _ = vlp_hf.load(tmp_path / "base", id2label={0: "star", 1: "red"})
    tuned = train(peft.get_peft_model(base, peft.LoraConfig(target_modules=["query"])), processor, tiny.rows("vqa"))
    tuned.save_pretrained(tmp_path / "adapter")
    inputs = tiny.inputs(processor, tiny.rows("vqa"))
    close(vlp_hf.load(tmp_path / "adapter")[0](**inputs).logits, tuned(**inputs).logits)

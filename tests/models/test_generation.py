"""`generate` takes transformers' usual options, and a prompt."""

from functools import cache

import pytest
import tiny
import torch

import vlp_hf

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)


@cache
def captioner(approach="vilt", eagerness=0.0):
    """A model, its processor and two images. `eagerness` makes it end captions sooner."""
    model, processor = tiny.create(approach, "captioning")
    model.mlm_head.output.bias.data[: model.config.mask_token_id + 1] = -20  # no control token in a caption
    model.mlm_head.output.bias.data[model.config.eos_token_id] = eagerness
    return model, processor, processor.read(tiny.images()[:2])


def words(model, sequences):
    """Each caption's tokens between [CLS] and [SEP]."""
    return [row[1 : row.index(model.config.eos_token_id)] for row in sequences.tolist()]


@every_approach
@pytest.mark.parametrize("num_beams", [1, 3])
def test_each_caption_continues_its_own_prompt_whatever_its_batch(approach, num_beams):
    model, processor, images = captioner(approach, -20.0)
    prompts, options = ["two small blue squares", "a"], {"num_beams": num_beams, "max_new_tokens": 4}
    together = words(model, model.generate(**processor(images, prompts), **options))
    for image, prompt, caption in zip(images, prompts, together, strict=True):
        assert processor.decode(caption[:-3]) == prompt
        assert words(model, model.generate(**processor(image, prompt), **options)) == [caption]


def test_a_prompt_that_the_model_would_have_said_changes_nothing():
    model, processor, images = captioner("vilt", -20.0)
    (caption,) = words(model, model.generate(processor(images[0])["pixel_values"], max_length=8))
    prompted = model.generate(**processor(images[0], processor.decode(caption[:3])), max_length=8)
    assert words(model, prompted) == [caption]


@pytest.mark.parametrize("search", [{}, {"num_beams": 2}, {"do_sample": True}])
def test_a_minimum_length_holds_back_the_end(search):
    model, processor, images = captioner("vilt", 30.0)
    for minimum, count in [({}, 0), ({"min_length": 4}, 3), ({"min_new_tokens": 2}, 2)]:
        assert list(map(len, words(model, model.generate(**processor(images), **search, **minimum)))) == [count] * 2


def test_beam_search_returns_distinct_captions_best_first():
    model, processor, images = captioner()
    best = model.generate(**processor(images), num_beams=3)
    several = model.generate(**processor(images), num_beams=3, num_return_sequences=3, return_dict_in_generate=True)
    assert torch.equal(several.sequences[::3], best)
    assert [len(each.unique(dim=0)) for each in several.sequences.split(3)] == [3, 3]
    assert (several.sequences_scores.view(2, 3).diff() <= 0).all()


def test_samples_follow_the_models_probabilities():
    model, processor, images = captioner("vilt", -20.0)
    inputs = processor(images[0])
    torch.manual_seed(0)
    samples = model.generate(**inputs, do_sample=True, num_return_sequences=400, max_new_tokens=2, temperature=0.5)
    masked = processor(images[0], "[MASK]", read_mask=True)
    expected = (model(**masked).logits[0, 1] / 0.5).softmax(0)
    torch.testing.assert_close(samples[:, 1].bincount(minlength=len(expected)) / 400, expected, atol=0.07, rtol=0)
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}):
        assert torch.equal(model.generate(**inputs, do_sample=True, **narrow), model.generate(**inputs))


@pytest.mark.parametrize("option", [{"no_repeat_ngram_size": 1}, {"repetition_penalty": 100}])
def test_repetition_can_be_ruled_out(option):
    model, processor, images = captioner("vilt", -20.0)
    (plain,), (varied,) = (words(model, model.generate(**processor(images[0]), **each)) for each in ({}, option))
    assert len(set(plain)) < len(plain) == len(set(varied))


def test_the_pipeline_takes_a_prompt_and_the_same_options():
    model, _, images = captioner()
    results = vlp_hf.pipeline(model=model)(images, prompt="a red", do_sample=True, num_return_sequences=3)
    assert [[each["generated_text"][:5] for each in captions] for captions in results] == [["a red"] * 3] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0.5}, "temperature has no effect"),
        ({"length_penalty": 2}, "length_penalty has no effect"),
        ({"num_return_sequences": 2}, "num_beams"),
        ({"do_sample": True, "num_beams": 2}, "no beams"),
        ({"max_length": 4}, "no room"),
        ({"max_new_tokens": 100}, "64 positions"),
        ({"penalty_alpha": 0.5}, "not penalty_alpha"),
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(options, message):
    model, processor, images = captioner()
    with pytest.raises(vlp_hf.InputError, match=message):
        model.generate(**processor(images, "a red circle"), **options)

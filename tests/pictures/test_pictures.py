"""Heat maps, and pictures of results."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from PIL import Image

import vlp_hf
from vlp_hf import InputError
from vlp_hf.data import load_dataset, scenes
from vlp_hf.processing.fonts import font_for
from vlp_hf.processing.tokenizers import word_tokenizer


def phrases(row):
    """Each object's colour and shape, with its box."""
    objects = row["objects"]
    names = (f"{colour} {shape}" for (colour, _), shape in zip(objects["attributes"], objects["labels"], strict=True))
    return dict(zip(names, objects["boxes"], strict=True))


def trained_on_phrases(steps=1500):
    """A ViLT that fills in an object's colour from its shape, and its shape from its colour."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.08, "image_size": 64}
    model, processor = vlp_hf.create("vilt", "masked_lm", None, word_tokenizer(scenes.WORDS), **tiny.ENCODER | sizes)
    rows = list(load_dataset("scenes", "detection", "train", size=1200))
    pixels = processor.image_processor([row["image"] for row in rows])["pixel_values"]
    texts = [processor.encode_text(list(phrases(row)))["input_ids"] for row in rows]
    optimizer = torch.optim.AdamW(model.train().parameters(), 2e-3, betas=(0.9, 0.98))
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for chosen in torch.randint(len(rows), (steps, 24)):
        ids = torch.cat([texts[place] for place in chosen]).repeat(2, 1)
        images = torch.arange(len(chosen)).repeat_interleave(torch.tensor([len(texts[place]) for place in chosen]))
        hidden = torch.eye(4, dtype=torch.bool)[1:3].repeat_interleave(len(images), 0)
        masked = ids.masked_fill(hidden, processor.tokenizer.mask_token_id)
        labels = ids.where(hidden, -100)
        model(masked, pixel_values=pixels[chosen], image_index=images.repeat(2), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model.eval()


def test_a_phrase_lights_up_its_object():
    model, hits = trained_on_phrases(), []
    for row in load_dataset("scenes", "detection", "test", size=60):
        for phrase, box in phrases(row).items() if len(phrases(row)) > 1 else ():
            picture = np.asarray(vlp_hf.draw_heat_map(model, row["image"], phrase))
            corners = picture[[-384, -384, -1, -1], [0, -1, 0, -1]].sum(1)  # black in the scene: each shows only heat
            hits.append(corners.argmax() == 2 * (box[1] + box[3] > 64) + (box[0] + box[2] > 64))
    assert np.mean(hits) > 0.6  # a guess among the objects gets 0.41


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_a_heat_map_lights_the_token_that_the_words_attend_to(approach):
    model, processor = tiny.create(approach, "vqa")
    image, text = tiny.images()[0], "two small blue squares"
    boxes, weights = vlp_hf.word_attention(model, image, text, "Small blue")
    attentions = torch.cat(model(**processor(image, text), output_attentions=True).attentions)
    expected = attentions[:, :, 2:4, -len(weights) :].mean((0, 1, 2))
    torch.testing.assert_close(weights, expected / expected.sum())

    picture = vlp_hf.draw_heat_map(model, image, text, "small blue")
    x, y = boxes[weights.argmax()].view(2, 2).mean(0).tolist()
    spot = int(x * 384), int(y * 256)
    lit = 0.7 * np.array(image.resize((384, 256)).getpixel(spot)) + 0.3 * np.array([255, 200, 80])
    np.testing.assert_allclose(np.asarray(picture)[-256:][spot[::-1]], lit, atol=2)
    for words in ("red", ""):
        with pytest.raises(InputError, match="words that are in the text"):
            vlp_hf.draw_heat_map(model, image, text, words)


def test_a_bar_is_as_long_as_its_score():
    answers = [{"answer": "yes", "score": 0.75}, {"answer": "no " * 500, "score": 0.25}]
    picture = vlp_hf.draw_answers(Image.new("RGB", (1000, 1), "blue"), answers)
    lengths = (np.asarray(picture)[[0, 28]] == (255, 196, 107)).all(2).sum(1)
    assert lengths[0] / lengths[1] == pytest.approx(3, abs=0.05) and picture._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="one input"):
        vlp_hf.draw_answers(picture, [answers, answers])


def test_a_gallery_keeps_the_order_of_its_images():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    found = [{"image": Image.new("RGB", (9, 9), colour), "score": 1.0} for colour in colours]
    picture = vlp_hf.draw_gallery(found, columns=2)
    assert [picture.getpixel(spot) for spot in [(100, 100), (300, 100), (100, 350)]] == colours


def test_a_detection_is_drawn_at_its_box():
    detection = {"label": "", "score": 0.9, "box": {"xmin": 10, "ymin": 20, "xmax": 300, "ymax": 400}}
    assert vlp_hf.draw_detections(Image.new("RGB", (500, 500)), [detection]).getbbox() == (10, 20, 301, 401)


def test_a_heat_map_tells_unknown_words_apart_and_reads_the_whole_text():
    model, _ = tiny.create("vilt", "vqa")
    image, text = tiny.images()[0], "a kiwi " + "star " * 45 + "Mango"
    first, last = (vlp_hf.word_attention(model, image, text, word).weights for word in ("kiwi", "mango"))
    assert not first.allclose(last)
    for absent in ("banana", "man"):
        with pytest.raises(vlp_hf.InputError, match="words that are in the text"):
            vlp_hf.word_attention(model, image, text, absent)


def test_accents_and_other_alphabets_are_drawn_as_letters():
    drawings = {bytes(font_for(letter, 16).getmask(letter)) for letter in "éüЖλ\U0010fffd"}  # no font has the last
    assert len(drawings) == 5

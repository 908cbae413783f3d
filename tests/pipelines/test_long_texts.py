"""A pipeline reads a text whole, as far as the model has positions."""

import pytest
import tiny
import torch

import vlp_hf
from vlp_hf.training import evaluate

CONTEXT = "a red circle " * 10


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_a_long_question_keeps_its_end_and_changes_no_other_result(approach):
    model, processor = tiny.create(approach, "vqa", {"max_length": 16})
    pipe, (image,) = vlp_hf.pipeline(model=model), processor.read(tiny.images()[:1])
    questions = [CONTEXT + "blue", CONTEXT + "two", "a star"]
    first, second, short = ([each["score"] for each in answers] for answers in pipe(image, questions))
    assert first != pytest.approx(second, abs=1e-5)
    as_trained = model(**processor(image, "a star")).logits.sigmoid()[0].sort(descending=True).values
    torch.testing.assert_close(torch.tensor(short), as_trained)


@pytest.mark.parametrize("task", ["vqa", "reasoning", "masked_lm", "retrieval"])
def test_beyond_the_models_positions_a_text_is_refused_unless_it_may_be_cut(task):
    pipe = vlp_hf.pipeline(model=tiny.create("vilt", task)[0])
    image = tiny.images()[:2] if task == "reasoning" else tiny.images()[0]
    start = "[MASK] " if task == "masked_lm" else "a "
    with pytest.raises(vlp_hf.InputError, match=r"102 tokens, and does not fit in 64.*truncation=True"):
        pipe(image, start + "red " * 99)
    with pytest.warns(match="1 of 1 texts"):
        assert pipe(image, start + "red " * 99, truncation=True) == pipe(image, start + "red " * 61)


def test_evaluation_cuts_texts_as_training_does_and_counts_them(tmp_path):
    for part in tiny.create("vilt", "vqa"):
        part.save_pretrained(tmp_path / "model")
    tiny.images()[0].save(tmp_path / "photo.png")
    (tmp_path / "test.csv").write_text(f"image,question,answer\nphoto.png,{CONTEXT * 3},red\nphoto.png,a star,red")
    with pytest.warns(match="1 of 2 rows"):
        assert evaluate(tmp_path / "model", tmp_path / "test.csv")["truncated_rows"] == 1
    for idle in ({"shortlist": 4}, {"gqa": True}):
        with pytest.raises(vlp_hf.InputError, match=min(idle)):
            evaluate(tmp_path / "model", tmp_path / "test.csv", **idle)

"""Each argument of loading has its effect, or is refused by name."""

import copy
import sys
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from torch import nn

import vlp_hf
from vlp_hf import InputError
from vlp_hf.processing.tokenizers import word_tokenizer


def saved(folder, approach="vilt", task="vqa", **settings):
    model, processor = tiny.create(approach, task, **settings)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def loaders(folder):
    return [
        lambda **options: vlp_hf.load(folder, **options)[0],
        lambda **options: transformers.AutoModelForVisualQuestionAnswering.from_pretrained(folder, **options),
        lambda **options: vlp_hf.pipeline("vqa", folder, model_kwargs=options).model,
    ]


def test_variant_and_torch_dtype_choose_the_weights_and_their_type(tmp_path):
    saved(tmp_path)
    other, _ = tiny.create("vilt", "vqa", initializer_range=0.1)
    other.save_pretrained(tmp_path, variant="other", max_shard_size="40KB")
    for load in loaders(tmp_path):
        loaded = load(variant="other", torch_dtype=torch.float64)
        torch.testing.assert_close(loaded.model.pooler.weight, other.model.pooler.weight.double())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "fp16"}, r"no model\.fp16\.safetensors"),
        ({"use_safetensors": False}, r"no pytorch_model\.bin"),
        ({"weights_only": False}, "weights_only"),
        ({"generation_config": {}}, "generation_config"),
        ({"problem_type": "regression"}, "problem_type regression"),
    ],
)
def test_an_argument_that_cannot_work_is_refused(options, message, tmp_path):
    saved(tmp_path)
    for load in loaders(tmp_path):
        with pytest.raises(InputError, match=message):
            load(**options)


def test_problem_type_chooses_the_loss(tmp_path):
    _, processor = saved(tmp_path)
    inputs, labels = tiny.inputs(processor, tiny.rows("vqa")), torch.tensor([0, 1, 2, 1])
    for load in loaders(tmp_path):
        outputs = load(problem_type="single_label_classification")(**inputs, labels=labels)
        torch.testing.assert_close(outputs.loss, nn.functional.cross_entropy(outputs.logits, labels))


@pytest.mark.parametrize(("approach", "task"), [("vilt", "vqa"), ("vilt", "masked_lm"), ("pixel_bert", "masked_lm")])
def test_a_checkpoint_takes_more_words_and_positions_and_keeps_its_outputs(approach, task, tmp_path):
    model, processor = saved(tmp_path, approach, task)
    tokenizer = copy.deepcopy(processor.tokenizer)
    tokenizer.add_tokens(["hexagon"])
    larger, longer = vlp_hf.load(tmp_path, None, {"tokenizer": tokenizer, "max_length": 99}, max_position_embeddings=99)
    (image,) = processor.read(tiny.images()[:1])
    inputs = processor(image, "a star")
    before = model(**inputs).logits
    torch.testing.assert_close(larger(**inputs).logits[..., : before.shape[-1]], before)
    inputs = longer(image, "hexagon " * 70)
    assert (inputs["input_ids"] == model.config.vocab_size).sum() == 70 and larger(**inputs).logits.isfinite().all()


def test_a_tokenizer_that_renumbers_the_models_words_is_refused(tmp_path):
    saved(tmp_path)
    with pytest.raises(InputError, match="add_tokens"):
        vlp_hf.load(tmp_path, None, {"tokenizer": word_tokenizer(["other words"])})


def test_a_random_head_is_refused_until_its_values_change(tmp_path):
    saved(tmp_path / "base", task="pretraining")
    model, processor = vlp_hf.load(tmp_path / "base", "vqa", id2label={0: "yes", 1: "no"})
    model.train()(**processor(tiny.images()[0], "a star"), labels=torch.tensor([1])).loss.backward()
    copy.deepcopy(model).half().float().save_pretrained(tmp_path / "untouched")
    for untrained in (model.eval(), tmp_path / "untouched"):
        with pytest.raises(InputError, match="no trained vqa head"):
            vlp_hf.pipeline("vqa", untrained, processor)
    torch.optim.AdamW(model.parameters(), 1e-5, fused=True).step()
    assert vlp_hf.pipeline("vqa", model)(tiny.images()[0], "a star")[0]["answer"] in ("yes", "no")


@pytest.mark.parametrize(("before", "after"), [("joint", "late"), ("late", "text_only")])
def test_a_head_of_another_kind_of_fusion_starts_afresh(before, after, tmp_path):
    saved(tmp_path, fusion=before)
    assert "answer_head.dense.weight" in vlp_hf.load(tmp_path, fusion=after)[0].untrained_weights


def test_quantisers_find_the_encoders_layers():
    config = vlp_hf.ViLTConfig(**tiny.ENCODER, vocab_size=9, quantization_config={"quant_method": "bitsandbytes"})
    model = vlp_hf.ViLTForQuestionAnswering(config)
    assert {type(layer) for layer in model.model.encoder.modules() if isinstance(layer, nn.Linear)} == {nn.Linear}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mapped files from /proc")
def test_no_file_stays_mapped_on_windows_which_could_not_replace_it(tmp_path, monkeypatch):
    model, _ = saved(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        loaded = type(model).from_pretrained(tmp_path / "model")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    loaded.save_pretrained(tmp_path / "model")
    torch.testing.assert_close(vlp_hf.load(tmp_path / "model")[0].state_dict(), model.state_dict())


def test_layers_are_left_out_only_when_that_is_asked_for(tmp_path):
    saved(tmp_path)
    shallow, _ = vlp_hf.load(tmp_path, num_hidden_layers=1)
    shallow.config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="more layers than the 1"):
        vlp_hf.load(tmp_path)


def test_a_setting_that_nothing_reads_is_refused(tmp_path):
    _, processor = saved(tmp_path)
    calls = {
        "hiden_size": lambda: tiny.create("vilt", hiden_size=8),
        "do_resize": lambda: vlp_hf.VinVLImageProcessor(do_resize=False),
        "do_normalize": lambda: transformers.AutoProcessor.from_pretrained(tmp_path, do_normalize=False),
        "padding": lambda: processor(tiny.images()[0], "a star", padding="left"),
        "private": lambda: processor.save_pretrained(tmp_path, private=True),
    }
    for name, call in calls.items():
        with pytest.raises(InputError, match=name):
            call()


def test_label2id_and_a_pipelines_torch_dtype_take_effect(tmp_path):
    saved(tmp_path)
    assert vlp_hf.load(tmp_path, label2id={"two": 0, "red": 1})[0].config.id2label == {0: "two", 1: "red"}
    assert vlp_hf.pipeline("vqa", tmp_path, torch_dtype="bfloat16").model.dtype == torch.bfloat16


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of the files that this process writes")
def test_a_save_onto_a_full_disk_says_so_and_leaves_the_old_model(tmp_path):
    import resource

    saved(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    other, _ = tiny.create("vilt", "captioning")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match=r"^Cannot write .* free space.*$"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
            other.save_pretrained(tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

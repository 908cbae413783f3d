"""VinVL's fusion model against the outputs of the authors' code."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vlp_hf
from vlp_hf.checkpoints import oscar
from vlp_hf.data import load_dataset
from vlp_hf.search.scoring import score_all_pairs

GOLDEN = Path(__file__).parents[1] / "golden" / "vinvl"

pytestmark = pytest.mark.filterwarnings("ignore:Texts that do not fit")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=4e-4, rtol=0)


def case(folder, name="expected"):
    """The stored vectors, and their inputs under our names."""
    stored = load_file(GOLDEN / folder / f"{name}.safetensors")
    mask, length = stored["attention_mask"], stored["input_ids"].shape[-1]
    if folder == "captioning":
        mask = mask.diagonal(dim1=1, dim2=2)
    inputs = {"input_ids": stored["input_ids"], "token_type_ids": stored["token_type_ids"]}
    inputs |= {"attention_mask": mask[..., :length], "region_mask": mask[..., length:]}
    return stored, inputs | {"region_features": stored["img_feats"]}, mask.bool()


def raw(folder):
    return json.loads((GOLDEN / folder / "inputs.json").read_text())


def load(folder, **settings):
    return vlp_hf.load(GOLDEN / folder, None, {"max_regions": 8} | settings)


def regions(inputs, row, tags):
    return {"features": inputs["region_features"][row][inputs["region_mask"][row].bool()], "labels": tags.split()}


def check_same_inputs(built, expected):
    for name in ("input_ids", "token_type_ids", "attention_mask"):
        assert torch.equal(built[name], expected[name]), name


def test_pretraining():
    stored, inputs, real = case("pretraining")
    model, _ = load("pretraining")
    ours = [0, 2, 1]  # the released code numbers the two pollutions the other way round
    labels = stored["masked_lm_labels"][:, :24]
    output = model(
        **inputs, labels=labels.where(labels >= 0, -100), match_labels=torch.tensor(ours)[stored["contrastive_labels"]]
    )
    close(output.logits[real[:, :24]], stored["mlm_logits"][:, :24][real[:, :24]])
    close(output.match_logits, stored["contrastive_logits"][:, ours])
    close(output.mlm_loss, stored["mlm_loss"])
    close(output.loss, stored["loss"])


@pytest.mark.parametrize("folder", ["pretraining", "vqa", "gqa"])
def test_base_model(folder):
    stored, inputs, real = case(folder)
    output = vlp_hf.VinVLModel.from_pretrained(GOLDEN / folder)(**inputs)
    close(output.last_hidden_state[real], stored["last_hidden_state"][real])
    close(output.pooler_output, stored["pooler_output"])


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("vqa", "expected"),
        ("gqa", "expected"),
        ("retrieval", "expected"),
        ("nlvr2", "expected"),
        ("nlvr2", "expected_with_tags"),
    ],
)
def test_classifiers(folder, name):
    stored, inputs, _ = case(folder, name)
    model, _ = load(folder)
    assert not model.untrained_weights
    output = model(**inputs, labels=stored["labels"])
    close(output.logits, stored["logits"])
    close(output.loss, stored["loss"])
    if folder == "nlvr2":
        close(
            model.model(**{key: value.flatten(0, 1) for key, value in inputs.items()}).pooler_output,
            stored["pooler_output"],
        )


def test_questions_from_raw_text():
    _, inputs, _ = case("vqa")
    rows, (_, processor) = raw("vqa")["rows"], load("vqa", max_length=24)
    images = [regions(inputs, place, row["tags"]) for place, row in enumerate(rows)]
    check_same_inputs(processor(images, [row["question"] for row in rows], padding="max_length"), inputs)


def test_original_data_files_give_the_original_batch():
    stored, inputs, _ = case("vqa")
    model, processor = vlp_hf.load(
        GOLDEN / "vqa", None, {"max_regions": 8, "max_length": 24}, id2label=dict(enumerate(raw("vqa")["answers"]))
    )
    rows = list(load_dataset(GOLDEN / "data" / "vqa", task="vqa", split="validation"))[:4]
    batch = vlp_hf.QuestionAnsweringCollator(processor, model.config)(rows)
    check_same_inputs(batch, inputs)
    close(model(**batch).loss, stored["loss"])


@pytest.mark.parametrize(("name", "use_tags"), [("expected", False), ("expected_with_tags", True)])
def test_statements_from_raw_text(name, use_tags):
    stored, inputs, _ = case("nlvr2", name)
    model, processor = load("nlvr2", max_length=24, **{"use_tags": True} if use_tags else {})
    rows = raw("nlvr2")["rows"]
    images = [
        [regions(inputs, (place, side), row["o"][key]) for side, key in enumerate(("left", "right"))]
        for place, row in enumerate(rows)
    ]
    built = processor(images, [row["q"] for row in rows], padding="max_length")
    assert torch.equal(built["input_ids"], inputs["input_ids"] if use_tags else inputs["input_ids"][:, 0])
    close(model(**built).logits, stored["logits"])


def test_retrieval_from_raw_text():
    stored, inputs, _ = case("retrieval")
    texts, (model, processor) = raw("retrieval"), vlp_hf.load(GOLDEN / "retrieval")
    images = [regions(inputs, 8 * place, tags) for place, tags in enumerate(texts["tags"])]
    check_same_inputs(
        processor([image for image in images for _ in range(8)], texts["captions"] * 4, padding="max_length"), inputs
    )
    scores = score_all_pairs(model, processor, images, texts["captions"]).T
    close(scores.sigmoid(), stored["match_probability"])
    true = torch.arange(4)[:, None] == torch.arange(8) // 2
    assert true.gather(1, scores.argsort(1, descending=True)).byte().argmax(1).tolist() == stored["i2t_ranks"].tolist()
    assert true.gather(0, scores.argsort(0, descending=True)).byte().argmax(0).tolist() == stored["t2i_ranks"].tolist()


def test_captioning_loss():
    stored, inputs, real = case("captioning")
    model, _ = vlp_hf.load(GOLDEN / "captioning")
    masked = stored["masked_pos"].bool()
    labels = torch.full_like(stored["input_ids"], -100).masked_scatter(
        masked, stored["masked_ids"][stored["masked_ids"] > 0]
    )
    output = model(**inputs, labels=labels, output_hidden_states=True)
    close(output.hidden_states[-1][real], stored["last_hidden_state"][real])
    close(output.logits[masked], stored["masked_logits"])
    close(output.loss, stored["loss"])
    model.num_loss_calls += model.config.drop_worst_after
    close(model(**inputs, labels=labels).loss, stored["loss_drop_worst"])


@pytest.mark.parametrize(("search", "num_beams"), [("greedy", 1), ("beam5", 5)])
def test_captions(search, num_beams):
    stored, inputs, _ = case("captioning", "expected_generate")
    rows, (model, processor) = raw("captioning")["rows"], vlp_hf.load(GOLDEN / "captioning")
    images = [regions(inputs, place, row["tags"]) for place, row in enumerate(rows)]
    built = processor(images)
    assert torch.equal(
        built["input_ids"][built["token_type_ids"] == 1], inputs["input_ids"][inputs["token_type_ids"] == 1]
    )

    steps = []
    hook = model.mlm_head.register_forward_hook(lambda _, __, logits: steps.append(logits))
    captions = model.generate(**built, num_beams=num_beams, return_dict_in_generate=True)
    hook.remove()
    assert torch.equal(captions.sequences, stored[f"{search}_ids"])
    close(captions.sequences_scores, stored[f"{search}_logprob"])
    if num_beams == 1:
        running = stored["greedy_ids"][:, 1:] != 0
        close(torch.stack(steps, 1)[running], stored["greedy_step_logits"][running])
    results = vlp_hf.pipeline("image-captioning", GOLDEN / "captioning")(images, num_beams=num_beams)
    assert [best["generated_text"] for (best,) in results] == [row[search] for row in rows]


def test_training_captions_from_raw_text():
    stored, inputs, _ = case("captioning")
    rows, (_, processor) = raw("captioning")["rows"], vlp_hf.load(GOLDEN / "captioning")
    built = processor(
        [regions(inputs, place, row["tags"]) for place, row in enumerate(rows)],
        [row["training_caption"] for row in rows],
    )
    unmasked = stored["input_ids"].masked_scatter(
        stored["masked_pos"].bool(), stored["masked_ids"][stored["masked_ids"] > 0]
    )
    assert torch.equal(built["input_ids"][built["attention_mask"] == 1], unmasked[inputs["attention_mask"] == 1])


LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
REAL_MODELS = {
    "pretraining": (None, vlp_hf.VinVLForPreTraining, {}),
    "vqa": ("vqa_text", vlp_hf.VinVLForQuestionAnswering, {"num_labels": 3129}),
    "gqa": ("gqa", vlp_hf.VinVLForQuestionAnswering, {"num_labels": 1853}),
    "nlvr2": ("nlvr", vlp_hf.VinVLForVisualReasoning, {}),
    "retrieval": ("ir", vlp_hf.VinVLForImageTextRetrieval, {}),
    "captioning": ("image_captioning", vlp_hf.VinVLForCaptioning, {}),
}


@pytest.mark.parametrize(
    "name", [f"{task}_{size}" for task in REAL_MODELS for size in ("base", "large") if (task, size) != ("gqa", "large")]
)
def test_real_size_keys_map_onto_the_default_config(name):
    task, model_class, settings = REAL_MODELS[name.split("_")[0]]
    settings = settings | (LARGE | {"reasoning_hidden_scale": 2} if name.endswith("large") else {})
    shapes = json.loads((GOLDEN / "manifests" / f"{name}.json").read_text())
    with torch.device("meta"):
        weights = oscar.convert({key: torch.empty(shape) for key, shape in shapes.items()}, task, name)
        model = model_class(vlp_hf.VinVLConfig(**settings))
    assert {key: value.shape for key, value in weights.items()} == {k: v.shape for k, v in model.state_dict().items()}

"""The recipes that need only a table, run on tiny stand-ins for their pretrained networks."""

import json

import aligned
import pytest
import tiny

import vlp_hf
from vlp_hf.comparison import load_study, run_study
from vlp_hf.training import evaluate, load_recipe, train

SHORT = ["training.max_steps=1", "training.per_device_train_batch_size=4", "training.bf16=false"]
SHORT += ["training.warmup_steps=0"]


@pytest.fixture
def table(tmp_path):
    """Each image has an answer of its own, and one question serves them all."""
    lines = ["image,caption,question,answer,split"]
    for split in ("train", "validation"):
        for place, (image, text) in enumerate(zip(tiny.images(), tiny.TEXTS, strict=True)):
            image.save(tmp_path / f"{split}{place}.png")
            lines.append(f"{split}{place}.png,{text},what color ?,{[*tiny.ANSWERS, 'star'][place]},{split}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    return tmp_path / "table.csv"


def run(recipe, table, *overrides):
    places = [f"data.source={table}", f"output_dir={table.parent / 'run'}", f"data.cache_dir={table.parent / 'cache'}"]
    train(load_recipe(recipe, [*SHORT, *places, "training.save_strategy=no", *overrides]))
    return table.parent / "run"


def stand_ins(approach, task):
    names = {"encoder": "vit", "word_embeddings": "bert"} if approach == "vilt" else {"encoder": "bert"}
    if (approach, task) != ("vilt", "vqa"):
        names["dual_encoder"] = "siglip"
    if approach == "vinvl":
        names["processor.region_source.name"] = "owlvit"
    labels = ["model.processor.region_source.labels=[star]"] if approach == "vinvl" else []
    return [*(f"model.{key}={aligned.folder(name)}" for key, name in names.items()), *labels]


@pytest.mark.parametrize("approach", aligned.APPROACHES)
@pytest.mark.parametrize("task", ["vqa", "retrieval"])
def test_a_small_recipe_needs_only_a_table(approach, task, table):
    model, _ = vlp_hf.load(run(f"{approach}/small_{task}", table, *stand_ins(approach, task)))
    assert model.task == task and vlp_hf.pipeline(model=model)(tiny.images()[0], "a star")
    assert model.config.answers_by_name if task == "vqa" else model.config.dual_encoder


def test_a_checkpoint_takes_the_place_of_a_recipes_new_model(table, tmp_path):
    vlp_hf.pipeline(model=tiny.create("pixel_bert", "vqa")[0]).save_pretrained(tmp_path / "saved")
    checkpoint = f"model.checkpoint={tmp_path / 'saved'}"
    with pytest.raises(vlp_hf.InputError, match="holds a pixel_bert model"):
        run("vilt/small_vqa", table, checkpoint)
    with pytest.raises(vlp_hf.InputError, match="encoder starts a new model"):
        run("pixel_bert/small_vqa", table, checkpoint, f"model.encoder={aligned.folder('bert')}")
    config = json.loads((run("pixel_bert/small_vqa", table, checkpoint) / "config.json").read_text())
    assert (config["backbone"], config["dual_encoder_config"]) == ("resnet10t", None)


def test_a_model_that_looks_fails_with_wrong_images(table):
    longer = ["training.max_steps=30", "training.learning_rate=2e-3", "model.config.feature_dropout_prob=0"]
    model = run("pixel_bert/small_vqa", table, *stand_ins("pixel_bert", "vqa"), *longer)
    scores = evaluate(model, table, wrong_images=True)
    assert (scores["accuracy"], scores["accuracy_with_wrong_images"]) == (1, 0)


def test_a_study_scores_a_ready_model_beside_its_own(table, tmp_path):
    (tmp_path / "study.yaml").write_text(
        json.dumps(
            {
                "seeds": [0],
                "variations": {"Grid": {"search": {"extends": "pixel_bert/small_retrieval"}}},
                "ready": {"Untrained": aligned.folder("siglip")},
                "scoring": {"retrieval": {"shortlist": 2}},
            }
        )
    )
    settings = [*SHORT, *stand_ins("pixel_bert", "retrieval"), f"data.source={table}"]
    study = load_study(tmp_path / "study.yaml", [f"variations.Grid.search.{each}" for each in settings])
    entries = run_study(study, tmp_path / "report")["entries"]
    assert list(entries) == ["Grid", "Control: no fusion", "Untrained"]
    assert entries["Untrained"]["scores"]["retrieval"] == [
        json.loads(json.dumps(evaluate(aligned.folder("siglip"), table)))
    ]

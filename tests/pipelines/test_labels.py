"""Classification, multiple choice, zero-shot labels and embeddings, from tables and through pipelines."""

import csv
import json

import aligned
import numpy as np
import peft
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from sklearn import metrics as sklearn_metrics
from torch.nn import functional as F

import vlp_hf
from vlp_hf import InputError
from vlp_hf.comparison import Study, run_study
from vlp_hf.data import label_settings, load_dataset
from vlp_hf.training import evaluate, load_recipe, train
from vlp_hf_cli import main

SINGLE, MULTI, REGRESSION = "single_label_classification", "multi_label_classification", "regression"
every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)


def table(folder, header, *columns, name="table.csv"):
    """A file whose rows show the four tiny images in turn, as `0.png` to `3.png`."""
    for place, image in enumerate(tiny.images()):
        image.save(folder / f"{place}.png")
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
    return folder / name


def labelled(folder, labels, **options):
    photos = [f"{place % 4}.png" for place in range(len(labels))]
    return table(folder, ["image", "text", "label"], photos, ["a star"] * len(labels), labels, **options)


def saved(folder, *arguments, **settings):
    for part in tiny.create(*arguments, **settings):
        part.save_pretrained(folder)
    return str(folder)


def trained(folder, source, *overrides, task="classification"):
    settings = [f"task={task}", f"data.source={source}", f"output_dir={folder / 'run'}", "data.texts_per_image=1"]
    settings += [f"model.checkpoint={saved(folder / 'start', 'vilt', 'pretraining', initializer_range=0.05)}"]
    settings += ["training.max_steps=60", "training.learning_rate=1e-3", "training.save_strategy=no"]
    return train(load_recipe("my_labels", [*settings, *overrides]))["output_dir"]


@pytest.mark.parametrize(
    ("settings", "labels", "expected"),
    [
        ({}, torch.tensor([0, 1, 2, 0]), F.cross_entropy),
        ({}, torch.eye(4)[:, :3], F.binary_cross_entropy_with_logits),
        ({"problem_type": REGRESSION}, torch.eye(4)[:, :3] * 7, F.mse_loss),
        ({"id2label": {0: "price"}}, torch.tensor([1, 2, 3, 4]), lambda x, y: F.mse_loss(x[:, 0], y.float())),
        (
            {"class_weights": [1.0, 5.0, 2.0]},
            torch.tensor([0, 1, 2, 0]),
            lambda x, y: F.cross_entropy(x, y, torch.tensor([1.0, 5.0, 2.0]), reduction="sum") / 4,
        ),
    ],
)
def test_each_problem_type_has_transformers_loss(settings, labels, expected):
    model, processor = tiny.create("vilt", "classification", **settings)
    output = model(**tiny.inputs(processor, tiny.rows("classification")), labels=labels)
    torch.testing.assert_close(output.loss, expected(output.logits, labels))


def test_the_auto_class_gives_a_classifier_and_still_loads_a_reasoning_model(tmp_path):
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    classifier = load(saved(tmp_path / "a", "vilt", "pretraining"), num_labels=5)
    assert type(classifier) is vlp_hf.ViLTForClassification and classifier.num_images == 1
    assert type(load(saved(tmp_path / "b", "vilt", "reasoning"))) is vlp_hf.ViLTForVisualReasoning


@pytest.mark.parametrize(
    ("labels", "problem_type", "names"),
    [
        (["Spam", "fine", "spam.", "Spam"], SINGLE, ["fine", "Spam"]),
        (["0", "1", "1.0", "0"], SINGLE, ["0", "1"]),
        (["['b', 'a']", "[]", "a", '["c"]'], MULTI, ["a", "b", "c"]),
        ([str(number / 7) for number in range(30)], REGRESSION, ["value"]),
    ],
)
def test_labels_with_one_reading_keep_their_names(labels, problem_type, names, tmp_path):
    settings = label_settings(load_dataset(labelled(tmp_path, labels), "classification"))
    assert (settings["problem_type"], list(settings["id2label"].values())) == (problem_type, names)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "2", "10", "2"], "classes or a score"),
        (["1.5", "2", "n/a", "2.5"], "one is 'n/a'"),
        (["cat; dog", "cat", "dog", "cat"], "one class or several"),
        (["cat", "", "dog", "cat"], "label cell is empty"),
        (["cat", "Cat", "cat", "cat"], "at least two"),
    ],
)
def test_labels_with_two_readings_are_asked_about(labels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        label_settings(load_dataset(labelled(tmp_path, labels), "classification"))


def test_a_score_that_is_no_plain_number_is_refused_with_its_row(tmp_path):
    with pytest.raises(InputError, match="'a star' has the label '1,200'"):
        label_settings(load_dataset(labelled(tmp_path, ["1,200", "3"]), "classification"), REGRESSION)


def test_rare_classes_can_be_weighted(tmp_path):
    rows = load_dataset(labelled(tmp_path, ["10", "2", "2", "2"]), "classification")
    settings = label_settings(rows, balance=True)
    assert (settings["id2label"], settings["class_weights"]) == ({0: "2", 1: "10"}, [4 / 6, 2])


@pytest.mark.parametrize(
    ("labels", "overrides", "score", "first"),
    [
        (["no", "yes", "yes", "no"], ["data.balance_classes=true"], "auroc", "no"),
        (["a;b", "b", "c", "[]"], ["data.options.answer_separator=;"], "map", "a b"),
        (["1000", "5000", "2000", "9000"], [f"model.config.problem_type={REGRESSION}"], "pearson", "value"),
    ],
)
def test_a_table_becomes_a_scored_model_that_reads_its_photos(labels, overrides, score, first, tmp_path, capsys):
    source = labelled(tmp_path, labels)
    run = trained(tmp_path, source, *overrides)
    results = evaluate(run, source, report=tmp_path / "report.html", predictions=tmp_path / "rows.csv")
    assert results[score] > 0.95 and len(results[f"{score}_interval"]) == 2 and results["trained_on"] == 4
    assert results.get("mae", 0) < 600 and results.get("accuracy", 1) == 1
    assert "95% interval" in (tmp_path / "report.html").read_text()
    assert [row["label"] for row in csv.DictReader((tmp_path / "rows.csv").open())][1] == labels[1]
    capsys.readouterr()
    assert main(["predict", run, "--table", str(source), "--json"]) == 0
    predictions = json.loads(capsys.readouterr().out)[0]["predictions"]
    assert " ".join(sorted(each["label"] for each in predictions)) == first


def test_a_text_may_have_several_images(tmp_path):
    photos = ["0.png", "1.png"], ["1.png", "0.png"]
    source = table(tmp_path, ["image_1", "image_2", "text", "label"], *photos, ["a star"] * 2, ["before", "after"])
    pipe = vlp_hf.pipeline(model=trained(tmp_path, source))
    first, second = tiny.images()[:2]
    assert [best["label"] for best, _ in pipe([[first, second], [second, first]], "a star")] == ["before", "after"]
    with pytest.raises(InputError, match="needs 2 images"):
        pipe([first], "a star")


def test_a_classifier_keeps_its_head_only_for_its_own_labels(tmp_path):
    folder = saved(tmp_path, "vilt", "classification")
    assert not vlp_hf.load(folder)[0].untrained_weights
    assert vlp_hf.load(folder, id2label=dict(enumerate("xyz")))[0].untrained_weights


def test_scores_are_those_of_scikit_learn():
    generator = np.random.default_rng(0)
    scores, right = generator.random((60, 3)), generator.integers(0, 2, (60, 3))
    found = vlp_hf.metrics.load(MULTI).compute(predictions=scores.tolist(), references=right.tolist(), intervals=True)
    assert found["map"] == pytest.approx(sklearn_metrics.average_precision_score(right, scores))
    assert found["macro_f1"] == pytest.approx(sklearn_metrics.f1_score(right, scores >= 0.5, average="macro"))
    assert found["map_interval"][0] < found["map"] < found["map_interval"][1]
    found = vlp_hf.metrics.load(SINGLE).compute(predictions=[[0.9, 0.1], [0.4, 0.6], [0.7, 0.3]], references=[0, 0, 1])
    assert found == pytest.approx({"accuracy": 1 / 3, "macro_f1": 0.25, "auroc": 0.5})
    found = vlp_hf.metrics.load(REGRESSION).compute(predictions=[2, 2], references=[1, 5])
    assert found == pytest.approx({"mae": 2, "rmse": 5**0.5})


def test_choices_are_ranked_by_the_heads_own_logits_and_an_unknown_one_is_refused():
    model, processor = tiny.create("vilt", "vqa")
    pipe, image = vlp_hf.pipeline(model=model, device="cpu"), tiny.images()[0]
    expected = model(**processor(image, "a star")).logits[0, [0, 2]].softmax(0).tolist()
    found = {each["answer"]: each["score"] for each in pipe(image, "a star", choices=["Red", "two"])}
    assert found == pytest.approx(dict(zip(["Red", "two"], expected, strict=True)))
    with pytest.raises(InputError, match="cannot score the choice 'green'"):
        pipe(image, "a star", choices=["red", "green"])


def test_a_table_of_choices_is_trained_on_and_scored(tmp_path):
    choices = ["['red', 'blue']", "['red', 'blue']", "['two', 'star', 'red']", "['two', 'star', 'red']"]
    columns = [f"{place}.png" for place in range(4)], ["a star"] * 4, choices, [0, 1, 1, 0]
    source = table(tmp_path, ["image", "question", "choices", "correct_choice_idx"], *columns)
    assert list(load_dataset(source, "vqa")["answers"]) == [["red"], ["blue"], ["star"], ["two"]]
    assert evaluate(trained(tmp_path, source, task="vqa"), source)["accuracy"] == 1
    by_place = table(tmp_path, ["image", "question", "choices", "answer"], *columns, name="other.csv")
    with pytest.raises(InputError, match="correct_choice_idx"):
        load_dataset(by_place, "vqa")


@pytest.mark.parametrize("settings", [{}, {"contrastive_weight": 1.0}])
def test_zero_shot_labels_are_ranked_as_a_search_scores_them(settings):
    model, _ = tiny.create("vilt", "retrieval", **settings)
    image, labels = tiny.images()[0], ["circle", "star", "cross"]
    search = vlp_hf.pipeline("image-text-retrieval", model)
    expected = torch.tensor([search(f"a {label}", [image])[0]["score"] for label in labels]).softmax(0)
    found = vlp_hf.pipeline("zero-shot-image-classification", model)(image, labels, hypothesis_template="a {}")
    assert [each["label"] for each in found] == [labels[place] for place in expected.argsort(descending=True)]
    assert [each["score"] for each in found] == pytest.approx(sorted(expected.tolist(), reverse=True), abs=1e-3)


@every_approach
@pytest.mark.parametrize("task", [None, "vqa", "classification", "captioning"])
def test_a_pairs_embedding_depends_on_both_parts_and_not_on_its_batch(approach, task):
    embed = vlp_hf.pipeline("feature-extraction", tiny.create(approach, task)[0], device="cpu")
    images = tiny.images()
    together = embed(images, tiny.TEXTS)
    assert together.shape == (4, 32) and together.dtype == np.float32
    np.testing.assert_allclose(next(embed(iter(images), tiny.TEXTS[0])), together[0], atol=1e-4)
    assert not np.allclose(embed(images[1], tiny.TEXTS[0]), together[0], atol=1e-3)
    assert not np.allclose(embed(images[0], tiny.TEXTS[1]), together[0], atol=1e-3)
    with pytest.raises(InputError, match="only pairs"):
        embed(text="a star")


def test_predict_writes_embeddings_to_parquet(tmp_path):
    model = saved(tmp_path / "model", "vilt", "retrieval", contrastive_weight=1.0)
    source = table(tmp_path, ["image", "caption"], ["0.png", "gone.png"], tiny.TEXTS[:2])
    embed, command = vlp_hf.pipeline("feature-extraction", model), ["predict", model, "--task", "feature-extraction"]
    cases = {
        "pairs": ([], embed(tiny.images()[0], tiny.TEXTS[0])),
        "images": (["--columns", "text=none"], embed(tiny.images()[0])),
        "texts": (["--columns", "image=none"], embed(text=tiny.TEXTS[0])),
    }
    for name, (options, expected) in cases.items():
        assert main([*command, "--table", str(source), "--output", str(tmp_path / f"{name}.parquet"), *options]) == 0
        first, second = pq.read_table(tmp_path / f"{name}.parquet").to_pylist()
        np.testing.assert_allclose(first["embedding"], expected, atol=1e-4)
        assert first["caption"] == tiny.TEXTS[0] and (second["embedding"] is None) == (name != "texts")


@pytest.mark.parametrize("approach", aligned.APPROACHES)
def test_a_head_that_knows_names_scores_an_unseen_choice_as_it_would_a_known_one(approach):
    model, processor = aligned.create(approach, "vqa")
    inputs = tiny.inputs(processor, tiny.rows("vqa"))
    torch.nn.init.zeros_(model.answer_head.output.weight)  # the one part that is each answer's own
    logits = model(**inputs, unseen_answers=model.describe_answers(["two"], processor)).logits
    torch.testing.assert_close(logits[:, 3], logits[:, 2])
    pipe, image = vlp_hf.pipeline(model=model), tiny.images()[0]
    first, second = pipe([{"image": image, "question": "a star", "choices": each} for each in (["cross", "red"], None)])
    assert {each["answer"] for each in first} == {"cross", "red"}
    assert {each["answer"] for each in second} == set(tiny.ANSWERS)


@pytest.mark.parametrize(("name", "scored"), [("siglip", torch.sigmoid), ("clip", lambda logits: logits.softmax(0))])
def test_a_dual_encoders_zero_shot_scores_and_embeddings_are_its_own(name, scored):
    image, labels = tiny.images()[2], ["circle", "star"]
    logits = aligned.logits_of(name, [f"a {label}" for label in labels], [image])[:, 0]
    pipe = vlp_hf.pipeline("zero-shot-image-classification", aligned.folder(name))
    found = {each["label"]: each["score"] for each in pipe(image, labels, hypothesis_template="a {}")}
    assert found == pytest.approx(dict(zip(labels, scored(logits).tolist(), strict=True)), abs=0.01)
    embed = vlp_hf.pipeline("feature-extraction", aligned.folder(name))
    cosines = embed(text=["a circle", "a star"]) @ embed(image)
    assert pipe.embedder.calibration.logits(torch.tensor(cosines)).tolist() == pytest.approx(logits.tolist(), abs=0.02)
    assert "vlp_hf" not in str(transformers.pipelines.PIPELINE_REGISTRY.check_task("feature-extraction"))


def test_a_regression_model_starts_another_task(tmp_path):
    folder = saved(tmp_path, "vilt", "classification", problem_type=REGRESSION)
    assert vlp_hf.load(folder, "vqa")[0].config.problem_type is None


@pytest.mark.parametrize("task", ["classification", "reasoning"])
def test_lora_trains_and_saves_a_classifiers_heads(task, tmp_path):
    for part in aligned.create("pixel_bert", "masked_lm"):
        part.save_pretrained(tmp_path / "base")
    labels = {"id2label": dict(enumerate(tiny.ANSWERS))} if task == "classification" else {}
    model, processor = vlp_hf.load(tmp_path / "base", task, **labels)
    adapted, rows = peft.get_peft_model(model, peft.LoraConfig(target_modules=["query"])), tiny.rows(task)
    adapted.train()(**tiny.COLLATORS[task](processor, model.config)(rows)).loss.backward()
    torch.optim.SGD(adapted.parameters(), lr=0.01).step()
    adapted.eval().save_pretrained(tmp_path / "lora")
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "lora")
    inputs = tiny.inputs(processor, rows)
    torch.testing.assert_close(loaded(**inputs).logits, adapted(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert loaded.config.id2label == model.config.id2label


def test_a_study_shows_that_text_alone_cannot_tell_the_photos_apart(tmp_path):
    source = labelled(tmp_path, ["no", "yes", "yes", "no"])
    stage = {"extends": "my_labels", "data": {"source": str(source), "texts_per_image": 1}}
    stage["model"] = {"checkpoint": saved(tmp_path / "start", "vilt", "pretraining", initializer_range=0.05)}
    stage["training"] = {"max_steps": 60, "learning_rate": 1e-3, "save_strategy": "no"}
    study = Study(name="labels", seeds=[0], stages={"labels": stage}, variations={"Fused": {}})
    study.scoring["classification"] = {"split": "train"}
    results = run_study(study, tmp_path / "out")
    accuracy = {name: entry["scores"]["classification"][0]["accuracy"] for name, entry in results["entries"].items()}
    assert (accuracy["Fused"], accuracy["Control: text only"]) == (1, 0.5) and "AUROC" in results["table"]

"""`train`, `evaluate`, `compare` and `predict` on a user's table."""

import csv
import json
import os
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
import tiny
from PIL import Image
from pyarrow import parquet

import vlp_hf
from vlp_hf.pipelines.question_answering import VisualQuestionAnsweringPipeline
from vlp_hf_cli import main

HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command beside `a.png` and a `model` that always says red. Returns its JSON, or else its last line."""
    monkeypatch.chdir(tmp_path)
    tiny.images()[0].save("a.png")
    model, processor = tiny.create("vilt", "vqa")
    model.answer_head.output.bias.data[0] = 20
    model.save_pretrained("model")
    processor.save_pretrained("model")

    def run(command):
        status, (out, err) = main([*command.split(), "--json"]), capsys.readouterr()
        return json.loads(out) if status == 0 else err.splitlines()[-1]

    return run


def write(name, *rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def read(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


TRAIN = "train my_questions model.checkpoint=model output_dir=run training.max_steps=1 training.bf16=false"


def test_a_run_holds_rows_out_and_remembers_how_it_read_them(run):
    Path("far").mkdir()
    for number in range(60):
        Image.new("RGB", (64, 64), (number, 0, 0)).save(f"far/{number}.png")
    Path("set").mkdir()
    write("set/t.csv", ("img", "text", "label"), *((number, "what", "RED.|Green") for number in range(60)))
    options = "data.options={images:@far,columns:@{question:@text,answers:@label},answer_separator:@'|'}"
    assert main([*TRAIN.split(), "data.source=set/t.csv", options.replace("@", " ")]) == 0
    results = json.loads(Path("run/results.json").read_text())
    assert [results[name] for name in ("train_examples", "eval_examples", "eval_trained_on")] == [54, 6, 0]
    assert list(vlp_hf.load("run")[0].config.id2label.values()) == [*tiny.ANSWERS, "Green"]
    assert main(["predict", "run", "--table", "set/t.csv", "--output", "out.csv"]) == 0
    assert read("out.csv")[1][:4] == ["0", "what", "RED.|Green", "red"]

    scores = [vlp_hf.training.evaluate("run", "set/t.csv", split=split) for split in ("validation", None)]
    assert [(each["examples"], each["trained_on"], each["accuracy"]) for each in scores] == [(6, 0, 1), (60, 54, 1)]
    Path("set/other.csv").write_text("img,text,label\n0,what,red")  # whose picture 0 may be another
    assert main(["evaluate", "run", "set/other.csv"]) == 1


def test_scored_rows_that_were_trained_on_are_counted(run):
    write("t.csv", ("image", "question", "answer"), ("a.png", "what", "red"))
    write("u.csv", ("image", "question", "answer"), ("a.png", "What", "red"), ("a.png", "why", "red"))
    results = run(f"{TRAIN} data.source=t.csv data.eval_source=u.csv data.eval_split=validation")
    assert (results["eval_examples"], results["eval_trained_on"]) == (2, 1)
    assert "run was trained on 1 of the 2 rows" in run("compare model run --data u.csv")["table"]
    assert "too few images" in run(f"{TRAIN} data.source=t.csv data.eval_split=validation output_dir=again")


def test_spellings_of_an_answer_teach_one_label():
    model, processor = tiny.create("vilt", "vqa")
    row = {"image": tiny.images()[0], "question": "what", "answers": ["Red.", "RED", *["blue"] * 8]}
    labels = vlp_hf.QuestionAnsweringCollator(processor, model.config)([row])["labels"]
    assert labels[0].tolist() == pytest.approx([0.6, 1, 0])


def test_a_score_explains_itself(run):
    answers = ["Red.", "green", "Green", "blue"]
    write("t.csv", ("image", "text", "answer"), *(("a.png", HOSTILE, answer) for answer in answers))
    scores = run("evaluate model t.csv --columns question=text --predictions rows.csv --report page.html")
    names = ("accuracy", "majority_answer", "majority_accuracy", "unknown_references")
    assert [scores[name] for name in names] == [0.25, "green", 0.5, 0.5]
    assert [(row[3], row[4], row[6]) for row in read("rows.csv")[:3]] == [
        ("answers", "prediction", "correct"),
        ("Red.", "red", "True"),
        ("green", "red", "False"),
    ]
    page = Path("page.html").read_text()
    assert page.count('src="data:image/jpeg') == 3 and "<td>2</td><td>100.0%</td>" in page
    assert "<script" not in page and "&lt;script" in page
    assert run("evaluate model t.csv --columns question=text --exact-answers")["accuracy"] == 0
    assert "exists already" in run("evaluate model t.csv --report page.html")


def test_statements_are_graded_too(run):
    for part in tiny.create("vilt", "reasoning"):
        part.save_pretrained("judge")
    write("t.csv", ("images", "statement", "label"), *(("['a.png' 'a.png']", "a star", label) for label in (1, 1, 0)))
    scores = run("evaluate judge t.csv --predictions rows.jsonl --report page.html")
    rows = list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["True", "True", "False"]
    assert scores["accuracy"] == pytest.approx(sum(row["correct"] for row in rows) / 3)
    assert (scores["majority_answer"], scores["majority_accuracy"]) == ("True", pytest.approx(2 / 3))

    image = {"bytes": Path("a.png").read_bytes(), "path": None}
    parquet.write_table(pa.table({"images": [[image] * 2, [image]], "statement": ["a star"] * 2}), "t.parquet")
    pair, single = run("predict judge --table t.parquet")
    assert list(pair) == ["statement", "predictions"] and "row 2: the model needs 2 images" in single["error"]


def test_a_bad_row_gets_an_error_and_the_rest_are_answered(run):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:200])
    rows = [("cut.png", "q"), ("gone.png", "q"), ("a.png", ""), ("a.png", "q", "surplus"), ("a.png", "q")]
    write("t.csv", ("image", "question"), *rows)
    assert run("predict model --table t.csv --output out.csv --top-k 2") == {
        "output": "out.csv",
        "rows": 5,
        "errors": 4,
    }
    header, *bad, good = read("out.csv")
    assert header[2:] == ["prediction", "score", "prediction_2", "score_2", "error"]
    for row, cause in zip(bad, ["Cannot read", "no image", "cell is empty", "surplus"], strict=True):
        assert cause in row[-1] and not any(row[2:-1])
    assert (good[2], good[-1]) == ("red", "") and good[4] in ("blue", "two")


def test_a_damaged_image_stays_out_of_the_gallery(run):
    for part in tiny.create("vilt", "retrieval"):
        part.save_pretrained("ranker")
    Path("cut.png").write_text("no image")
    write("t.csv", ("image", "captions"), ("cut.png", "a star"), ("a.png", ["a star", "a red circle"]))
    bad, good = run("predict ranker --table t.csv --task image-text-retrieval")
    assert "Cannot read" in bad["error"]
    assert [[found["image"] for found in ranking] for ranking in good["predictions"]] == [["a.png"], ["a.png"]]


def test_the_users_own_cells_come_back_unchanged(run):
    header, cells = ["image", "question", "n", "n", "score", "f"], ["a.png", HOSTILE, " 007", "-5", "+1.5e3", "=1+1"]
    write("t.csv", header, cells)
    run("predict model --table t.csv --output out.csv")
    assert read("out.csv")[0] == [*header, "prediction", "model_score", "error"]
    assert read("out.csv")[1][:6] == [*cells[:5], "'=1+1"]
    run("predict model --table t.csv --output out.xlsx")
    written = openpyxl.load_workbook("out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in written[2:7]] == [(each, "s") for each in [*cells[2:], "red"]]

    records = [{"id": 7, "x": 1.5, "meta": {"a": [1]}, "predictions": "mine", "none": None}, {}]
    records = [record | {"image": "a.png", "question": "q"} for record in records]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    run("predict model --table t.jsonl --output out.jsonl")
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert all(row.pop("model_predictions") for row in rows) and rows == records


def test_control_characters_and_odd_file_names_stay_text(run, capsys):
    write("t.csv", ("image", "question"), ("a.png", f"{HOSTILE}\nfake row\x9b"))
    assert main(["predict", "model", "--table", "t.csv"]) == 0
    assert capsys.readouterr().out.removesuffix("\n").isprintable()
    Path("a.png").rename(name := os.fsdecode(b"caf\xe9.png"))
    assert run(f"predict model {name} -q what --output out.csv")["rows"] == 1


def test_a_killed_job_goes_on_where_it_stopped(run, monkeypatch):
    write("t.csv", ("image", "question"), *(("a.png", f"q {number}") for number in range(70)))
    forward, sizes = VisualQuestionAnsweringPipeline.forward, []

    def counted(pipe, inputs, **options):
        sizes.append(len(inputs["input_ids"]))
        if sum(sizes) == 70 and len(sizes) == 2:
            raise KeyboardInterrupt
        return forward(pipe, inputs, **options)

    monkeypatch.setattr(VisualQuestionAnsweringPipeline, "forward", counted)
    command = "predict model --table t.csv --output out.csv --batch-size 64"
    assert main(command.split()) == 130 and not Path("out.csv").exists()
    Path("t.csv").write_text(Path("t.csv").read_text().replace("q 0", "edited"))
    assert run(command)["rows"] == 70
    assert sizes == [64, 6, 1, 6] and not list(Path().glob(".*"))
    assert [row[2] for row in read("out.csv")[1:]] == ["red"] * 70

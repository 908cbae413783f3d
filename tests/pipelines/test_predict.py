"""`vlp-hf predict`, for every task."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pytest
import tiny
from pyarrow import parquet

import vlp_hf
from vlp_hf_cli import main

TEXT = "a [MASK] circle"
TASKS = {  # the model, and the columns of its table
    "visual-question-answering": ("vqa", "Image;Question"),
    "visual-reasoning": ("reasoning", "left;right;sentence"),
    "image-text-matching": ("retrieval", "image;caption"),
    "image-text-retrieval": ("retrieval", "image;text"),
    "visual-fill-mask": ("masked_lm", "image;text"),
    "image-captioning": ("captioning", "file_name"),
    "object-detection": ("detector", "image"),
    "region-features": ("detector", "image"),
}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.images()[0].save("a.png")


def save(head):
    for part in [tiny.region_source()] if head == "detector" else tiny.create("vilt", head):
        part.save_pretrained("model")


@pytest.mark.parametrize("task", TASKS)
def test_a_table_gives_what_its_rows_give_alone(task, capsys):
    head, header = TASKS[task]
    save(head)
    images = ["a.png"] * (2 if head == "reasoning" else 1)
    texts = [TEXT] if ";" in header else []
    Path("table.csv").write_text(f"id;{header}\n007;{';'.join([*images, *texts])}\n")
    command = ["predict", "model", "--task", task, *(["--threshold", "0"] if task == "object-detection" else [])]
    single = [*command[:2], *images, *command[2:], *(f"--text={text}" for text in texts)]

    assert main([*single, "--json"]) == 0
    (alone,) = json.loads(capsys.readouterr().out)
    assert main([*command, "--table", "table.csv", "--output", "out.jsonl"]) == 0
    row = json.loads(Path("out.jsonl").read_text())
    assert row["id"] == "007" and row["predictions"] == alone["predictions"] != []

    assert main([*command, "--table", "table.csv", "--output", "out.csv"]) == main(single) == 0
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert f"{row['prediction']} ({float(row['score']):.2f})" in capsys.readouterr().out


def test_the_task_follows_from_the_model_and_cells_never_become_formulas():
    save("vqa")
    assert main(["predict", "model", "a.png", "--question", "=1+1", "--output", "out.csv"]) == 0
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert row["question"] == "'=1+1"
    assert row["prediction"] == vlp_hf.pipeline("vqa", "model")("a.png", "=1+1")[0]["answer"]


def test_retrieval_names_embedded_images_by_their_record(capsys):
    save("retrieval")
    tiny.images()[1].save("b.png")
    cells = [{"bytes": Path(name).read_bytes(), "path": None} for name in ("a.png", "a.png", "b.png")]
    parquet.write_table(pa.table({"image": cells, "text": tiny.TEXTS[:3]}), "table.parquet")
    assert main(["predict", "model", "--task", "image-text-retrieval", "--table", "table.parquet", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)[0]["predictions"]
    assert {each["image"] for each in found} == {"image of record 1", "image of record 3"}


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("", ["a.png"], "add --question"),
        ("", [], "either images"),
        ("", ["a.png", "-q", "why", "--output", "table.csv"], "must be a new"),
        ("", ["a.png", "-q", "why", "--threshold", "1"], "not threshold"),
        ("image,question\n", ["--table", "table.csv"], "no rows"),
        ("image\na.png\n", ["--table", "table.csv"], "no column 'question'"),
        ("image,question\nb.png,why\n", ["--table", "table.csv"], "row 2: there is no image"),
        ("image,question\nhttp://127.0.0.1/a.png,why\n", ["--table", "table.csv"], "URLs are not fetched"),
    ],
)
def test_a_mistake_gives_one_line(table, arguments, message, capsys):
    save("vqa")
    Path("table.csv").write_text(table)
    assert main(["predict", "model", *arguments]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]

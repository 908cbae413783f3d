"""Common downloads load as they are."""

import json

import datasets
import pandas as pd
import pytest

from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError

RECORD = {"image": "a.png", "question": "What’s in the café?", "answer": 3}  # noqa: RUF001
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, encoding="cp1252"),
    "txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, path: frame.to_excel(path, startrow=2),
}


def questions(dataset):
    return [(row["image"].width, row["question"], row["answers"]) for row in dataset]


@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_of_splits_in_any_format(write, suffix):
    folder = write({"a.png": 1, "README.txt": "Photos, and questions.", "info.json": {"year": 2020}})
    for count, split in enumerate(("train", "val"), 1):
        WRITERS[suffix](pd.DataFrame([RECORD] * count), folder / f"{split}.{suffix}")
    row = (1, RECORD["question"], ["3"])
    splits = load_dataset(folder, "vqa")
    assert (questions(splits["train"]), questions(splits["validation"])) == ([row], [row, row])


def test_sheets_and_keys_name_splits(write):
    folder = write({"a.png": 1, "set.json": {"train": [RECORD] * 2, "test": [RECORD], "licenses": [{"id": 1}]}})
    with pd.ExcelWriter(folder / "set.xlsx") as book:
        for name, records in {"Notes": [{"by": "me"}], "Train": [RECORD] * 2, "Test": [RECORD]}.items():
            pd.DataFrame(records).to_excel(book, sheet_name=name)
    for name in ("set.json", "set.xlsx"):
        assert load_dataset(folder / name, "vqa").num_rows == {"train": 2, "test": 1}


def test_clevr(write):
    question = {"image_index": 0, "image_filename": "0.png", "split": "val", "question": "q", "answer": "a"}
    files = {
        "questions/CLEVR_val_questions.json": {"info": {}, "questions": [question | {"program": [{"inputs": []}]}]},
        "scenes/CLEVR_val_scenes.json": {"scenes": [{"image_filename": "0.png"}]},
    }
    folder = write(files | {"images/train/0.png": 1, "images/val/0.png": 2})
    assert questions(load_dataset(folder, "vqa", "validation")) == [(2, "q", ["a"])]


def test_textvqa(write):
    question = {"image_id": "00f3", "question": "q", "answers": ["a", "b"], "set_name": "val"}
    folder = write({"TextVQA_0.5.1_val.json": {"data": [question], "dataset_type": "val"}, "train_images/00f3.jpg": 3})
    assert questions(load_dataset(folder, "vqa", "validation")) == [(3, "q", ["a", "b"])]


def test_conversations(write):
    turns = [("human", "<image>\nWho?"), ("gpt", "a man"), ("human", "Where?"), ("gpt", "home")]
    llava = {"image": "a.png", "conversations": [{"from": role, "value": text} for role, text in turns]}
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Who?"}]}
    chat = {"images": ["a.png"], "messages": [asked, {"role": "assistant", "content": "a man"}]}
    folder = write({"a.png": 1, "llava.json": [llava], "chat.jsonl": chat})
    expected = [(1, "Who?", ["a man"]), (1, "Where?", ["home"])]
    assert questions(load_dataset(folder / "llava.json", "vqa")) == expected
    assert questions(load_dataset(folder / "chat.jsonl", "vqa")) == expected[:1]


@pytest.mark.parametrize(
    "files",
    [
        {"captions.txt": 'image,caption\n1.jpg,"A cat, asleep"', "Images/1.jpg": 3},
        {"results.csv": "image_name| comment_number| comment\n1.jpg| 0| A cat, asleep", "flickr/1.jpg": 3},
    ],
)
def test_kaggles_caption_files(write, files):
    (row,) = load_dataset(write(files), "captions", "train")
    assert (row["image"].width, row["caption"]) == (3, "A cat, asleep")


def test_img2datasets_folders(write):
    for shard in ("00000", "00001"):
        sample, record = f"{shard}/{shard}0000", {"caption": shard, "key": f"{shard}0000", "url": "http://x.invalid"}
        folder = write({f"{sample}.jpg": 1, f"{sample}.txt": shard, f"{sample}.json": record})
        write({f"{shard}_stats.json": {"count": 1}})
        pd.DataFrame([record]).to_parquet(folder / f"{shard}.parquet")
    assert load_dataset(folder, "captions", "train")["caption"] == ["00000", "00001"]


def test_the_hubs_layouts_for_boxes_and_statements(write):
    boxes = {"image": "a.png", "objects": {"bbox": [[1, 2, 3, 4]], "category": ["cat"], "area": [12]}}
    pair = {"left_image": "a.png", "right_image": "a.png", "question": "s", "answer": "True"}
    folder = write({"a.png": 1, "boxes.json": [boxes], "many.json": [boxes] * 20, "pair.json": [pair]})
    (objects,) = load_dataset(folder / "boxes.json", "detection")["objects"]
    assert (objects["boxes"], objects["labels"]) == ([[1, 2, 4, 6]], ["cat"])
    with pytest.raises(InputError, match="two corners"):
        load_dataset(folder / "many.json", "detection")
    assert load_dataset(folder / "many.json", "detection", box_format="xyxy")[0]["objects"]["boxes"] == [[1, 2, 3, 4]]
    (row,) = load_dataset(folder / "pair.json", "reasoning")
    assert (row["statement"], row["label"]) == ("s", 1)


@pytest.fixture
def hub(tmp_path, png, monkeypatch):
    """`someone/pets` is a script, whose Parquet copy is a local folder that `datasets` reads as it would the Hub."""
    names = {split: f"data/{split}-00000-of-00001-9f3a.parquet" for split in ("train", "dev")}
    for split, name in names.items():
        rows = datasets.Dataset.from_dict({"jpg": [{"bytes": png(4), "path": None}], "text": [split]})
        rows.cast_column("jpg", datasets.Image()).to_parquet(tmp_path / name)
    files = [{"split": split, "path": name} for split, name in names.items()]
    configs = json.dumps([{"config_name": "small", "data_files": files}])
    (tmp_path / "README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    build = datasets.load_dataset_builder

    def builder(path, name=None, revision=None, **options):
        if path != "someone/pets":
            raise FileNotFoundError("no such data set")
        if revision != "refs/convert/parquet":
            raise RuntimeError("Dataset scripts are no longer supported, but found pets.py")
        return build(str(tmp_path), name, **options)

    monkeypatch.setattr(datasets, "load_dataset_builder", builder)
    monkeypatch.setattr(datasets.load, "load_dataset_builder", builder)
    return tmp_path


def test_a_hub_id_reads_only_the_wanted_split_even_of_a_script(hub):
    assert load_dataset(hub, "captions").num_rows == {"train": 1, "validation": 1}
    next(hub.glob("data/train*")).write_text("never read")
    (row,) = load_dataset("someone/pets", "captions", "validation", config="small")
    assert (row["image"].width, row["caption"]) == (4, "dev")
    with pytest.raises(InputError, match="someone/typo is no local path"):
        load_dataset("someone/typo", "captions")
    with pytest.raises(InputError, match="does not exist"):
        load_dataset("nowhere/table.csv", "captions")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("t.json", "[" * 100_000, "nested too deeply"), ("t.xlsx", "image,caption", "not a whole Excel workbook")],
    ids=["nested", "renamed"],
)
def test_a_file_that_is_no_table_is_refused(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_dataset(write({name: content}) / name, "captions")


@pytest.mark.parametrize(
    "option", [{"columns": {"caption": "x"}}, {"answer_separator": ","}, {"config": "x"}, {"box_format": "xywh"}]
)
def test_an_option_that_has_no_effect_is_refused(write, option):
    with pytest.raises(InputError, match="has no effect"):
        load_dataset(write({"a.png": 1, "set.token": "a.png#0\tx"}), "captions", **option)


def test_daquar(sample_data):
    splits = load_dataset(sample_data / "daquar", "vqa", answer_separator=",")
    assert splits.num_rows == {"train": 6795, "test": 5673}
    assert [len(rows.unique("image_id")) for rows in splits.values()] == [794, 653]
    assert max(map(len, splits["train"]["answers"])) == 7

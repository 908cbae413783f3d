"""Held-out rows never reach training."""

import shutil

import pytest

from vlp_hf.data import hold_out, load_dataset
from vlp_hf.errors import InputError


def captions_by_split(source, **options):
    return {name: list(rows["caption"]) for name, rows in load_dataset(source, "captions", **options).items()}


@pytest.fixture
def tables(write):
    """Writes a table at each path, with an image beside it and its own number as the caption."""

    def write_tables(*paths):
        for number, path in enumerate(paths):
            folder = write({path: f"image,caption\na.png,{number}", f"{path.rpartition('/')[0] or '.'}/a.png": 1})
        return folder

    return write_tables


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("train.csv", "data_eval.csv", ["train", "validation"]),
        ("train/metadata.csv", "validate/metadata.csv", ["train", "validation"]),
        ("TrainSet.csv", "heldOut.csv", ["train", "test"]),
        ("train/metadata.csv", "test/train/metadata.csv", ["train", "test"]),
        ("my_test/train.csv", "my_test/val.csv", ["train", "validation"]),
        ("train/metadata.csv", "unseen/metadata.csv", ["train", "unseen"]),
        ("data.csv", "data_eval.csv", ["data", "validation"]),
        ("seen/metadata.csv", "unseen/metadata.csv", ["seen", "unseen"]),
        ("train.csv", "train_val.csv", ["train", "train_val"]),
    ],
)
def test_a_name_gives_its_split_and_an_unknown_one_is_not_train(tables, first, second, names):
    assert captions_by_split(tables(first, second)) == {names[0]: ["0"], names[1]: ["1"]}


@pytest.mark.parametrize("source", ["test/metadata.csv", "test"])
def test_a_test_folder_is_not_trained_on_when_it_is_given_alone(tables, source):
    with pytest.raises(InputError, match=r"no split 'train'.*from: test"):
        load_dataset(tables("test/metadata.csv") / source, "captions", "train")


def test_folders_of_sidecar_files_name_their_splits(write):
    files = {f"{name}/1.txt": name for name in ("train", "eval", "later")}
    folder = write(files | {path.replace("txt", "png"): 1 for path in files})
    assert captions_by_split(folder) == {"train": ["train"], "validation": ["eval"], "later": ["later"]}


@pytest.mark.parametrize(
    ("title", "cells"), [("set", ("train", "val")), ("Usage", ("Training.", "Eval")), ("which", ("train", "dev"))]
)
def test_a_column_of_any_name_may_give_the_split(write, title, cells):
    folder = write(
        {"a.png": 1, "t.csv": f"image,caption,kind,{title}\na.png,x,train,{cells[0]}\na.png,y,bus,{cells[1]}"}
    )
    assert captions_by_split(folder) == {"train": ["x"], "validation": ["y"]}


@pytest.mark.parametrize(
    ("name", "title", "cells", "message"),
    [
        ("t.csv", "is_valid", ["False", "True", "True"], "'is_valid' may mark held-out rows"),
        ("t.csv", "topic", ["train", "test", "bus"], "'topic' may give the split"),
        ("t.csv", "subset", ["seen", "unseen", "seen"], "'subset' may give the split"),
        ("test.csv", "split", ["train", "val", "val"], "its path says 'test', but the column 'split'"),
    ],
)
def test_a_column_with_two_readings_is_refused_until_it_is_settled(write, name, title, cells, message):
    folder = write({"a.png": 1, name: "\n".join([f"image,caption,{title}", *(f"a.png,x,{cell}" for cell in cells)])})
    with pytest.raises(InputError, match=message):
        load_dataset(folder, "captions")
    assert len(load_dataset(folder, "captions", columns={"split": None})) == 3


def test_the_folders_of_a_tables_images_give_its_splits_only_where_that_is_meant(write):
    table = "file_name,caption\ntrain/1.png,x\ntest/1.png,y"
    folder = write({"train/1.png": 1, "test/1.png": 2, "metadata.csv": table, "t.csv": table})
    with pytest.raises(InputError, match="--columns split=file_name"):
        load_dataset(folder / "t.csv", "captions")
    told = captions_by_split(folder / "t.csv", columns={"split": "file_name"})
    assert captions_by_split(folder) == told == {"train": ["x"], "test": ["y"]}


def test_a_table_beats_sidecar_files(write):
    folder = write({"1.png": 1, "1.txt": "0 0.5 0.5 0.1 0.1", "metadata.csv": "file_name,alt\n1.png,a kite"})
    with pytest.raises(InputError, match="no column 'caption'"):
        load_dataset(folder, "captions")
    assert load_dataset(folder, "captions", columns={"caption": "alt"})["caption"] == ["a kite"]


def test_a_slip_in_one_header_does_not_lose_a_split(tables, write):
    tables("train.csv")
    with pytest.raises(InputError, match=r"val.csv: no column 'caption'"):
        load_dataset(write({"val.csv": "image,captoin\na.png,x"}), "captions")


def test_validation_rows_are_held_out_by_image_whatever_its_name_place_and_order(write, tmp_path_factory):
    lines = [f"{copy}{width}.png,{width}" for width in range(1, 61) for copy in ("", "copy of ")]
    folder = write({line.split(",")[0]: int(line.split(",")[1]) for line in lines})
    write({"t.csv": "\n".join(["image,caption", *lines]), "u.csv": "\n".join(["image,caption", *lines[::-1]])})
    rows = load_dataset(folder / "t.csv", "captions")
    train, validation = hold_out(rows)
    assert (len(train), len(validation)) == (108, 12) and set(train["caption"]).isdisjoint(validation["caption"])
    moved = shutil.copytree(folder, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    assert set(hold_out(load_dataset(moved / "u.csv", "captions"))[1]["caption"]) == set(validation["caption"])
    assert hold_out(rows.select(range(98)))[1] is None


def test_a_held_out_row_is_not_named_as_a_training_row(write):
    folder = write({"a.png": 1, "b.png": 2, "t.csv": "image,question,answer,split\na.png,q,x,train\nb.png,q,y,test"})
    splits = load_dataset(folder / "t.csv", "vqa")
    assert [splits[name][0]["question_id"] for name in ("train", "test")] == ["train-0", "test-1"]

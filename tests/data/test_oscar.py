import base64
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vlp_hf.checkpoints.answer_lists import read_answers
from vlp_hf.data import load_dataset, mix, own_id, tsv, undecoded
from vlp_hf.errors import InputError

DATA = Path(__file__).parents[1] / "golden/vinvl/data"
TAGS_103 = ["shirt", "man", "window"]


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(DATA, tmp_path / "data")


def assert_regions(image, image_id):
    rows = (line.split("\t") for line in (DATA / "features/features.tsv").read_text().splitlines())
    count, values = next((int(count), values) for key, count, values in rows if key == own_id(image_id))
    assert image["features"].dtype == np.float32
    np.testing.assert_array_equal(image["features"], np.frombuffer(base64.b64decode(values), "<f4").reshape(count, -1))


@pytest.mark.parametrize(
    ("folder", "task", "options", "size"),
    [
        ("coco_caption", "captions", {}, 4),
        ("coco_ir", "captions", {"images": DATA / "features"}, 8),
        ("pretrain", "captions", {}, 6),
        ("vqa", "vqa", {}, 4),
    ],
)
def test_rows_have_their_images_regions_and_tags(folder, task, options, size):
    dataset = pickle.loads(pickle.dumps(undecoded(load_dataset(DATA / folder, task, **options))))
    assert len(dataset) == size
    for row in dataset:
        assert_regions(row["image"], row["image_id"])
    assert next(row for row in dataset if own_id(row["image_id"]) == "103")["image"]["labels"] == TAGS_103


def test_vqa_names_its_answers():
    row = load_dataset(DATA / "vqa", "vqa", "validation")[2]
    assert (row["answers"], row["answer_scores"]) == (["white", "ball", "blue"], [1.0, 0.6, 0.3])


def test_a_wrong_answer_list_is_refused(write):
    with pytest.raises(InputError, match="row 1: answer 6 is not in the list"):
        load_dataset(DATA / "vqa", "vqa", answers=write({"answers.json": ["yes"]}) / "answers.json")


def test_gqa_with_a_feature_folder(data):
    (data / "vqa/val2014_qla_mrcnn.json").rename(data / "vqa/gqa_bal_qla_val.json")
    (data / "vqa/trainval_ans2label.pkl").rename(data / "vqa/trainval_testdev_all_ans2label.pkl")
    row = load_dataset(data / "vqa", "vqa", "validation", images=data / "features")[0]
    assert row["answers"] == ["kite"] and "answer_scores" not in row
    assert_regions(row["image"], row["image_id"])


def test_features_by_byte_offset(data):
    (data / "vqa/val_img_frcnn_feats.pt").unlink()
    path = shutil.copy(data / "features/features.tsv", data / "vqa/val_img_frcnn_feats.tsv")
    offsets = dict(zip(tsv.keys(path), tsv.row_offsets(path), strict=True))
    (data / "vqa/val_img_frcnn_feats_offset_map.json").write_text(json.dumps(offsets))
    assert_regions(load_dataset(data / "vqa", "vqa")[3]["image"], "104")


def test_nlvr2():
    dataset = load_dataset(DATA / "nlvr2", "reasoning", "dev")
    assert dataset["label"] == [1, 0, 1]
    for image, image_id in zip(dataset[0]["images"], ["101", "103"], strict=True):
        assert_regions(image, image_id)
    assert dataset[0]["images"][1]["labels"] == TAGS_103


def test_the_corpus_has_answers_and_mixes_with_plain_captions():
    mixed = mix([load_dataset(DATA / name, "captions") for name in ("pretrain", "coco_caption")])
    assert mixed["answer"] == [""] * 4 + ["red", "blue"] + [""] * 4
    assert mixed[4]["caption"] == "What color is the car?"
    assert_regions(mixed[9]["image"], "104")


def test_a_corpus_in_chunks(data):
    shutil.copytree(DATA / "features", data / "features/3")
    (data / "features/features.tsv").unlink()
    (data / "pretrain/corpus.tsv").write_text("coco_3_102\tcoco_102\tA caption.\n")
    assert_regions(load_dataset(data / "pretrain", "captions")[0]["image"], "102")


def test_a_key_list_is_a_split(data):
    (data / "coco_ir/test_img_keys_1k.tsv").write_text("103\n101\n")
    dataset = load_dataset(data / "coco_ir", "captions", "test_1k", images=data / "features")
    assert list(map(own_id, dataset["image_id"])) == ["103", "103", "101", "101"]


def test_missing_regions_are_named(data):
    with pytest.raises(InputError, match="no region features"):
        load_dataset(data / "coco_ir", "captions")
    (data / "coco_caption/test_caption.json").write_text('[{"image_id": 5, "caption": "x"}]')
    with pytest.raises(InputError, match=r"test_caption.json, row 1: the image 5 in"):
        load_dataset(data / "coco_caption", "captions")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r")), min_size=1)))
def test_tsv_rows_come_back(tmp_path, rows):
    tsv.write_rows(path := tmp_path / "x.tsv", rows)
    assert list(tsv.read_rows(path)) == [tsv.read_row(path, offset) for offset in tsv.row_offsets(path)] == rows
    assert tsv.keys(path) == [row[0] for row in rows]


@given(arrays(np.float32, st.integers(0, 9)))
def test_arrays_come_back(array):
    np.testing.assert_array_equal(tsv.decode_array(tsv.encode_array(array)), array)


def test_a_stale_index_gives_no_wrong_row(tmp_path):
    tsv.write_rows(path := tmp_path / "x.tsv", [["a"], ["b"]])
    path.write_text("aaa\nb\nc\n")
    assert tsv.row_offsets(path) == [0, 4, 6]
    with pytest.raises(InputError, match="out of date"):
        tsv.read_row(path, 2)


@pytest.mark.parametrize("answers", [["1", "0"], {"1": "0", "0": "1"}, {"0": 1, "1": 0}])
def test_answer_lists_in_any_form(write, answers):
    folder = write({"a.json": answers, "a.pkl": pickle.dumps(answers)})
    assert read_answers(folder / "a.json") == read_answers(folder / "a.pkl") == ["1", "0"]


@pytest.mark.parametrize(("answers", "message"), [([Path()], "could run code"), ({"a": 1}, "id '0'"), ([1], "strings")])
def test_bad_answer_lists_are_refused(write, answers, message):
    with pytest.raises(InputError, match=message):
        read_answers(write({"a.pkl": pickle.dumps(answers)}) / "a.pkl")

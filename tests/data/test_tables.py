import csv
import io
import json
import os
import tarfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from vlp_hf.data import build_answer_vocabulary, load_dataset, own_id, undecoded
from vlp_hf.errors import InputError

IMAGES = {"a.png": 1, "photos/b.png": 2}
CLEAN = "image,question,answer\na.png,Who?,none\nphotos/b.png,Code?,007\na.png,Where?,NA\na.png,Open?,True\n"
ROWS = [(1, "Who?", ["none"]), (2, "Code?", ["007"]), (1, "Where?", ["NA"]), (1, "Open?", ["True"])]
RECORDS = list(csv.DictReader(io.StringIO(CLEAN)))


def questions(source, **options):
    return [(row["image"].width, row["question"], row["answers"]) for row in load_dataset(source, "vqa", **options)]


def captions(dataset):
    return [(row["image"].width, row["caption"]) for row in dataset]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CLEAN),
        ("t.csv", CLEAN.replace(",", ";")),
        ("t.csv", CLEAN.replace(",", ", ")),
        ("t.tsv", CLEAN.replace(",", "\t")),
        ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("t.csv", CLEAN.replace("\n", "\n\n,,\n")),
        ("t.csv", "Survey, by image; spring\n\n" + CLEAN),
        ("t.csv", "Image\n" + CLEAN.replace(",", ";")),
        ("t.csv", CLEAN.replace("image,question,answer", "File Name,QUESTION,Answers")),
        ("t.csv", CLEAN.replace("photos/", "photos\\")),
        ("t.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("t.json", RECORDS),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(write, name, text):
    assert questions(write(IMAGES | {name: text}) / name) == ROWS


def test_parquet(write):
    folder = write(IMAGES)
    pq.write_table(pa.Table.from_pylist(RECORDS), folder / "t.parquet")
    assert questions(folder / "t.parquet") == ROWS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(st.characters(codec="utf-8")).map(str.strip).filter(bool), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives(write, texts, delimiter):
    assume(not any(delimiter in text and {"\r", "\n"} & set(text) for text in texts if delimiter in "\t|"))
    assume(not any(text.startswith("[") for text in texts))  # which may be a list
    rows = [["image", "question", "answer"], *(["a.png", text, text] for text in texts)]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert questions(write(IMAGES | {"t.csv": file.getvalue()}) / "t.csv") == [(1, text, [text]) for text in texts]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.text('a.png,;"\n\t[]{}:1\0'), st.sampled_from(["t.csv", "t.jsonl", "t.json", "t.parquet"]))
def test_a_damaged_table_loads_or_is_refused_in_one_line(write, text, name):
    path = write(IMAGES | {name: ("image,question,answers\na.png," if name == "t.csv" else "") + text}) / name
    try:
        assert len(load_dataset(path, "vqa"))
    except InputError as error:
        assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "text", "answers"),
    [
        ("t.csv", 'image,question,answers\na.png,q,"[""a"", 1.50]"', ["a", "1.50"]),
        ("t.csv", "image,question,answers\na.png,q,\"['a', 'b']\"", ["a", "b"]),
        ("t.csv", "image,question,answer\na.png,q,[sic]", ["[sic]"]),
        ("t.csv", "image,question,answer 1,answer 2,answer 3\na.png,q,a,b,", ["a", "b"]),
        (
            "t.jsonl",
            '{"image": "a.png", "question": "q", "answers": [1.50, true, {"answer": "b"}]}',
            ["1.50", "true", "b"],
        ),
        ("test.csv", "image,question\na.png,q", []),
    ],
)
def test_forms_of_answers(write, name, text, answers):
    assert questions(write(IMAGES | {name: text}) / name) == [(1, "q", answers)]


def test_a_json_column_may_first_appear_late(write):
    records = [{"image": "a.png", "caption_1": "one"}] * 50 + [
        {"image": "a.png", "caption_1": "one", "caption_2": "two"}
    ]
    assert (
        load_dataset(write(IMAGES | {"captions.json": records}) / "captions.json", "captions")[-1]["caption"] == "two"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,answer\na.png,x", r"t.csv: no column 'question'"),
        ("image,question\na.png,x", r"t.csv: no column 'answers'"),
        ("image,question,Question,answer\na.png,x,y,z", r"two columns"),
        ("Title\n" + CLEAN + "gone.png,q,a", r"t.csv, row 7: the image .*gone.png is missing"),
        (CLEAN + "a.png,,a", r"row 6: the question cell is empty"),
        (CLEAN + "a.png,q", r"row 6: the answers cell is empty"),
        (CLEAN + "a.png,Red, or blue?,red", r"row 6: it has more cells"),
        (CLEAN + 'a.png,"open,a\na.png,q,a', r"row 6 is not as its format requires"),
        (CLEAN + "https://example.invalid/a.png,q,a", r"row 6: .* not fetched"),
        (CLEAN.encode() + "a.png,これは何ですか。,a".encode("shift_jis"), r"t.csv is not UTF-8"),
        ("image,question,answer\n", r"no rows"),
    ],
)
def test_a_mistake_is_named_with_its_row(write, text, message):
    with pytest.raises(InputError, match=message):
        questions(write(IMAGES | {"t.csv": text}) / "t.csv")


def test_missing_images_are_skipped_only_when_asked_and_with_a_count(write):
    path = write({"a.png": 1, "t.csv": CLEAN}) / "t.csv"
    with pytest.warns(UserWarning, match=r"Skipped 1 rows.*row 3"):
        assert questions(path, missing_images="skip") == [ROWS[0], *ROWS[2:]]
    assert len(load_dataset(path, "vqa", missing_images="keep")) == 4


def test_columns_and_images_may_be_given(write):
    folder = write({"elsewhere/deep/a.png": 3, "t.csv": "pic,text,alt\na.png,wrong,right"})
    options = {"columns": {"image": "pic", "caption": "alt"}, "images": folder / "elsewhere"}
    assert captions(load_dataset(folder / "t.csv", "captions", **options)) == [(3, "right")]


def test_statements_and_boxes(write):
    objects = {"boxes": [[0, 1, 2, 3.5]], "labels": ["007"], "attributes": ["red"]}
    folder = write(IMAGES | {"r.csv": "Left,Right,Sentence,Label\na.png,photos/b.png,s,FALSE"})
    (row,) = load_dataset(folder / "r.csv", "reasoning")
    assert ([image.width for image in row["images"]], row["statement"], row["label"]) == ([1, 2], "s", 0)
    (row,) = load_dataset(write({"d.jsonl": {"image": "a.png", "objects": objects}}) / "d.jsonl", "detection")
    assert row["objects"] == objects | {"attributes": [["red"]], "is_crowd": [False]}


def test_pairs_are_left_undecoded_quietly_and_once(write, capsys):
    folder = write(IMAGES | {"r.csv": "left,right,sentence,label\na.png,photos/b.png,s,1"})
    bars_disabled = datasets.utils.are_progress_bars_disabled()
    rows = undecoded(load_dataset(folder / "r.csv", "reasoning"))
    assert rows[0]["images"][0]["path"].endswith("a.png")
    assert undecoded(rows) is rows
    assert not capsys.readouterr().err and datasets.utils.are_progress_bars_disabled() == bars_disabled


def test_a_split_column_gives_splits(write):
    path = write(IMAGES | {"t.csv": "image,caption,split\na.png,x,Train\na.png,y,dev\na.png,z,extra"}) / "t.csv"
    assert list(load_dataset(path, "captions")) == ["train", "validation", "extra"]
    assert load_dataset(path, "captions", "extra+val")["caption"] == ["z", "y"]
    with pytest.raises(InputError, match=r"no split 'test'.*train, validation, extra"):
        load_dataset(path, "captions", "test")


def test_spellings_of_one_split_join_and_a_slip_is_pointed_out(write):
    table = "image,caption,split\na.png,x,train\na.png,y,Training\na.png,z,trian\na.png,v,val\na.png,w,validation"
    with pytest.warns(UserWarning, match="'trian'.*not in 'train'"):
        splits = load_dataset(write(IMAGES | {"t.csv": table}) / "t.csv", "captions")
    assert (splits["train"]["caption"], splits["validation"]["caption"]) == (["x", "y"], ["v", "w"])


def test_image_folders_whose_files_share_names_keep_their_pictures_apart(write):
    table = "file_name,text\n1.png,x"
    folder = write({"train/1.png": 1, "train/metadata.csv": table, "val/1.png": 2, "val/metadata.csv": table})
    train, validation = load_dataset(folder, "captions").values()
    assert captions(train) + captions(validation) == [(1, "x"), (2, "x")]
    assert train[0]["image_id"] != validation[0]["image_id"]
    assert own_id(train[0]["image_id"]) == "1.png"


def test_shards_join_but_unrelated_tables_do_not(write):
    folder = write(IMAGES | {"part-0.csv": CLEAN, "part-1.csv": CLEAN})
    assert questions(folder) == ROWS * 2
    with pytest.raises(InputError, match=r"no split 'train'.*part, unseen"):
        questions(write({"unseen.csv": CLEAN}), split="train")
    assert questions(folder, split="all") == ROWS * 3


def test_a_changed_file_is_never_served_stale(write):
    path = write(IMAGES | {"t.csv": CLEAN}) / "t.csv"
    before, status = load_dataset(path, "vqa"), path.stat()
    assert load_dataset(path, "vqa")._fingerprint == before._fingerprint
    write({"t.csv": CLEAN.replace("007", "008"), "a.png": 5})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = load_dataset(path, "vqa")
    assert after[1]["answers"] == ["008"]
    assert after[0]["image_id"] != before[0]["image_id"] and after[1]["image_id"] == before[1]["image_id"]


def test_webdataset_shards(tmp_path, png):
    shards = {
        "train-0": {"0.png": png(1), "0.txt": b"one\n"},
        "train-1": {"0.png": png(2), "0.txt": b"two"},
        "val-0": {"0.png": png(3), "0.json": b'{"caption": ["three", "drei"]}'},
    }
    for name, members in shards.items():
        with tarfile.open(tmp_path / f"{name}.tar", "w") as shard:
            for member, content in members.items():
                (info := tarfile.TarInfo(member)).size = len(content)
                shard.addfile(info, io.BytesIO(content))
    splits = load_dataset(tmp_path, "captions")
    assert captions(splits["train"]) == [(1, "one"), (2, "two")]
    assert captions(splits["validation"]) == captions(load_dataset(tmp_path / "val-0.tar", "captions", "val"))
    assert captions(splits["validation"]) == [(3, "three"), (3, "drei")]


@pytest.fixture
def embedded(png):
    columns = {"jpg": [{"bytes": png(4), "path": None}], "alts": [["x", "y"]], "kind": [1]}
    kinds = {"jpg": datasets.Image(), "alts": datasets.List(datasets.Value("string"))}
    return datasets.Dataset.from_dict(columns, datasets.Features(kinds, kind=datasets.ClassLabel(names=["cat", "dog"])))


def test_a_dataset_stores_each_image_once(embedded, tmp_path):
    embedded.save_to_disk(tmp_path / "saved")
    for source in (embedded, embedded.to_iterable_dataset(), tmp_path / "saved"):
        dataset = load_dataset(source, "captions", columns={"caption": "alts"})
        assert captions(dataset) == [(4, "x"), (4, "y")]
        first, second = undecoded(dataset)["image"]
        assert first == second and first["bytes"] is None


def test_the_answer_vocabulary_is_as_typed_and_commonest_first(write):
    dataset = load_dataset(write(IMAGES | {"t.csv": CLEAN + "a.png,q,none"}) / "t.csv", "vqa")
    assert build_answer_vocabulary(dataset) == ["none", "007", "NA", "True"]
    assert build_answer_vocabulary(dataset, min_count=2) == ["none"]
    assert build_answer_vocabulary(dataset.select([3, 1])) == ["007", "True"]

import base64
import json
import zipfile

import pyarrow as pa
import pytest

from vlp_hf.data import load_dataset, own_id, tsv
from vlp_hf.errors import InputError


def view(dataset, *columns):
    return [(row["image"].width, *(row[column] for column in columns)) for row in dataset]


def coco(*annotations, names=("cat",), file_name="1.png"):
    return {
        "images": [{"id": 1, "file_name": file_name}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": 1, "category_id": 0, "bbox": [1, 2, 3, 4]} | each for each in annotations],
    }


def karpathy(**splits):
    images = [{"filename": name, "split": split, "sentences": [{"raw": split}]} for split, name in splits.items()]
    return {"images": images}


def test_karpathy_splits_from_a_zip_that_changes(write, png):
    folder = write({"karpathy/dataset_coco.json": karpathy(train="a.png", restval="b.png", val="b.png")})
    for width in (1, 7):
        with zipfile.ZipFile(folder / "images.zip", "w") as archive:
            archive.writestr("x/a.png", png(width))
            archive.writestr("x/b.png", png(2))
        for source in (folder, folder / "karpathy/dataset_coco.json"):
            assert view(load_dataset(source, "captions", "train+restval"), "caption") == [
                (width, "train"),
                (2, "restval"),
            ]


def test_an_ambiguous_image_or_a_broken_archive_is_refused(write):
    folder = write({"dataset_x.json": karpathy(train="a.png"), "one/a.png": 1, "two/a.png": 2})
    with pytest.raises(InputError, match=r"row 1: a.png could be"):
        load_dataset(folder, "captions")
    assert view(load_dataset(folder, "captions", images=folder / "two")) == [(2,)]
    with pytest.raises(InputError, match=r"Cannot unpack .*images.zip"):
        load_dataset(write({"dataset_x.json": karpathy(train="b.png"), "images.zip": "cut short"}), "captions")


def test_flickr_tokens(write):
    folder = write({"a.png": 1, "b.png": 2, "Flickr8k.token.txt": 'a.png#0\t"One" .\nb.png#0\tTwo\n'})
    assert view(load_dataset(folder, "captions"), "caption") == [(1, '"One" .'), (2, "Two")]
    with pytest.warns(UserWarning, match="Left out 1 images"):
        assert view(load_dataset(write({"Flickr_8k.devImages.txt": "b.png\n"}), "captions", "validation")) == [(2,)]


@pytest.mark.parametrize(
    "files",
    [
        {"annotations/captions_train2014.json": coco({"caption": "A cat. "}, file_name="1.jpg")},
        {"region_descriptions.json": [{"regions": [{"image_id": 1, "phrase": "A cat."}]}]},
        {"train_annot.json": [["/another/machine/1.jpg", "A cat."]]},
        {"Train_GCC-training.tsv": "A cat.\thttp://example.invalid/x/1.jpg?size=2\n"},
        {
            "SBU_captioned_photo_dataset_urls.txt": "http://example.invalid/1.jpg\n",
            "SBU_captioned_photo_dataset_captions.txt": "A cat.\n",
        },
    ],
)
def test_caption_corpora(write, files):
    assert view(load_dataset(write(files | {"images/1.jpg": 3}), "captions", "train"), "caption") == [(3, "A cat.")]


def test_urls_that_end_alike_are_not_paired_with_one_file(write):
    folder = write({"1.jpg": 1, "GCC.tsv": "a\thttp://a.invalid/1.jpg\nb\thttp://b.invalid/1.jpg\n"})
    with pytest.raises(InputError, match="row 1: the image"):
        load_dataset(folder, "captions")


def test_vqav2(write):
    question = {"image_id": 9, "question_id": 90, "question": "Why?"}
    annotation = {"question_id": 90, "answer_type": "other", "answers": [{"answer": "a"}, {"answer": "b"}]}
    files = {
        "v2_OpenEnded_mscoco_val2014_questions.json": {"questions": [question]},
        "v2_OpenEnded_mscoco_test-dev2015_questions.json": {"questions": [question]},
        "val2014/COCO_val2014_000000000009.jpg": 1,
        "test2015/COCO_test2015_000000000009.jpg": 2,
    }
    with pytest.raises(InputError, match=r"needs v2_mscoco_val2014_annotations.json"):
        load_dataset(write(files), "vqa")
    splits = load_dataset(write({"v2_mscoco_val2014_annotations.json": {"annotations": [annotation]}}), "vqa")
    assert view(splits["validation"], "question_id", "answers", "answer_type") == [(1, "90", ["a", "b"], "other")]
    assert view(splits["test-dev2015"], "answers") == [(2, [])]
    assert own_id(splits["validation"][0]["image_id"]) == "9"


def test_gqa(write):
    question = {"imageId": "n1", "question": "Who?"}
    files = {
        "train_balanced_questions.json": {"07": question | {"answer": "man"}},
        "train_all_questions/train_all_questions_0.json": {"1": question},
        "train_all_questions/train_all_questions_1.json": {"2": question},
    }
    splits = load_dataset(write(files | {"images/n1.jpg": 4}), "vqa")
    assert view(splits["train"], "question_id", "answers") == [(4, "07", ["man"])]
    assert splits["train_all"]["question_id"] == ["1", "2"]
    with pytest.raises(InputError, match="row 1: None is not text"):
        load_dataset(write({"val_balanced_questions.json": {"3": question | {"question": None}}}), "vqa")


def test_nlvr2(write):
    line = {"identifier": "test1-5-0-1", "sentence": "s", "label": "False", "left_url": ""}
    folder = write({"data/test1.json": line, "test1/test1-5-0-img0.png": 1, "test1/test1-5-0-img1.png": 2})
    (row,) = load_dataset(folder, "reasoning", "test")
    assert ([image.width for image in row["images"]], row["identifier"], row["label"]) == ([1, 2], "test1-5-0-1", 0)


def test_vilt_arrow_files(tmp_path, png):
    questions = {"questions": ["q", "r"], "question_id": [1, 2], "answers": [["a"], []], "answer_scores": [[0.3], []]}
    pair = {"identifier": "dev-1-0", "questions": ["s", "t"], "answers": ["True", "False"]}
    files = {
        "sbu_0": [{"image": png(1), "image_id": "x", "caption": ["a"]}],
        "sbu_1": [{"image": png(2), "image_id": "x", "caption": ["b"]}],
        "coco_caption_karpathy_val": [{"image": png(3), "image_id": "x", "caption": ["c", "d"]}],
        "vqav2_val": [{"image": png(4), "image_id": 7} | questions],
        "nlvr2_dev": [{"image_0": png(width), "image_1": png(width + 1)} | pair for width in (5, 7)],
    }
    for name, rows in files.items():
        table = pa.Table.from_pylist(rows)
        with pa.ipc.new_file(str(tmp_path / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(table)
    captions = load_dataset(tmp_path, "captions", "sbu_train+coco_val")
    assert view(captions, "caption") == [(1, "a"), (2, "b"), (3, "c"), (3, "d")]
    assert len(set(captions["image_id"])) == 3
    assert view(load_dataset(tmp_path, "vqa"), "answers", "answer_scores") == [(4, ["a"], [0.3]), (4, [], [])]
    row = load_dataset(tmp_path, "reasoning", "validation")[3]
    assert ([image.width for image in row["images"]], row["identifier"], row["label"]) == ([7, 8], "dev-1-0-1", 0)


def test_coco_with_stuff(write):
    files = {
        "annotations/instances_train2017.json": coco({"iscrowd": 1}),
        "annotations/stuff_train2017.json": coco({}, {"category_id": 1}, names=["sky", "other"]),
        "annotations/instances_val2017.json": coco(),
    }
    train, validation = load_dataset(write(files | {"train2017/1.png": 1, "val2017/1.png": 2}), "detection").values()
    objects = {"boxes": [[1, 2, 4, 6]] * 2, "labels": ["cat", "sky"], "attributes": [[], []], "is_crowd": [True, False]}
    assert view(train, "objects") == [(1, objects)]
    assert view(validation, "objects") == [(2, {name: [] for name in objects})]
    assert train[0]["image_id"] != validation[0]["image_id"]


@pytest.mark.parametrize("name", ["zhiyuan_objv2_train.json", "exported.json"])
def test_objects365_and_other_files_in_cocos_layout(write, name):
    folder = write({name: coco({}, file_name="images/v1/patch1/1.png"), "patch0/1.png": 1, "patch1/1.png": 2})
    assert view(load_dataset(folder / name, "detection", "train")) == [(2,)]


@pytest.mark.parametrize("fault", [{"image_id": 2}, {"category_id": 5}, {"bbox": [1, 2]}, {"bbox": [0, 0, "wide", 1]}])
def test_a_bad_coco_annotation_is_named(write, fault):
    with pytest.raises(InputError, match=r"instances.json, annotations, row 2"):
        load_dataset(write({"instances.json": coco({}, fault), "1.png": 1}), "detection")


def test_open_images(write):
    table = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/1,0.25,0.5,0,1,1\nb,/m/1,0,1,0,0.5,0\n"
    files = {"class-descriptions-boxable.csv": '/m/1,"Cat, wild"', "a.jpg": 20, "b.jpg": 8}
    first, second = load_dataset(write(files | {"test-annotations-bbox.csv": table}), "detection", "test")["objects"]
    assert first == {"boxes": [[5, 0, 10, 10]], "labels": ["Cat, wild"], "attributes": [[]], "is_crowd": [True]}
    assert second["boxes"] == [[0, 0, 8, 5]]
    with pytest.raises(InputError, match="row 4: the boxes of a are not together"):
        load_dataset(write({"test-annotations-bbox.csv": table + "a,/m/1,0,1,0,1,0"}), "detection")


def test_visual_genome_objects_take_the_attributes_of_those_merged_into_them(write):
    box = {"object_id": 1, "merged_object_ids": [2], "names": ["cat"], "x": 1, "y": 2, "w": 3, "h": 4}
    attributes = [{"object_id": 1, "attributes": ["red "]}, {"object_id": 2, "attributes": ["red", "old"]}]
    files = {
        "objects.json": [{"image_id": 5, "objects": [box]}],
        "attributes.json": [{"image_id": 5, "attributes": attributes}],
    }
    (objects,) = load_dataset(write(files | {"VG_100K/5.jpg": 1}), "detection")["objects"]
    assert (objects["boxes"], objects["attributes"]) == ([[1, 2, 4, 6]], [["red", "old"]])


def test_the_detectors_tsv_set_follows_its_line_list(write, png):
    folder = write({"train.yaml": "img: i.tsv\nlabel: l.tsv\nlinelist: n.tsv", "n.tsv": "1\n0\n1\n"})
    box = {"rect": [1, 2, 3, 4], "class": "cat", "attributes": ["wet"]}
    tsv.write_rows(folder / "i.tsv", [(key, base64.b64encode(png(key)).decode()) for key in (4, 5)])
    tsv.write_rows(folder / "l.tsv", [(4, json.dumps({"objects": [box]})), (5, "[]")])
    rows = view(load_dataset(folder, "detection"), "objects")
    assert [(width, objects["attributes"]) for width, objects in rows] == [(5, []), (4, [["wet"]]), (5, [])]


@pytest.mark.parametrize(
    ("path", "task", "counts"),
    [
        ("flickr8k", "captions", [(15000, 3000), (1500, 300), (1500, 300)]),
        ("flickr8k/Flickr8k.token.txt", "captions", [(15000, 3000), (1500, 300), (1500, 300)]),
        ("vqav2", "vqa", [(2309, 1400), (426, 300)]),
        ("coco", "captions", [(650, 130), (640, 128)]),
        ("photos", "captions", [(120, 24)]),
        ("coco", "detection", [(1899, 209), (1786, 206)]),
        ("photos", "detection", [(131, 24)]),
        ("visual_genome", "detection", [(56, 2)]),
        ("visual_genome/attributes.json", "detection", [(67, 2)]),
        ("vinvl/mini_tsv", "detection", [(6, 3)]),
    ],
)
def test_real_sets_have_their_counts_of_texts_or_boxes_and_of_images(sample_data, path, task, counts):
    loaded = load_dataset(sample_data / path, task)
    for dataset, (items, images) in zip(loaded.values() if len(counts) > 1 else [loaded], counts, strict=True):
        found = sum(len(each["boxes"]) for each in dataset["objects"]) if task == "detection" else len(dataset)
        assert (found, len(dataset.unique("image_id"))) == (items, images)
        assert dataset[0]["image"].width >= 160


def test_real_annotations_without_their_images(sample_data):
    nlvr2 = load_dataset(sample_data / "nlvr2", "reasoning", missing_images="keep")
    assert nlvr2.num_rows == {"validation": 271, "test": 271}
    open_images = load_dataset(sample_data / "open_images", "detection", "train+val", missing_images="keep")
    assert sum(len(objects["boxes"]) for objects in open_images["objects"]) == 18

"""A row gets its own image, or none."""

import io
import json
import tarfile
import unicodedata
import zipfile

import datasets
import pytest

from vlp_hf.data import load_dataset, tsv
from vlp_hf.errors import InputError


def table(*paths, title="image"):
    return "\n".join([f"{title},caption", *(f"{path},x" for path in paths)])


def widths(source, split=None, **options):
    return [row["image"].width for row in load_dataset(source, "captions", split, **options)]


@pytest.fixture
def zipped(png):
    def archive(files):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
            for name, each in files.items():
                file.writestr(name, png(each) if isinstance(each, int) else each)
        return content.getvalue()

    return archive


@pytest.mark.parametrize(
    ("files", "paths", "images"),
    [
        (["scans/1/x.png"], ["1/x.png", "2/x.png"], "scans"),
        (["scans/1/x.png"], ["1/x.png", "2/x.png"], None),
        (["scans/1/x.png"], ["1/x.png", "2/x.png"], "scans/1"),
        (["ann/left/x.png"], ["ann/left/x.png", "bob/left/x.png"], "ann"),
        (["1.png", "masks/2.png"], ["1.png", "2.png"], None),
        (["1/x.png", "x.png"], ["1/x", "2/x"], None),
    ],
)
def test_a_missing_image_never_takes_a_namesake(write, files, paths, images):
    folder = write(dict.fromkeys(files, 1) | {"t.csv": table(*paths)})
    images = images and folder / images
    with pytest.raises(InputError, match=r"row 3: the image .* is missing"):
        widths(folder / "t.csv", images=images)
    with pytest.warns(UserWarning, match="Skipped 1 rows whose image is missing"):
        assert widths(folder / "t.csv", images=images, missing_images="skip") == [1]


@pytest.mark.parametrize(
    ("files", "source", "images"),
    [
        ({"train/1.png": 1, "test.csv": table("1.png")}, "test.csv", None),
        ({"train/1.png": 1, "t.csv": table("val/1.png")}, "t.csv", "train"),
        ({"train/1.png": 1, "val/2.png": 1, "val.csv": table("1.png")}, "val.csv", None),
        ({"a/1.png": 1, "a/metadata.csv": table("1.png"), "b/metadata.csv": table("1.png")}, "", None),
    ],
)
def test_an_image_is_not_taken_from_another_split(write, files, source, images):
    folder = write(files)
    with pytest.raises(InputError, match="is missing"):
        widths(folder / source, images=images and folder / images)


def test_a_coco_file_keeps_to_its_folders_too(write):
    images = [{"id": number, "file_name": f"{number}/x.png"} for number in (1, 2)]
    folder = write({"1/x.png": 1, "instances.json": {"images": images, "annotations": [], "categories": []}})
    with pytest.raises(InputError, match=r"row 2: the image .*2/x.png is missing"):
        load_dataset(folder, "detection")


def test_each_split_finds_the_images_in_its_own_folder(write):
    folder = write({"train_images/1.png": 1, "test_images/1.png": 2, "train.csv": table(1), "test.csv": table(1)})
    assert (widths(folder, "train"), widths(folder, "test")) == ([1], [2])


def test_paths_from_another_machine_lose_the_folders_that_they_share(write):
    folder = write({"photos/a/1.png": 1, "photos/b/1.png": 2, "new/1.png": 3})
    write({"t.csv": table("C:\\old\\photos\\a\\1.png", "C:\\old\\photos\\b\\1.png"), "u.csv": table("old/1.png")})
    assert widths(folder / "t.csv") == [1, 2]
    assert widths(folder / "u.csv", images=folder / "new") == [3]


def test_an_id_without_a_suffix_finds_its_one_file(write):
    folder = write({"x/7.png": 1, "x/7.txt": "notes", "x/1.2.JPG": 2, "t.csv": table(7, 1.2, title="image_id")})
    assert widths(folder / "t.csv") == [1, 2]
    with pytest.raises(InputError, match=r"7 could be x/7.jpg or x/7.png"):
        widths(write({"x/7.jpg": 3}) / "t.csv")


@pytest.mark.parametrize("member", ["a.png", "images/a.png"])
@pytest.mark.parametrize("path", ["a", "a.png", "images/a.png"])
def test_images_may_lie_in_a_zip_beside_the_table(write, zipped, member, path):
    assert widths(write({"t.csv": table(path), "images.zip": zipped({member: 4})})) == [4]


def test_zips_from_windows_and_macos(write, zipped):
    decomposed = unicodedata.normalize("NFD", "é").encode()
    rows = table("p/café.png")
    archives = {
        "WINDOWS.ZIP": zipped({"set\\t.csv": rows, "set\\p\\caf#.png": 5}).replace(b"caf#", b"caf\x82"),
        "mac.zip": zipped({"t.csv": rows, "._t.csv": "\0", "__MACOSX/._t.csv": "\0", "p/caf###.png": 5}).replace(
            b"caf###", b"caf" + decomposed
        ),
    }
    assert [widths(write(archives) / name) for name in archives] == [[5], [5]]


def test_only_an_archive_that_is_needed_is_unpacked(write, zipped, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", cache := tmp_path_factory.mktemp("own"))
    folder = write({"t.csv": table("a.png"), "images.zip": zipped({"a.png": 1}), "broken.tar": "cut short"})
    with tarfile.open(folder / "backup.tar", "w") as backup:
        backup.add(folder / "t.csv", "old.csv")
    assert widths(folder) == [1]
    assert [path.name for path in cache.glob("vlp_hf/unpacked/*/*")] == ["a.png"]


def test_tags_are_matched_to_features_by_each_rows_key(write):
    folder = write({"imageid2idx.json": {"1": 0, "2": 1}, "c.json": [{"image_id": 1, "caption": "x"}]})
    write({"test.yaml": "{feature: f.tsv, label: l.tsv, caption: c.json}"})
    tsv.write_rows(folder / "f.tsv", [(key, 1, tsv.encode_array([key])) for key in (1, 2)])
    tsv.write_rows(folder / "l.tsv", [(key, json.dumps([{"class": f"tag {key}"}])) for key in (2, 1)])
    (row,) = load_dataset(folder, "captions")
    assert (row["image"]["features"].tolist(), row["image"]["labels"]) == ([[1]], ["tag 1"])


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_table(write, monkeypatch):
    folder = write({"a.png": 1, "t.csv": table("a.png")})
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "a.png" / "cache")
    with pytest.raises(InputError, match=r"^Cannot write the cache .*HF_DATASETS_CACHE"):
        widths(folder / "t.csv")

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vlp_hf import RegionSource, region_vectors
from vlp_hf.data import load_dataset, tsv
from vlp_hf.data.regions import store_files
from vlp_hf.data.regions.store import RegionStore, extract_regions
from vlp_hf.data.regions.tsv_exchange import export_tsv, import_tsv
from vlp_hf.errors import InputError
from vlp_hf_cli import main

NAMES = [f"{number}.png" for number in range(7)]


class Widths:
    """A source that counts its work. An image of width n has n - 1 regions, whose features are all n."""

    fingerprint, feature_size, settings = "widths", 3, {"kind": "widths"}

    def __init__(self, die_at=None):
        self.seen, self.die_at = [], die_at

    def __call__(self, images):
        (width,) = (image.width for image in images)
        if width == self.die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        self.seen.append(width)
        features, boxes = np.full((width - 1, 3), width, np.float32), np.zeros((width - 1, 4), np.float32)
        tags = {"labels": ["thing"], "scores": np.ones(1, np.float32), "attributes": [[]]}
        return [{"features": features, "boxes": boxes, "image_size": (1, width), **tags}]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for width, name in enumerate(NAMES, start=1):
        Image.new("RGB", (width, 1)).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def assert_whole(store):
    assert sorted(store) == sorted(store.dataset["image_id"]) == NAMES
    for width, name in enumerate(NAMES, start=1):
        np.testing.assert_array_equal(store[name]["features"], np.full((width - 1, 3), width))


def test_a_store_gives_back_what_its_source_found(source, images, tmp_path):
    store = pickle.loads(pickle.dumps(extract_regions(source, images[0].parent, tmp_path)))
    np.testing.assert_equal([store[image.name] for image in images], source(images))
    assert (store.fingerprint, store.settings["shortest_edge"]) == (source.fingerprint, 128)
    assert store.dataset.cache_files and store.dataset[0]["labels"][0] == "horse"


@pytest.mark.parametrize(("torn_bytes", "left_to_do"), [(0, [6, 7]), (10, [5, 6, 7])])
def test_a_killed_run_resumes_without_redoing_or_losing_images(torn_bytes, left_to_do, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(store_files, "_IMAGES_PER_PART", 3)
    folder, resumed = tmp_path / "store", Widths()
    run = multiprocessing.get_context("fork").Process(target=extract_regions, args=(Widths(die_at=6), photos, folder))
    run.start()
    run.join()
    assert run.exitcode == -signal.SIGKILL
    (journal,) = folder.glob("*.journal")
    os.truncate(journal, journal.stat().st_size - torn_bytes)
    for shard in range(2):  # not even the sharding need stay the same
        store = extract_regions(resumed, photos, folder, shard=shard, num_shards=2)
    assert sorted(resumed.seen) == left_to_do
    assert_whole(store)


def test_shards_run_at_once_and_a_finished_store_is_reused(photos, tmp_path):
    arguments, start = (Widths(), photos, tmp_path / "store"), multiprocessing.get_context("fork").Process
    runs = [start(target=extract_regions, args=arguments, kwargs={"shard": n, "num_shards": 3}) for n in range(3)]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert_whole(extract_regions(*arguments))
    assert arguments[0].seen == []


def test_unreadable_images_are_listed_and_tried_again(photos, tmp_path):
    content = (photos / "3.png").read_bytes()
    (photos / "3.png").write_bytes(content[:20])
    (photos / "notes.txt").write_text("not an image, and not meant as one")
    with pytest.warns(UserWarning, match="1 unreadable"):
        store = extract_regions(Widths(), photos, tmp_path / "store")
    assert list(store.unreadable) == ["3.png"]
    with pytest.raises(InputError, match="Cannot read the image"):
        store["3.png"]
    (photos / "3.png").write_bytes(content)
    assert_whole(store := extract_regions(Widths(), photos, tmp_path / "store"))
    assert store.unreadable == {}


def test_a_store_is_never_mixed_up(photos, source, tmp_path):
    folder = extract_regions(Widths(), photos, tmp_path / "store").folder
    with pytest.raises(InputError, match="fingerprint is 'widths'"):
        extract_regions(source, photos, folder)
    with pytest.raises(InputError, match="holds other files"):
        extract_regions(Widths(), photos, photos)
    shutil.copy(photos / "0.png", photos / "1.png")
    with pytest.raises(InputError, match=r"is not the 1\.png"):
        extract_regions(Widths(), photos, folder)
    (folder / "region_store.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        RegionStore(folder)


@pytest.mark.parametrize("task", ["vqa", "reasoning"])
def test_each_image_of_a_data_set_is_extracted_once(task, tmp_path):
    rows, widths = load_dataset("scenes", task=task, split="train", size=6), Widths()
    ids = set(rows["image_id"]) if task == "vqa" else {each for pair in rows["image_ids"] for each in pair}
    assert set(extract_regions(widths, rows, tmp_path)) == ids
    assert len(widths.seen) == len(ids) < len(rows)


def test_our_predictions_file_is_the_originals(golden, detector_folder, images, tmp_path):
    source = RegionSource.from_pretrained(detector_folder, legacy_nms=False)
    store = extract_regions(source, {image.stem: image for image in images}, tmp_path / "store")
    paths = export_tsv(store, tmp_path, "predictions")[0], golden / "detector_c4" / "tsv" / "predictions.tsv"
    for ours, theirs in zip(*map(tsv.read_rows, paths), strict=True):
        assert ours[0] == theirs[0]
        for one, other in zip(*(json.loads(row[1])["objects"] for row in (ours, theirs)), strict=True):
            assert one.keys() == other.keys() and (one["class"], one["bbox_id"]) == (other["class"], other["bbox_id"])
            assert one["attributes"] == other["attributes"][: np.count_nonzero(other["attr_scores"])]
            np.testing.assert_allclose(one["rect"], other["rect"], atol=1e-3)
            np.testing.assert_allclose(*(tsv.decode_array(each["feature"]) for each in (one, other)), atol=1e-4)
    imported = import_tsv(paths[1], tmp_path / "imported")["image1"]
    assert imported["attributes"] == store["image1"]["attributes"]
    np.testing.assert_allclose(region_vectors(imported), region_vectors(store["image1"]), atol=1e-4)


@pytest.mark.parametrize("layout", ["features", "predictions", "captioning"])
def test_every_layout_round_trips(layout, source, images, tmp_path):
    store = extract_regions(source, images[0].parent, tmp_path / "store")
    back = import_tsv(export_tsv(store, tmp_path / "tsv", layout)[0], tmp_path / "back", fingerprint=store.fingerprint)
    for name in store:
        np.testing.assert_array_equal(region_vectors(back[name]), region_vectors(store[name]))
        for field in ("labels", "scores", "attributes", "attribute_scores", "source"):
            np.testing.assert_equal(back[name][field], store[name][field])
    with pytest.raises(InputError, match="exists already"):
        export_tsv(store, tmp_path / "tsv", layout)


@given(st.lists(st.tuples(st.integers(0, 3), st.lists(st.text(), max_size=3)), max_size=3), st.integers(0, 2**31))
def test_imported_vectors_and_tags_are_kept_whatever_their_values_and_number(images, seed):
    images, rng = [(1, []), *images], np.random.default_rng(seed)
    vectors = [rng.normal(size=(count, 8)).astype(np.float32) for count, _ in images]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tsv.write_rows(folder / "features.tsv", ([n, len(v), tsv.encode_array(v)] for n, v in enumerate(vectors)))
        tags = ([n, json.dumps([{"class": tag} for tag in tags])] for n, (_, tags) in enumerate(images))
        tsv.write_rows(folder / "predictions.tsv", tags)
        store = import_tsv(folder, folder / "store")
        for key, (_, tags) in enumerate(images):
            np.testing.assert_array_equal(region_vectors(store[str(key)]), vectors[key])
            assert (store[str(key)]["labels"], store[str(key)]["source"]) == (tags, "")


@pytest.mark.parametrize("cell", ['[{"height": 480, "width": 640}]', '{"height": 480, "width": 640}', "480 640"])
def test_real_predictions_need_their_image_size(cell, sample_data, tmp_path):
    path = sample_data / "vinvl" / "predictions.tsv"
    with pytest.raises(InputError, match="row 1: the image's size"):
        import_tsv(path, tmp_path / "store")
    (key,) = tsv.keys(path)
    tsv.write_rows(tmp_path / "sizes.tsv", [[key, cell]])
    regions = import_tsv(path, tmp_path / "store", sizes=tmp_path / "sizes.tsv")[key]
    assert (region_vectors(regions).shape, regions["image_size"]) == ((10, 2054), (480, 640))


@pytest.mark.parametrize("row", [["b"], ["b", "{"], ["b", "2", "AAAA"], ["b", "null"]])
def test_a_damaged_row_is_named(row, tmp_path):
    tsv.write_rows(tmp_path / "features.tsv", [["a", 1, tsv.encode_array(np.ones(8))], row])
    with pytest.raises(InputError, match=r"features\.tsv, row 2"):
        import_tsv(tmp_path, tmp_path / "store")


def test_the_command_extracts_exports_and_imports(detector_folder, images, tmp_path, capsys):
    store, files, back = (str(tmp_path / name) for name in ("store", "tsv", "back"))
    extract = ["extract", str(images[0].parent), store, "--source", detector_folder]
    assert main([*extract, "--set", "max_detections=3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 2
    assert main(["extract", store, files, "--to-tsv", "features"]) == main(["extract", files, back, "--from-tsv"]) == 0
    assert RegionStore(back)["image0.png"]["features"].shape == (3, 128)
    assert main(extract) == 1  # other settings
    assert "Use another folder" in capsys.readouterr().err

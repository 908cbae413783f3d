"""Tiny files that commit 78d4b16 saved, on random weights, and the outputs that it computed from them."""

import shutil
from pathlib import Path

import pytest
import tiny
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import vlp_hf
from vlp_hf.data import RegionStore
from vlp_hf.search.embedders import Embedder

STORED = Path(__file__).parent / "version_1"
PHOTOS = [str(path) for path in sorted(STORED.glob("photos/*.png"))]
OUTPUTS = load_file(STORED / "outputs.safetensors")


def assert_as_released(found, name):
    torch.testing.assert_close(torch.as_tensor(found), OUTPUTS[name], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("approach", ["vilt", "pixel_bert", "vinvl"])
def test_a_model_with_its_processor_and_region_source(approach):
    model, processor = vlp_hf.load(STORED / approach)
    assert not model.untrained_weights
    assert_as_released(model(**processor(PHOTOS, tiny.TEXTS)).logits, approach)


def test_a_region_store_still_belongs_to_its_source(tmp_path):
    store = RegionStore(shutil.copytree(STORED / "regions", tmp_path / "regions"))
    assert len(store) == len(PHOTOS)
    assert store.fingerprint == vlp_hf.load(STORED / "vinvl")[1].region_source.fingerprint
    assert_as_released(store["0.png"]["features"].copy(), "regions")


def test_a_feature_cache_spares_the_backbone(tmp_path):
    model, processor = vlp_hf.load(STORED / "pixel_bert")
    model.model.cache_features(shutil.copytree(STORED / "features", tmp_path / "features"))
    model.model.visual_embedder.backbone.register_forward_pre_hook(lambda *_: pytest.fail("The backbone ran."))
    assert_as_released(model(**processor(PHOTOS, tiny.TEXTS)).logits, "pixel_bert")


def test_a_search_index_spares_the_photos(tmp_path, monkeypatch):
    # An index knows a photo by its size and times, which a checkout changes.
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, map(Path, PHOTOS))]
    with safe_open(STORED / "index.safetensors", "pt") as saved:
        metadata = saved.metadata()
    save_file(load_file(STORED / "index.safetensors") | {"stamps": torch.tensor(stamps)}, tmp_path / "index", metadata)
    monkeypatch.setattr(Embedder, "embed_images", lambda *_: pytest.fail("The photos were embedded again."))
    search = vlp_hf.pipeline("image-text-retrieval", STORED / "vilt", device="cpu")
    found = search("a red circle", STORED / "photos", index=tmp_path / "index", top_k=4)
    assert_as_released([each["score"] for each in found], "search")

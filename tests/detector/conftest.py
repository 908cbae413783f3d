import copy
import json
from pathlib import Path

import pytest
import timm
import torch

from vlp_hf import RegionSource, convert_detector

GOLDEN = Path(__file__).parents[1] / "golden" / "vinvl"


@pytest.fixture(scope="session")
def golden():
    return GOLDEN


@pytest.fixture(scope="session")
def images():
    return [GOLDEN / "images" / f"image{index}.png" for index in range(2)]


@pytest.fixture(scope="session")
def converted():
    files = {"detector_c4": "vinvl_tiny_c4.pth", "detector_fpn": "model_final.pth"}
    return {form: convert_detector(GOLDEN / form / file, GOLDEN / form / "config.yaml") for form, file in files.items()}


@pytest.fixture
def detector(converted):
    """A copy of the tiny C4 model, and its image processor."""
    return copy.deepcopy(converted["detector_c4"])


@pytest.fixture(scope="session")
def detector_folder(converted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    for part in converted["detector_c4"]:
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """Saves a narrow timm model with random weights as the Hub would hold it."""

    def save(architecture="resnet18", **arguments):
        torch.manual_seed(0)
        arguments = {"channels": [8, 16, 32, 64], "layers": [1, 2, 1, 2], "zero_init_last": False, **arguments}
        model, folder = timm.create_model(architecture, **arguments), tmp_path_factory.mktemp("timm")
        model(torch.randn(2, 3, 64, 64))  # moves the running statistics
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": model.pretrained_cfg}
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder), model.eval()

    return save


@pytest.fixture(scope="session")
def source(detector_folder):
    return RegionSource.from_pretrained(detector_folder)

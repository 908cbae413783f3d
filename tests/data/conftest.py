import io
import json

import datasets
import pytest
from PIL import Image


@pytest.fixture(autouse=True, scope="module")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder)
        yield folder


@pytest.fixture(scope="session")
def png():
    """An encoded image, which tests know again by its width."""

    def encode(width):
        Image.new("RGB", (width, 10)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return encode


@pytest.fixture
def write(tmp_path, png):
    """Writes files into one folder and returns it. A number is an image of that width; a list or dict is JSON."""

    def write_files(files):
        for name, content in files.items():
            content = png(content) if isinstance(content, int) else content
            content = json.dumps(content) if isinstance(content, list | dict) else content
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_files

import pytest
from hub.stand_in import serving


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path / "home") as server:
        yield server

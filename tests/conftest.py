import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def sample_data():
    """Real photos and annotations, whose licences keep them out of the repository."""
    folder = Path(os.environ.get("VLP_HF_SAMPLE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no sample data: set VLP_HF_SAMPLE_DATA to its folder")
    return folder

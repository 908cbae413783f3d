"""Public and user formats as `datasets.Dataset`, with one schema per task."""

from vlp_hf.data import scenes
from vlp_hf.data.answers import build_answer_vocabulary
from vlp_hf.data.loading import load_dataset
from vlp_hf.data.pictures import own_id
from vlp_hf.data.schema import undecoded

__all__ = ["build_answer_vocabulary", "load_dataset", "own_id", "scenes", "undecoded"]

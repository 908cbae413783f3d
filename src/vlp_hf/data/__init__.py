"""Public and user formats as `datasets.Dataset`, with one schema per task."""

from vlp_hf.data import scenes, tsv
from vlp_hf.data.answers import build_answer_vocabulary
from vlp_hf.data.holdout import hold_out
from vlp_hf.data.image_ids import own_id
from vlp_hf.data.labels import label_settings
from vlp_hf.data.loading import load_dataset
from vlp_hf.data.mixing import mix, sample_classes
from vlp_hf.data.regions.store import RegionStore, extract_regions
from vlp_hf.data.regions.tsv_exchange import export_tsv, import_tsv
from vlp_hf.data.schema import undecoded
from vlp_hf.data.vocabulary import Vocabulary, read_aliases, relabel

__all__ = [
    "RegionStore",
    "Vocabulary",
    "build_answer_vocabulary",
    "export_tsv",
    "extract_regions",
    "hold_out",
    "import_tsv",
    "label_settings",
    "load_dataset",
    "mix",
    "own_id",
    "read_aliases",
    "relabel",
    "sample_classes",
    "scenes",
    "tsv",
    "undecoded",
]

"""The public formats that can be read. Each is a function that gives the splits it finds in a source, or none."""

from collections.abc import Callable

from vlp_hf.data.readers.layouts import (
    captions,
    coco,
    detector_tsv,
    open_images,
    oscar,
    questions,
    vilt_arrow,
    visual_genome,
)
from vlp_hf.data.readers.options import TABLE_OPTIONS
from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Splits
from vlp_hf.errors import InputError

Layout = Callable[[Source], Splits]

# Where a folder holds several, the first one wins.
_PUBLIC: dict[str, dict[str, Layout]] = {
    "captions": {
        "Karpathy": captions.karpathy,
        "COCO": coco.captions,
        "Flickr tokens": captions.flickr_tokens,
        "Visual Genome": visual_genome.region_descriptions,
        "annot.json": captions.downloaded_pairs,
        "Conceptual Captions or SBU": captions.url_lists,
        "ViLT arrow": vilt_arrow.tables,
        "Oscar pretraining": oscar.pretraining,
        "Oscar captioning": oscar.captioning,
        "Oscar retrieval": oscar.retrieval,
    },
    "vqa": {"VQAv2": questions.vqav2, "GQA": questions.gqa, "ViLT arrow": vilt_arrow.tables, "Oscar": oscar.questions},
    "classification": {},
    "reasoning": {"NLVR2": questions.nlvr2, "ViLT arrow": vilt_arrow.tables, "Oscar": oscar.nlvr2},
    "detection": {
        "COCO or Objects365": coco.instances,
        "Open Images": open_images.boxes,
        "Visual Genome": visual_genome.objects,
        "VinVL TSV": detector_tsv.boxes,
    },
}


def public_splits(source: Source) -> Splits:
    """The splits of the first public format that the source holds, or none."""
    for name, layout in _PUBLIC[source.task].items():
        if splits := layout(source):
            source.position = (source.path, None)
            unused = TABLE_OPTIONS if layout is oscar.questions else (*TABLE_OPTIONS, "answers")
            source.options.refuse(unused, f"this is the {name} format")
            return splits
    source.position = (source.path, None)
    return {}


def no_data(source: Source) -> InputError:
    source.position = (source.path, None)
    if not source.is_file:
        source.files.require_whole()
    formats = ", ".join([*_PUBLIC[source.task], "WebDataset", "CSV, TSV, JSON, Parquet or .xlsx tables"])
    return InputError(f"no {source.task} data found. Check the task, or give one of: {formats}.")

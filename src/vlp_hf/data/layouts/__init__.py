"""The formats that can be read. Each is a function that gives the splits it finds in a source, or none."""

from collections.abc import Callable

from vlp_hf.data.layouts import captions, questions
from vlp_hf.data.schema import Splits
from vlp_hf.data.source import Source
from vlp_hf.errors import InputError

# Where a folder holds several, the first one wins.
_LAYOUTS: dict[str, dict[str, Callable[[Source], Splits]]] = {
    "captions": {"Karpathy": captions.karpathy},
    "vqa": {"VQAv2": questions.vqav2},
    "reasoning": {},
    "detection": {},
}


def find_splits(source: Source) -> Splits:
    layouts = _LAYOUTS[source.task]
    for layout in layouts.values():
        if splits := layout(source):
            return splits
    raise InputError(f"no {source.task} data found. Check the task, or give one of: {', '.join(layouts)}.")

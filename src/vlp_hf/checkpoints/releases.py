"""The released checkpoints that we read, and how to get each. docs/checkpoints.md shows `markdown_table()`."""

from typing import NamedTuple


class Release(NamedTuple):
    name: str  # a Hub id, or what the authors call the download
    model: str
    task: str
    how: str
    default_for: tuple[str, ...] = ()  # pipelines


_BY_ID = "Load by id"
_FROM_VILT = "Download it from the authors' repository, dandelin/ViLT, and load the file"
_FROM_OSCAR = "Download it from the model zoo of the authors' Oscar repository, and load the folder"
_BY_EMBEDDINGS = ("image-text-retrieval", "zero-shot-image-classification", "feature-extraction")
_REGIONS = ("region-features", "object-detection")

RELEASES = (
    Release("google/siglip-base-patch16-224", "SigLIP B/16", "retrieval", _BY_ID, _BY_EMBEDDINGS),
    Release("google/owlvit-base-patch32", "OWL-ViT B/32", "detection", _BY_ID, _REGIONS),
    Release("dandelin/vilt-b32-finetuned-vqa", "ViLT-B/32", "vqa", _BY_ID, ("visual-question-answering",)),
    Release("dandelin/vilt-b32-finetuned-nlvr2", "ViLT-B/32", "reasoning", _BY_ID, ("visual-reasoning",)),
    Release("dandelin/vilt-b32-finetuned-coco", "ViLT-B/32", "retrieval", _BY_ID, ("image-text-matching",)),
    Release("dandelin/vilt-b32-finetuned-flickr30k", "ViLT-B/32", "retrieval", _BY_ID),
    Release("dandelin/vilt-b32-mlm", "ViLT-B/32", "masked_lm", _BY_ID, ("visual-fill-mask",)),
    Release("dandelin/vilt-b32-mlm-itm", "ViLT-B/32", "pretraining", f"{_BY_ID}; which heads it holds is unconfirmed"),
    Release("vilt_200k_mlm_itm.ckpt", "ViLT-B/32", "pretraining", _FROM_VILT),
    Release(
        "vilt_vqa.ckpt", "ViLT-B/32", "vqa", f"{_FROM_VILT}. Convert with `--labels vqa_dict.json` for its answers"
    ),
    Release("vilt_nlvr2.ckpt", "ViLT-B/32", "reasoning", _FROM_VILT),
    Release("vilt_irtr_coco.ckpt", "ViLT-B/32", "retrieval", _FROM_VILT),
    Release("vilt_irtr_f30k.ckpt", "ViLT-B/32", "retrieval", _FROM_VILT),
    Release("OSCAR+ pretrained", "VinVL", "pretraining", _FROM_OSCAR),
    Release("OSCAR+ VQA, GQA", "VinVL", "vqa", f"{_FROM_OSCAR}. Convert with `--labels` for its answers"),
    Release("OSCAR+ NLVR2", "VinVL", "reasoning", _FROM_OSCAR),
    Release("OSCAR+ COCO retrieval", "VinVL", "retrieval", _FROM_OSCAR),
    Release("OSCAR+ COCO captioning", "VinVL", "captioning", _FROM_OSCAR),
    Release(
        "vinvl_vg_x152c4.pth",
        "VinVL detector",
        "detection",
        "Download it and its label map from the authors' scene_graph_benchmark repository. Convert with `--labels`",
    ),
)


def default_model(pipeline: str) -> str | None:
    return next((release.name for release in RELEASES if pipeline in release.default_for), None)


def download_advice(name: str) -> str | None:
    """What to do when the Hub does not deliver `name`, if that is a release."""
    if all(release.name != name or not release.how.startswith(_BY_ID) for release in RELEASES):
        return None
    return (
        f"Check the connection and HF_HUB_OFFLINE; or run `hf download {name} --local-dir model` where the Hub is "
        "reachable and name that folder; or run `vlp-hf demo`, which trains small models with no download."
    )


def markdown_table() -> str:
    rows = (
        f"| `{each.name}` | {each.model} | {each.task} | {each.how} | {', '.join(each.default_for)} |"
        for each in RELEASES
    )
    return "\n".join(["| Checkpoint | Model | Task | How to get it | Default of |", "|---|---|---|---|---|", *rows])

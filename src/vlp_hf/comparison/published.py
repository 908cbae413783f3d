"""Figures quoted from the papers. None of them was measured here."""

from typing import NamedTuple

_VILT, _VINVL = "Kim, Son and Kim, 2021 (ViLT)", "Zhang et al., 2021 (VinVL)"


class Quoted(NamedTuple):
    caption: str
    source: str
    rows: list[tuple[str, ...]]  # the header first


TABLES = {
    "approaches": Quoted(
        "The three approaches. Times are for one pair on the authors' GPU",
        _VILT,
        [
            ("Model", "ms", "VQAv2 test-dev", "NLVR2 test-P", "COCO 5K text to image, R@1", "R@10"),
            ("ViLT-B/32", "15", "71.26", "76.13", "42.7", "83.1"),
            ("Pixel-BERT R50", "60", "71.35", "72.40", "41.1", "80.5"),
            ("Pixel-BERT X152", "160", "74.45", "77.20", "50.1", "86.2"),
            ("VinVL base", "650", "75.95", "83.08", "58.1", "90.1"),
            ("CLIP, no fusion", "", "", "50.99 (dev)", "", ""),
        ],
    ),
    "vilt": Quoted(
        "ViLT's ablation",
        _VILT,
        [
            ("Pretraining", "VQAv2", "NLVR2 dev", "Flickr30k text to image, R@1"),
            ("25k steps", "68.96", "70.83", "52.52"),
            ("50k steps", "69.80", "71.93", "57.36"),
            ("100k steps", "70.16", "73.54", "60.50"),
            ("100k, whole words", "70.33", "74.41", "61.86"),
            ("100k, whole words, patch prediction", "70.21", "72.76", "58.76"),
            ("100k, whole words, RandAugment", "70.85", "74.91", "62.22"),
            ("200k, whole words, RandAugment", "71.26", "75.70", "64.36"),
        ],
    ),
    "pixel_bert": Quoted(
        "What each of Pixel-BERT's losses adds",
        "Huang et al., 2020 (Pixel-BERT)",
        [("Loss", "VQA points"), ("Masked words", "about 7.6"), ("Matching", "about 1.6")],
    ),
    "vinvl": Quoted(
        "VinVL's ablations",
        _VINVL,
        [
            ("Detector", "Its data (objects, attributes)", "Pretraining", "VQA"),
            ("R101-C4", "Visual Genome", "none", "68.52"),
            ("R101-C4", "Visual Genome", "OSCAR", "72.38"),
            ("R101-C4", "Visual Genome", "OSCAR+", "72.46"),
            ("R50-FPN", "Visual Genome", "none", "67.35"),
            ("R50-FPN", "four sets", "none", "68.3"),
            ("R50-C4", "four sets (1848, 524)", "none", "68.39"),
            ("R50-C4", "Visual Genome (1594, 524)", "none", "67.86"),
            ("R50-C4", "Visual Genome (1594, 0)", "none", "66.51"),
            ("R50-C4", "Visual Genome (317, 0)", "none", "64.25"),
            ("R50 grid", "ImageNet (1000, 0)", "none", "66.13"),
        ],
    ),
}

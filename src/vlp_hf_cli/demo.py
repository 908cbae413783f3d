"""Train and try small models of all three approaches on drawn scenes, offline."""

import argparse
import shlex
from typing import Any

_APPROACHES = ("vilt", "pixel_bert", "vinvl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", default="vlp-demo", help="the folder for the models (default: ./vlp-demo)")
    parser.add_argument("--approach", action="append", choices=_APPROACHES, help="only this one; may be repeated")
    parser.add_argument("--quick", action="store_true", help="a few steps of each stage, to check an installation")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.demo import run_demo

    return run_demo(args.output, args.approach or _APPROACHES, args.quick)


def show(demo: dict[str, Any]) -> str:
    models = demo["models"]

    def line(first: str, cells: list[str]) -> str:
        return f"{first:<44}" + "".join(f"{cell:>12}" for cell in cells)

    def percentages(score: str) -> list[str]:
        return [f"{model[score]:.1%}" for model in models.values()]

    answers = (
        line(row["question"], [*(model["answers"][place] for model in models.values()), row["answer"]])
        for place, row in enumerate(demo["questions"])
    )
    command = ["vlp-hf", "predict", next(iter(models.values()))["folder"], demo["image"], "-q"]
    return "\n".join(
        [
            line("VQA accuracy on unseen scenes", list(models)),
            line("  shown the right image", percentages("accuracy")),
            line("  shown a wrong image", percentages("accuracy_with_wrong_images")),
            "",
            line(demo["image"], [*models, "truth"]),
            *answers,
            "",
            "Ask your own: " + shlex.join([*command, demo["questions"][0]["question"]]),
        ]
    )

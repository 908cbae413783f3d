"""Train and compare small models of all three approaches on drawn scenes, offline."""

import argparse
import shlex
from typing import Any

_APPROACHES = ("vilt", "pixel_bert", "vinvl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", default="vlp-demo", help="the folder for the models (default: ./vlp-demo)")
    parser.add_argument("--approach", action="append", choices=_APPROACHES, help="only this one; may be repeated")
    parser.add_argument("--quick", action="store_true", help="a few steps of each stage, to check an installation")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import torch

    from vlp_hf.demo import run_demo

    jobs = 1 if args.quick else min(torch.get_num_threads(), 4)  # tiny models gain from processes, not from threads
    return run_demo(args.output, args.approach or _APPROACHES, args.quick, jobs)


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
    folders, question = [model["folder"] for model in models.values()], demo["questions"][0]["question"]
    commands = {
        "Ask your own question": ["vlp-hf", "predict", folders[0], demo["image"], "-q", question],
        "Ask in the browser": ["vlp-hf", "app", *folders],
        "Compare on every task, with three seeds": ["vlp-hf", "compare", "scenes/approaches", "--jobs", "2"],
    }
    return "\n".join(
        [
            line(demo["image"], [*models, "truth"]),
            *answers,
            line("Accuracy on unseen scenes", percentages("accuracy")),
            line("  when shown a wrong image", percentages("accuracy_with_wrong_images")),
            f"\n{demo['table']}\n\nReport: {demo['report']}\nPlot: {demo['plot']}\n\nTo try next",
            *(f"  {purpose}:\n    {shlex.join(command)}" for purpose, command in commands.items()),
            "  Train on your own table: see docs/tables.md",
        ]
    )

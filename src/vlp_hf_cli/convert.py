"""Save an original ViLT, Oscar or VinVL detector checkpoint as safetensors."""

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a ViLT .ckpt or repo, an Oscar folder, or a detector's .pth")
    parser.add_argument("output", help="a new folder")
    parser.add_argument("--config", help="a detector's yaml")
    parser.add_argument("--labels", help="a VQA model's answers (JSON list or map, or .pkl), or a detector's label map")
    parser.add_argument("--tokenizer", help="a Hub id, folder or vocab.txt, if the checkpoint has none")
    parser.add_argument("--region-source", help="a converted detector, saved with an Oscar model to read raw images")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.conversion import convert

    model = convert(args.source, args.output, args.config, args.labels, args.tokenizer, args.region_source)
    return {"output": args.output, "model": type(model).__name__, "parameters": model.num_parameters()}

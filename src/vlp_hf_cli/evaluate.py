"""Score a model on a data set."""

import argparse
from typing import Any

from vlp_hf_cli._arguments import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("data", help="a file, a folder as downloaded, or 'scenes'")
    parser.add_argument("--task", help="by default the model's own; 'retrieval' scores a pretrained model zero-shot")
    parser.add_argument("--split", help="by default validation")
    parser.add_argument("--images", help="the folder or archive of the images, if they lie elsewhere")
    parser.add_argument("--max-images", type=positive, help="score only the rows of the first so many images")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--dtype", choices=("auto", "float32", "bfloat16", "float16"), default="auto")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.training import evaluate

    options = {"images": args.images} if args.images else {}
    return evaluate(
        args.model, args.data, args.task, args.split, args.max_images, args.batch_size, args.dtype, **options
    )

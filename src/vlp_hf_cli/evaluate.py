"""Score a model on a data set."""

import argparse
from typing import Any

from vlp_hf_cli._arguments import add_optimize, positive
from vlp_hf_cli._data import add_data_options, data_options
from vlp_hf_cli._ranks import reported_once
from vlp_hf_cli._terminal import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("data", help="a file, a folder as downloaded, or 'scenes'")
    parser.add_argument("--task", help="by default the model's own; 'retrieval' scores a pretrained model zero-shot")
    parser.add_argument("--split", help="by default validation, or all rows of a table without splits")
    parser.add_argument("--max-images", type=positive, help="score only the rows of the first so many images")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--dtype", choices=("auto", "float32", "bfloat16", "float16"), default="auto")
    add_optimize(parser)
    parser.add_argument("--submission", metavar="FILE", help="write the predictions in the task's official format")
    parser.add_argument("--gqa", action="store_true", help="write GQA's submission format, not VQAv2's")
    parser.add_argument("--predictions", metavar="FILE", help="write each graded row to a .csv, .jsonl or .xlsx file")
    parser.add_argument("--report", metavar="FILE", help="write the confusions and worst mistakes to an .html file")
    parser.add_argument("--wrong-images", action="store_true", help="VQA: also score each question with another image")
    add_data_options(parser)
    retrieval = parser.add_argument_group("retrieval (by default every caption is scored against every image)")
    retrieval.add_argument("--shortlist", type=positive, help="re-rank only this many, chosen by embeddings")
    retrieval.add_argument("--retriever", help="a CLIP-like model that makes the shortlist")
    retrieval.add_argument("--rerank-weight", help="the fusion score's share, or 'tune' to find the best")
    retrieval.add_argument("--folds", type=positive, default=1, help="5 gives COCO's 1K protocol")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.training import evaluate

    names = (
        "max_images",
        "dtype",
        "optimize",
        "submission",
        "gqa",
        "predictions",
        "report",
        "wrong_images",
        "batch_size",
        "shortlist",
        "retriever",
        "rerank_weight",
        "folds",
    )
    options: dict[str, Any] = {name: getattr(args, name) for name in names}
    options["data_options"] = data_options(args)
    return reported_once(evaluate(args.model, args.data, args.task, args.split, **options))


def show(results: dict[str, Any]) -> str:
    def line(name: str, value: Any) -> str:
        interval = results.get(f"{name}_interval")
        spread = " (95%: {:.4f} to {:.4f})".format(*interval) if interval else ""
        return f"{name}: {value:.4f}{spread}" if isinstance(value, float) else f"{name}: {one_line(value)}"

    return "\n".join(line(name, value) for name, value in results.items() if not name.endswith("_interval"))

"""Run a model on images, or on every row of a table."""

import argparse
from pathlib import Path
from typing import Any

from vlp_hf_cli._arguments import add_optimize, positive

_ONE_ANSWER = ("visual-question-answering", "visual-reasoning", "visual-fill-mask")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("images", nargs="*", metavar="image", help="files, folders or URLs; in pairs for reasoning")
    parser.add_argument("-q", "--question", "--text", action="append", default=[], help="for every image; may repeat")
    parser.add_argument("--table", type=Path, help="a CSV, TSV, JSON Lines or Parquet file, in place of images")
    parser.add_argument("--output", type=Path, help="a new .csv or .jsonl file for the predictions")
    parser.add_argument("--task", help="a pipeline's name; by default that of the model's head")
    parser.add_argument("--top-k", type=positive, help="results for each input; by default 1 answer, or all objects")
    parser.add_argument("--threshold", type=float, help="the lowest score of a detected object")
    parser.add_argument("--batch-size", type=positive)
    parser.add_argument("--device", help="such as cpu or cuda:0; by default an accelerator, if there is one")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    add_optimize(parser)


def run(args: argparse.Namespace) -> Any:
    from vlp_hf import InputError, prediction
    from vlp_hf.pipelines import pipeline, resolve_task

    if bool(args.images) == bool(args.table) or (args.table and args.question):
        raise InputError("Name either images, with any --question, or a --table.")
    if args.table or args.output:
        from vlp_hf import prediction_tables
    if args.output:
        prediction_tables.require_new_table(args.output)
    given = {name: getattr(args, name) for name in ("top_k", "threshold", "batch_size", "device", "dtype", "optimize")}
    task = resolve_task(args.task, args.model)
    options = {"top_k": 1} if task in _ONE_ANSWER else {}
    pipe = pipeline(task, args.model, **options | {name: value for name, value in given.items() if value is not None})
    if args.table:
        rows = prediction_tables.predict_table(pipe, args.table)
    else:
        rows = prediction.predict_files(pipe, args.images, args.question)
    if args.output is None:
        return rows
    prediction_tables.write_table(rows, args.output)
    return {"output": str(args.output), "rows": len(rows)}


def show(result: Any) -> str:
    from vlp_hf.prediction import ranked

    def line(row: dict[str, Any]) -> str:
        said = ", ".join(f"{name} ({score:.2f})" for name, score in ranked(row["predictions"]))
        return "  ".join([*(str(value) for name, value in row.items() if name != "predictions"), said])

    return (
        "\n".join(map(line, result)) if isinstance(result, list) else "Wrote {rows} rows to {output}".format(**result)
    )

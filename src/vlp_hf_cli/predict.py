"""Run a model on images, or on every row of a table."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlp_hf_cli._arguments import add_optimize, positive
from vlp_hf_cli._data import add_table_options, data_options
from vlp_hf_cli._ranks import reported_once
from vlp_hf_cli._terminal import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("files", nargs="*", metavar="image", help="files, folders or URLs; in pairs for reasoning")
    parser.add_argument("-q", "--question", "--text", action="append", default=[], help="for every image; may repeat")
    parser.add_argument("--choice", action="append", help="a possible answer, or a zero-shot label; repeat it")
    parser.add_argument("--table", type=Path, help="a CSV, TSV, JSON, Parquet or .xlsx file, in place of images")
    parser.add_argument("--output", type=Path, help="a new .csv, .jsonl, .xlsx or .parquet file for the predictions")
    parser.add_argument("--task", help="a pipeline's name; by default that of the model's head")
    parser.add_argument("--top-k", type=positive, help="results for each input; by default 1 answer, or all objects")
    parser.add_argument("--threshold", type=float, help="the lowest score of a detected object, or of a label")
    parser.add_argument("--truncation", action="store_true", default=None, help="cut texts that the model cannot hold")
    parser.add_argument("--batch-size", type=positive)
    parser.add_argument("--device", help="such as cpu or cuda:0; by default an accelerator, if there is one")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    add_optimize(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> Any:
    from vlp_hf import InputError

    texts_alone = args.task == "feature-extraction" and args.question
    if bool(args.files or texts_alone) == bool(args.table) or (args.table and args.question):
        raise InputError("Name either images, with any --question, or a --table.")
    if args.task == "feature-extraction" and not (args.output or args.json):
        raise InputError("Embeddings go to a file. Add --output with a .parquet file, or --json.")
    if not args.table and data_options(args):
        raise InputError("--columns and --images are for a --table. Leave them out.")
    if args.output:
        from vlp_hf.data.spreadsheets import require_new_file

        require_new_file(args.output)
    return reported_once(_predict_table(args)) if args.table else _predict_files(args)


def _predict_files(args: argparse.Namespace) -> Any:
    from vlp_hf.commands.predict_files import predict_files

    pipe = _pipeline(args, args.device)
    if args.output:
        from vlp_hf.commands.predict_tables import PredictedTable, require_output

        require_output(pipe, args.output)
    rows = predict_files(pipe, args.files, args.question)
    if args.output:
        table = PredictedTable.from_rows(rows, pipe.gives_vectors)
        table.write(args.output)
        return {"output": str(args.output), "rows": len(rows), "errors": table.num_errors}
    inputs = ([value for name, value in row.items() if name not in ("predictions", "error")] for row in rows)
    return rows if args.json else list(map(_line, inputs, rows))


def _predict_table(args: argparse.Namespace) -> Any:
    from vlp_hf.commands.predict_tables import predict_table
    from vlp_hf.utils import ranks

    device = ranks.join()
    settings = {
        name: getattr(args, name) for name in ("top_k", "threshold", "truncation", "dtype", "optimize", "choice")
    }
    table = predict_table(_pipeline(args, args.device or device), args.table, args.output, data_options(args), settings)
    if args.output:
        return {"output": str(args.output), "rows": len(table.rows), "errors": table.num_errors}
    return table.records() if args.json else list(map(_line, table.rows, table.outcomes))


def _pipeline(args: argparse.Namespace, device: Any) -> Any:
    from vlp_hf.pipelines import pipeline

    given = {
        name: getattr(args, name) for name in ("top_k", "threshold", "truncation", "batch_size", "dtype", "optimize")
    }
    given["candidate_labels" if args.task == "zero-shot-image-classification" else "choices"] = args.choice
    options = {name: value for name, value in (given | {"device": device}).items() if value is not None}
    pipe = pipeline(args.task, args.model, **options)
    pipe.keep_answers_only()
    return pipe


def _line(cells: Sequence[Any], outcome: dict[str, Any]) -> str:
    from vlp_hf.commands.predict_files import ranked

    said = ", ".join(f"{name} ({score:.2f})" for name, score in ranked(outcome.get("predictions", [])))
    result = f"error: {outcome['error']}" if "error" in outcome else said
    return "  ".join(one_line(cell) for cell in [*cells, result] if cell is not None and cell == cell)


def show(result: Any) -> str:
    return "\n".join(result) if isinstance(result, list) else "Wrote {rows} rows to {output}".format(**result)

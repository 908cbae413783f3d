"""Compare approaches or settings on equal terms: run a study, or score saved models."""

import argparse
from typing import Any

from vlp_hf_cli._arguments import positive
from vlp_hf_cli._data import add_data_options, data_options
from vlp_hf_cli._ranks import reported_once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s STUDY [key=value ...] [options]\n       %(prog)s MODEL ... --data DATA [options]"
    parser.add_argument("names", nargs="+", metavar="STUDY", help="a YAML file, or a shipped one: scenes/approaches")
    parser.add_argument("--output", default="vlp-compare", help="for the runs and reports (default: ./vlp-compare)")
    parser.add_argument("--jobs", type=positive, default=1, help="train so many runs at once, sharing the cores")
    saved = parser.add_argument_group("saved models")
    saved.add_argument("--data", help="the data set to score them on")
    saved.add_argument("--split", help="by default validation, or all rows of a table without splits")
    saved.add_argument("--task", help="by default each model's own")
    saved.add_argument("--max-images", type=positive, help="score only the rows of the first so many images")
    saved.add_argument("--shortlist", type=positive, help="retrieval: re-rank only this many")
    add_data_options(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from pathlib import Path

    from vlp_hf import InputError, comparison

    scoring = {name: value for name in ("split", "task", "max_images", "shortlist") if (value := getattr(args, name))}
    if options := data_options(args):
        scoring["data_options"] = options
    if args.data and args.jobs > 1:
        raise InputError("--jobs is for a study's training. Saved models are scored one after another.")
    if args.data:
        return reported_once(comparison.compare_models(args.names, args.data, args.output, **scoring))
    if scoring or Path(args.names[0], "config.json").is_file():
        raise InputError("To compare saved models, add --data. A study sets its own data and scoring.")
    study = comparison.load_study(args.names[0], args.names[1:])
    return reported_once(comparison.run_study(study, args.output, args.jobs))


def show(results: dict[str, Any]) -> str:
    return "{table}\n\nReport: {report}\nFigures: {json}".format(**results)

"""Train a model from a YAML recipe."""

import argparse
from typing import Any

from vlp_hf_cli._ranks import reported_once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a YAML file, or a shipped recipe such as vilt/vqa")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as training.learning_rate=1e-4")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.training import load_recipe, train

    return reported_once(train(load_recipe(args.recipe, args.overrides)))

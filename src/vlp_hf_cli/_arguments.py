"""Argument types that several commands use."""

import argparse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(text)


def add_optimize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--optimize", metavar="NAMES", help="any of int8, merge and cuda-graphs, joined by commas")

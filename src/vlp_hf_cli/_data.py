"""The options with which every command reads data. They are those of `load_dataset`."""

import argparse
from typing import Any

_NAMES = ("images", "missing_images", "answer_separator", "exact_answers", "box_format", "config", "revision")


def add_table_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The options that a table needs even if it has no answers."""
    group = parser.add_argument_group("reading the data (a trained model remembers how)")
    group.add_argument("--images", help="the folder or archive of the images, if they lie elsewhere")
    group.add_argument(
        "--columns",
        metavar="FIELD=TITLE",
        type=_column,
        action="extend",
        nargs="+",
        help="such as question=text answers=label; images=a+b joins columns, and split=none names none",
    )
    return group


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = add_table_options(parser)
    group.add_argument("--missing-images", choices=("error", "skip"), help="skip leaves out rows with empty cells too")
    group.add_argument(
        "--answer-separator", metavar="TEXT", help="what stands between several answers or labels in a cell"
    )
    group.add_argument("--exact-answers", action=argparse.BooleanOptionalAction, help="keep Red and red apart")
    group.add_argument("--box-format", choices=("xywh", "xyxy"), help="how a table's boxes are written")
    group.add_argument("--config", help="the configuration of a Hub data set")
    group.add_argument("--revision", help="the branch or commit of a Hub data set")


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given."""
    options = {name: value for name in _NAMES if (value := getattr(args, name, None)) is not None}
    return options | ({"columns": dict(args.columns)} if args.columns else {})


def _column(text: str) -> tuple[str, str | list[str] | None]:
    field, _, title = text.partition("=")
    if not title:
        raise argparse.ArgumentTypeError(f"{text!r} is not FIELD=TITLE")
    if title == "none":
        return field, None
    return field, title.split("+") if "+" in title and field in (
        "image",
        "images",
        "answers",
        "caption",
        "label",
        "choices",
    ) else title

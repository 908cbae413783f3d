"""What a command prints beside its result: progress and warnings, on stderr."""

import argparse
import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import TextIO

from vlp_hf_cli._terminal import one_line

# How the library's messages advise an argument, and the flag that does the same.
_FLAGS = {
    "truncation=True": "--truncation",
    "set missing_images to 'skip'": "--missing-images skip",
    "`images`": "--images",
    "device='cpu'": "--device cpu",
    "device='cuda'": "--device cuda",
    "dtype='bfloat16'": "--dtype bfloat16",
    "answer_separator": "--answer-separator",
    "rerank_weight": "--rerank-weight",
    "candidate_labels": "--choice",
    "top_k": "--top-k",
}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--quiet", action="store_true", help="show no progress, only warnings and the result")
    amount.add_argument("--verbose", action="store_true", help="also show the messages of transformers")


def complain(message: object, parser: argparse.ArgumentParser, stream: TextIO) -> None:
    """Print one line, whose advice names this command's own flags."""
    text, usage = one_line(message), parser.format_help()
    for argument, flag in _FLAGS.items():
        if f"  {flag.split()[0]}" in usage:
            text = text.replace(argument, f"add {flag}" if argument.startswith("set ") else flag)
    print(f"vlp-hf: {text}", file=stream)


@contextlib.contextmanager
def chosen_output(args: argparse.Namespace) -> Iterator[None]:
    """Keep stdout for the result, and show as much on stderr as the flags ask for."""
    terminal = sys.stderr
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}", args.parser, terminal)
        handler = logging.StreamHandler(terminal)
        logging.getLogger("vlp_hf").addHandler(handler)
        stack.callback(logging.getLogger("vlp_hf").removeHandler, handler)
        if not args.verbose:
            stack.enter_context(_silent_transformers())
        if args.quiet:
            nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123
            stack.enter_context(contextlib.redirect_stderr(nowhere))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


@contextlib.contextmanager
def _silent_transformers() -> Iterator[None]:
    from huggingface_hub import utils as hub
    from transformers import logging as library

    level, had_bars = library.get_verbosity(), library.is_progress_bar_enabled()
    had_downloads = not hub.are_progress_bars_disabled()
    library.set_verbosity_error()
    library.disable_progress_bar()
    if had_downloads:  # which transformers switches off along with its own
        hub.enable_progress_bars()
    try:
        yield
    finally:
        library.set_verbosity(level)
        if had_bars:
            library.enable_progress_bar()

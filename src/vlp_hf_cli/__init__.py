"""The `vlp-hf` command: parses, calls the library, prints.

Each module here is one command, with `add_arguments(parser)` and `run(args)`. It imports `vlp_hf` inside `run`, so
that `--help` does not wait for torch.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import importlib.metadata
import io
import json
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from vlp_hf_cli._output import add_output_options, chosen_output, complain
from vlp_hf_cli._terminal import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Its result goes to stdout and all else to stderr."""
    words = sys.argv[1:] if argv is None else argv
    # Twice, as only a command's own parser can take its options and other arguments in any order.
    args = _parser().parse_known_args(words)[0].parser.parse_intermixed_args(words[1:])
    with _without_collection():
        from huggingface_hub.errors import HTTPError

        from vlp_hf.errors import InputError

    try:
        with chosen_output(args):
            result = args.command.run(args)
    except (InputError, OSError) as error:
        complain(error, args.parser, sys.stderr)
        return 1
    except HTTPError as error:
        message = f"The connection to the Hub failed: {error}. Check the network, and run the command again."
        complain(message, args.parser, sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    text = json.dumps(result, ensure_ascii=False) if args.json else getattr(args.command, "show", _show)(result)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, which may lack the user's letters
    print(printable(text))
    return 0


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Imports make objects that live to the end. The collector would walk them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaks


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"vlp-hf {importlib.metadata.version('vlp_hf')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vlp-hf", description="Train and run Pixel-BERT, VinVL and ViLT.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            command = importlib.import_module(f"{__name__}.{module.name}")
            subparser = commands.add_parser(module.name, help=command.__doc__, description=command.__doc__)
            command.add_arguments(subparser)
            add_output_options(subparser)
            subparser.set_defaults(command=command, parser=subparser)
    return parser


def _show(result: dict[str, Any]) -> str:
    return "\n".join(
        f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}" for name, value in result.items()
    )

"""Save a model or detector as ONNX, checked against PyTorch."""

import argparse
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("output", help="a new folder")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.export import export

    return {"output": args.output, "relative_errors": export(args.model, args.output)}


def show(result: dict[str, Any]) -> str:
    errors = result["relative_errors"].items()
    return "\n".join(f"{Path(result['output'], name)}: within {error:.0e} of PyTorch" for name, error in errors)

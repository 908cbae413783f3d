"""Ask several models about a photo, and search a folder, in the browser."""

import argparse
from typing import Any

from vlp_hf_cli._arguments import add_optimize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="model", help="folders or Hub ids; by default SigLIP and OWL-ViT")
    parser.add_argument("--photos", metavar="FOLDER", help="photos to search, and to offer as examples")
    parser.add_argument("--host", default="127.0.0.1", help="any other address opens the page, which has no login")
    parser.add_argument("--port", type=int, help="by default the first free one from 7860")
    parser.add_argument("--device", help="such as cpu or cuda:0")
    add_optimize(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from vlp_hf.commands.app import build_app, launch

    app = build_app(args.models, args.photos, device=args.device, optimize=args.optimize)
    launch(app, server_name=args.host, server_port=args.port)
    return {"app": "stopped"}

"""Extract the regions of images into a store, or move a store to or from the original TSV files."""

import argparse
import os
from typing import Any

from vlp_hf_cli._data import add_data_options, data_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", help="a folder of images, a data set, a TSV file to import or a store to export")
    parser.add_argument("output", help="the store to create or continue, or the folder to export to")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--source", metavar="NAME", help="a detector (default: OWL-ViT), or a timm ResNet for its grid")
    action.add_argument("--from-tsv", action="store_true", help="import a TSV file of features or predictions")
    action.add_argument("--to-tsv", choices=["features", "predictions", "captioning"], help="export in this layout")
    pairs: dict[str, Any] = {"metavar": "KEY=VALUE", "type": _setting, "action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--set", **pairs, help="settings of the source, or labels, sizes or fingerprint of an import")
    parser.add_argument("--task", help="read the input as a data set of captions, vqa, reasoning or detection")
    parser.add_argument("--split", help="only this split of the data set")
    parser.add_argument("--data", **pairs, help="options of the data set, such as size=100 for scenes")
    add_data_options(parser)
    parser.add_argument("--shard", type=int, default=os.getenv("RANK", "0"), help="this process's share, from 0")
    parser.add_argument("--num-shards", type=int, default=os.getenv("WORLD_SIZE", "1"), help="of how many processes")
    parser.add_argument("--device", help="where the source runs (default: the accelerator, if there is one)")


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value


def run(args: argparse.Namespace) -> dict[str, Any]:
    import torch

    from vlp_hf.data import load_dataset
    from vlp_hf.data.regions.store import RegionStore, extract_regions
    from vlp_hf.data.regions.tsv_exchange import export_tsv, import_tsv
    from vlp_hf.errors import InputError, require_settings
    from vlp_hf.processing.regions import DEFAULT_SOURCE, RegionSource

    settings, options = dict(args.set), dict(args.data) | data_options(args)
    if (args.to_tsv or args.from_tsv) and (args.task or args.split or options or args.device):
        raise InputError("--task, --split, --device and data options have no effect on TSV files.")
    if args.to_tsv:
        if settings:
            raise InputError(f"An export has no setting {min(settings)!r}.")
        store = RegionStore(args.input)
        return {"images": len(store), "files": [str(path) for path in export_tsv(store, args.output, args.to_tsv)]}
    if args.from_tsv:
        require_settings("An import", settings, ("labels", "sizes", "fingerprint"))
        store = import_tsv(args.input, args.output, **settings)
    else:
        if not args.task and (args.split or options):
            raise InputError("--split and data options are for a data set. Name its --task too.")
        images = load_dataset(args.input, args.task, args.split, **options) if args.task else args.input
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device = args.device or (accelerator and torch.device(accelerator.type, int(os.getenv("LOCAL_RANK", "0"))))
        bit_depth = settings.pop("bit_depth", None)
        source = RegionSource.from_pretrained(args.source or DEFAULT_SOURCE, **{"device": device, **settings})
        store = extract_regions(
            source, images, args.output, shard=args.shard, num_shards=args.num_shards, bit_depth=bit_depth
        )
    return {"store": args.output, "images": len(store), "source": store.fingerprint, "unreadable": store.unreadable}


def show(result: dict[str, Any]) -> str:
    lines = [f"{name}: {result[name]}" for name in ("store", "images", "source") if result.get(name, "") != ""]
    lines += [f"wrote {path}" for path in result.get("files", [])]
    return "\n".join([*lines, *(f"unreadable: {why}" for why in result.get("unreadable", {}).values())])

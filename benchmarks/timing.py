"""Timing contenders in turns, so that a change in the machine's speed touches all alike."""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

from vlp_hf.modeling.linear import Linear
from vlp_hf.processing.images import image_files


def compare(contenders: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each contender's median seconds over `rounds`, after one call to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def report(work: str, peer: Callable[[], object], ours: Callable[[], object], rounds: int = 5) -> None:
    """Print both times and their ratio, and the ratio without our choice of CPU matrix library."""

    def on_default_library() -> None:
        with mock.patch.object(Linear, "forward", torch.nn.Linear.forward):
            ours()

    peer_time, our_time, plain = compare({"peer": peer, "ours": ours, "plain": on_default_library}, rounds).values()
    print(
        f"{work:<44} peer {peer_time * 1000:7.0f} ms   ours {our_time * 1000:6.0f} ms   {peer_time / our_time:5.2f}x"
        f"   ({peer_time / plain:.2f}x on the peer's matrix library)",
        flush=True,
    )


def photos(description: str | None) -> list[Path]:
    """The photos in the folder that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=Path, help="a folder of at least 16 photos of mixed shapes")
    files = image_files(parser.parse_args().photos)
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    return files

"""Timing contenders in turns, so that a change in the machine's speed touches all alike."""

import argparse
import multiprocessing
import re
import statistics
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch

from vlp_hf.modeling.operations import count_operations, seconds_of
from vlp_hf.modeling.speedups.linear import Linear
from vlp_hf.processing.images import image_files

Work = Callable[[], object]


def compare(contenders: dict[str, Work], rounds: int = 5, warm_ups: int = 1) -> dict[str, float]:
    """Each contender's median seconds over `rounds`."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_ups + rounds):
        for name, run in contenders.items():
            times[name].append(seconds_of(run))
    return {name: statistics.median(seconds[warm_ups:]) for name, seconds in times.items()}


def report(work: str, peer: Work, ours: dict[str, Work], rounds: int = 5, warm_ups: int = 1) -> dict[str, float]:
    """Print each contender's time, and the peer's time over it."""
    seconds = compare({"peer": peer} | ours, rounds, warm_ups)
    print(work)
    for name, own in seconds.items():
        print(f"  {name:<36} {own * 1000:8.1f} ms  {seconds['peer'] / own:5.2f}x", flush=True)
    return seconds


def report_model(work: str, peer: Work, ours: Work, rounds: int = 5) -> None:
    """As `report`, with what our choice of CPU matrix library adds, and how near we come to the machine's limit."""

    def on_default_library() -> None:
        with mock.patch.object(Linear, "forward", torch.nn.Linear.forward):
            ours()

    seconds = report(work, peer, {"ours": ours, "ours, on the peer's matrix library": on_default_library}, rounds)
    rate = count_operations(ours) / seconds["ours"]
    print(f"  {rate / 1e9:.0f} GFLOP/s, {rate / matrix_rate():.0%} of the machine's {matrix_rate() / 1e9:.0f}")


@cache
@torch.no_grad()
def matrix_rate() -> float:
    """Operations a second in a large float32 product, on the faster of PyTorch's two CPU libraries."""
    tokens = torch.randn(1024, 768)
    layers = {kind.__module__: partial(kind(768, 3072), tokens) for kind in (Linear, torch.nn.Linear)}
    return 2 * 1024 * 768 * 3072 / min(compare(layers, 15).values())


def report_memory(prepare_peer: Callable[[], Work], prepare_ours: Callable[[], Work]) -> None:
    """Prepare and run each contender in a process of its own, and print Linux's count of its peak."""
    if Path("/proc/self/status").exists():
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            (peer_idle, peer), (idle, ours) = (pool.apply(_peaks, [each]) for each in (prepare_peer, prepare_ours))
        print(f"  peak memory: peer {peer:.0f} MB, ours {ours:.0f} MB, {ours / peer:.2f} of it", end="; ")
        print(f"above the loaded model: peer {peer - peer_idle:.0f} MB, ours {ours - idle:.0f} MB", flush=True)


def _peaks(prepare: Callable[[], Work]) -> tuple[float, float]:
    def megabytes(name: str) -> float:
        return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    work = prepare()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle = megabytes("VmRSS")
    work()
    return idle, megabytes("VmHWM")


def photos(description: str | None) -> list[Path]:
    """The photos in the folder that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=Path, help="a folder of at least 16 photos of mixed shapes")
    files = image_files(parser.parse_args().photos)
    print(f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    return files

"""Which checkpoints are whole. A seal lists the files that a run wrote, and only those are ever deleted."""

import json
from contextlib import suppress
from pathlib import Path

from vlp_hf.errors import InputError
from vlp_hf.writing import flush, write_whole

SEAL_FILE = "whole.json"


def modification_times(checkpoint: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in sorted(checkpoint.rglob("*")) if path.is_file()}


def seal(checkpoint: Path, files: list[Path]) -> None:
    """Record that a checkpoint is whole, once its `files` are on the disk."""
    for path in files:
        flush(path)
    sizes = {path.relative_to(checkpoint).as_posix(): path.stat().st_size for path in files}
    write_whole(checkpoint / SEAL_FILE, json.dumps(sizes, indent=2))


def check_seal(checkpoint: Path) -> None:
    """Refuse a checkpoint whose files have changed size since it was sealed."""
    advice = f"Restore it, or delete {checkpoint} to resume from the checkpoint before it."
    try:
        sizes = json.loads((checkpoint / SEAL_FILE).read_bytes())
    except FileNotFoundError:  # another Trainer saved it
        return
    except ValueError as error:
        raise InputError(f"{checkpoint / SEAL_FILE} is damaged. {advice}") from error
    for name, size in sizes.items():
        path = checkpoint / name
        if (found := path.stat().st_size if path.is_file() else 0) != size:
            raise InputError(f"{path} has {found:,} bytes, but was saved with {size:,}. {advice}")


def whole_checkpoints(folder: Path) -> list[Path]:
    """The sealed checkpoints in a run's folder, oldest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*/")}
    sealed = [path for path, step in steps.items() if step.isdecimal() and (path / SEAL_FILE).is_file()]
    return sorted(sealed, key=lambda path: int(steps[path]))


def rotate(folder: Path, limit: int | None, best: str | None) -> None:
    """Discard the oldest checkpoints beyond `limit`, but never the newest or the `best`."""
    checkpoints = whole_checkpoints(folder)
    if limit is None or not 0 < limit < len(checkpoints):
        return
    spare = [path for path in checkpoints[:-1] if best is None or path.name != Path(best).name]
    for checkpoint in spare[: len(checkpoints) - limit]:
        discard(checkpoint)


def discard(checkpoint: Path) -> None:
    """Delete a sealed checkpoint. Its seal goes last, so that the next try can finish an interrupted one."""
    try:
        names = json.loads((checkpoint / SEAL_FILE).read_bytes())
    except ValueError:  # nothing tells which files are ours
        names = {}
    sealed = [path for path in modification_times(checkpoint) if path.relative_to(checkpoint).as_posix() in names]
    remove(checkpoint, [*sealed, checkpoint / SEAL_FILE])


def remove(checkpoint: Path, files: list[Path]) -> None:
    """Delete `files`, and the folders of the checkpoint that this leaves empty."""
    for path in files:
        path.unlink()
    for folder in sorted(checkpoint.glob("**/"), reverse=True):
        with suppress(OSError):  # it holds the user's files
            folder.rmdir()

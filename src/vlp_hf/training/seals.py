"""Which checkpoints are whole. A seal lists the files that a run wrote, and only those are ever deleted."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from transformers import TrainerCallback, TrainerState, TrainingArguments

from vlp_hf.errors import InputError
from vlp_hf.utils import ranks
from vlp_hf.utils.writing import flush, remove_drafts, saving, write_whole

SEAL_FILE = "whole.json"


class SealCheckpoints(TrainerCallback):
    """Seals a checkpoint when every process has written its part, and deletes older ones only then."""

    def __init__(self) -> None:
        self._checkpoint = Path()
        self._times_before: dict[Path, int] = {}
        self._limit: int | None = None

    @contextmanager
    def in_charge_of_deleting(self, args: TrainingArguments) -> Iterator[None]:
        """`Trainer` would delete whole folders, whoever wrote their files."""
        self._limit, args.save_total_limit = args.save_total_limit, None
        try:
            yield
        finally:
            args.save_total_limit = self._limit

    def write(self, args: TrainingArguments, checkpoint: Path, save: Callable[[], None]) -> None:
        """Have every process `save` its part. If one fails, all stop, and what they wrote is removed."""
        self._checkpoint = checkpoint
        if args.should_save:  # of what an earlier or killed run left here
            (checkpoint / SEAL_FILE).unlink(missing_ok=True)
            remove_drafts(checkpoint)
            self._times_before = modification_times(checkpoint)
        ranks.wait()
        self._together(args, save)

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self._together(args, lambda: seal(self._checkpoint, self._written()) if args.should_save else None)
        if args.should_save:
            rotate(self._checkpoint.parent, self._limit, state.best_model_checkpoint)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        if args.should_save and self._limit == 1 and state.best_model_checkpoint is not None:
            best = Path(state.best_model_checkpoint)
            for checkpoint in whole_checkpoints(best.parent):
                if checkpoint.name != best.name:
                    discard(checkpoint)

    def _together(self, args: TrainingArguments, work: Callable[[], None]) -> None:
        try:
            ranks.gather(saving(self._checkpoint)(work))
        except InputError:
            if args.should_save:
                remove(self._checkpoint, self._written())
            raise

    def _written(self) -> list[Path]:
        times = modification_times(self._checkpoint)
        return [path for path, time in times.items() if self._times_before.get(path) != time]


def checkpoint_to_resume(args: TrainingArguments, wanted: str | Path | bool | None) -> str | None:
    """`wanted` or, for True, the run's last whole checkpoint."""
    if wanted is True:
        checkpoints = whole_checkpoints(Path(args.output_dir))
        if not checkpoints:
            raise InputError(f"{args.output_dir} holds no whole checkpoint. Name one, or start afresh.")
        wanted = checkpoints[-1]
    if not wanted:
        return None
    check_seal(Path(wanted))
    return str(wanted)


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

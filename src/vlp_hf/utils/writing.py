"""Writing files whole or not at all."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from vlp_hf.errors import InputError

_DRAFT = ".vlp-draft"
_DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")


@contextmanager
def draft_file(path: Path) -> Iterator[Path]:
    """A hidden file to write, which then replaces `path`. Each writer has its own."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_DRAFT}")
    try:
        with _naming_disk_failures(path):
            yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose files then move into `folder`. A failure leaves nothing in another try's way."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(_DRAFT, ".", folder) as draft:
        with _naming_disk_failures(folder):
            yield Path(draft)
        for file in [path for path in Path(draft).rglob("*") if path.is_file()]:
            target = folder / file.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def remove_drafts(folder: Path) -> None:
    """Clear what killed writers left in a folder in which nobody writes now."""
    for draft in folder.glob(f".*{_DRAFT}"):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def write_whole(path: Path, text: str) -> None:
    """Write a file whole or not at all, even if the power fails."""
    with draft_file(path) as draft:
        draft.write_text(text, "utf-8")
        flush(draft)


def flush(path: Path) -> None:
    """Force a file to the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def saving(path: Path) -> Iterator[None]:
    """For work that does nothing but write to `path`. Each library has an error of its own for a full disk."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        raise _cannot_write(path, error) from error


@contextmanager
def _naming_disk_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise _cannot_write(path, error) from error
    except OSError as error:
        if error.errno not in _DISK_FAILURES:
            raise
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: Exception) -> InputError:
    cause = " ".join(str(error).split())
    return InputError(f"Cannot write {path}: {cause}. If the disk is full, free space and run again.")

"""Writing files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlp_hf.errors import InputError


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")


@contextmanager
def draft_file(path: Path) -> Iterator[Path]:
    """A hidden file to write, which then replaces `path`. Each process has its own."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose files then move into `folder`. A failure leaves nothing in another try's way."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as draft:
        yield Path(draft)
        for file in Path(draft).iterdir():
            file.replace(folder / file.name)

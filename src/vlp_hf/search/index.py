"""A folder's photos as vectors, saved and kept up to date."""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
import xxhash
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vlp_hf.errors import InputError, require_format
from vlp_hf.processing.images import UnreadableImage, image_files
from vlp_hf.search.embedders import Embedder
from vlp_hf.utils import ranks
from vlp_hf.utils.progress import progress
from vlp_hf.utils.writing import draft_file

FORMAT_VERSION = 1
_FORMAT = "vlp_hf.image_index"
_BATCH_SIZE = 16
_MIN_UNSAVED = 512  # an interrupted first pass loses at most this many images, or a tenth of those done

Entry = tuple[str, tuple[int, ...]]  # a file's path within the folder, and what tells that it has changed


@dataclass
class ImageIndex:
    """One unit vector for each readable photo in and below `folder`."""

    folder: Path
    names: list[str]
    vectors: Tensor  # (photos, embedding)
    embedder: Embedder  # which made them

    @classmethod
    def of_folder(
        cls,
        folder: str | PathLike[str],
        embedder: Embedder,
        file: str | PathLike[str] | None = None,
        shared: bool = False,
    ) -> Self:
        """Open the index saved in `file`, by default in the cache, and embed only new and changed photos.

        If the work is `shared`, every process of torchrun must make this call, and each embeds a part.
        """
        folder, fingerprint = Path(folder), embedder.fingerprint()
        if shared:
            ranks.join()
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
        default_name = xxhash.xxh3_128_hexdigest(os.fsencode(folder.resolve()) + fingerprint.encode())
        file = Path(file or cached_assets_path("vlp_hf", "indexes") / f"{default_name}.safetensors")
        entries = [_entry(path, folder) for path in image_files(folder)]
        saved = _read(file, fingerprint)
        vectors = {entry: saved[entry] for entry in entries if entry in saved}
        missing = [entry for entry in entries if entry not in saved]
        num_saved, changed = len(vectors), len(vectors) < len(saved)
        is_writer = not shared or ranks.rank() == 0
        size = _BATCH_SIZE * (ranks.count() if shared else 1)

        def embed(some: Iterable[Entry]) -> Iterable[tuple[Entry, Tensor]]:
            return _embed(list(some), folder, embedder).items()

        if shared:
            ranks.wait()  # until all have read the file that one is about to replace
        for start in progress(range(0, len(missing), size), "Indexing"):
            batch = missing[start : start + size]
            vectors.update(ranks.map_shares(embed, batch) if shared else embed(batch))
            if is_writer and len(vectors) - num_saved >= max(_MIN_UNSAVED, num_saved // 10):
                _write(file, fingerprint, vectors)
                num_saved = len(vectors)
        if not vectors:
            raise InputError(f"{folder} holds no image that can be read.")
        if is_writer and (changed or len(vectors) > num_saved):
            _write(file, fingerprint, vectors)
        return cls(folder, [name for name, _ in vectors], torch.stack(list(vectors.values())), embedder)


def readable(path: str | Path, read: Callable[[list[Any]], list[Any]]) -> Any:
    """The picture in a file, or None, with a warning, if it cannot be read."""
    try:
        return read([path])[0]
    except UnreadableImage as error:
        warnings.warn(f"{error} It is left out of the search.", stacklevel=1)
        return None


def _entry(path: Path, folder: Path) -> Entry:
    status = path.stat() if path.exists() else path.lstat()  # a broken link is reported when it is read
    return path.relative_to(folder).as_posix(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _embed(entries: list[Entry], folder: Path, embedder: Embedder) -> dict[Entry, Tensor]:
    read = {entry: readable(folder / entry[0], embedder.read) for entry in entries}
    pictures = {entry: picture for entry, picture in read.items() if picture is not None}
    return dict(zip(pictures, embedder.embed_images(list(pictures.values())), strict=True)) if pictures else {}


def _read(file: Path, fingerprint: str) -> dict[Entry, Tensor]:
    """The saved vectors, or none if another model made them."""
    if not file.exists():
        return {}
    try:
        with safe_open(file, "pt", backend="pread") as saved:  # Windows cannot replace a file that is mapped
            about = saved.metadata() or {}
            if about.get("format") != _FORMAT:
                raise SafetensorError("it is another kind of safetensors file")
            require_format(file, int(about["format_version"]), FORMAT_VERSION)
            if about["fingerprint"] != fingerprint:
                return {}
            names = json.loads(saved.get_tensor("names").numpy().tobytes())
            entries = zip(names, map(tuple, saved.get_tensor("stamps").tolist()), strict=True)
            return dict(zip(entries, saved.get_tensor("vectors"), strict=True))
    except SafetensorError as error:
        raise InputError(f"{file} is not an image index ({error}). Delete it, or name another file.") from error


def _write(file: Path, fingerprint: str, vectors: dict[Entry, Tensor]) -> None:
    names, stamps = zip(*vectors, strict=True)
    tensors = {
        "vectors": torch.stack(list(vectors.values())),
        "stamps": torch.tensor(stamps),
        "names": torch.frombuffer(bytearray(json.dumps(names).encode()), dtype=torch.uint8),
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"format": _FORMAT, "format_version": str(FORMAT_VERSION), "fingerprint": fingerprint}
    with draft_file(file) as draft:
        save_file(tensors, draft, metadata)

"""Files kept in the `datasets` cache. Each is named after its content or its source's state, so none goes stale."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import datasets
import pyarrow as pa
import xxhash
from filelock import FileLock

from vlp_hf.data.schema import Row
from vlp_hf.errors import InputError
from vlp_hf.utils.writing import draft_file

_ROWS_PER_BATCH = 500  # more rows would outlive the collector's young generations, and set off full collections
_BATCHES_PER_WRITE = 40  # opening a table touches a part of each chunk, so they are few
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class CacheError(InputError):
    """The cache cannot be written, which is no fault of the data."""


def stamp(*paths: str | Path) -> str:
    """A digest that differs between files, and changes whenever one of these does."""
    digest = xxhash.xxh64()
    for path in paths:
        status = os.stat(path)  # noqa: PTH116  (called for every image, where a Path costs more than the call)
        digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"))
    return digest.hexdigest()


def unpacked(source: Path, unpack: Callable[[Path], object], variant: str = "") -> Path:
    """The folder that `unpack` filled from the file `source`. It runs once for each state and `variant` of the file."""
    folder = _folder("unpacked") / (stamp(source.resolve()) + variant)
    with _writing(), FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with _draft() as draft:
                draft.mkdir()
                unpack(draft)
                draft.rename(folder)
    return folder


def saved_file(content: bytes) -> Path:
    """A file that holds `content`, and whose name is its digest."""
    digest = xxhash.xxh128_hexdigest(content)
    path = _folder(f"files/{digest[:2]}") / digest
    if not path.exists():
        with _writing(), draft_file(path) as draft:
            draft.write_bytes(content)
    return path


def saved_table(rows: Iterable[Row], features: datasets.Features) -> datasets.Dataset:
    """The rows as a memory-mapped table. Equal rows give the same file and fingerprint."""
    rows, schema = iter(rows), features.arrow_schema
    lists = iter(lambda: list(islice(rows, _ROWS_PER_BATCH)), [])
    batches = (pa.RecordBatch.from_pylist(each, schema) for each in lists)
    with _draft() as draft:
        with pa.ipc.new_stream(str(draft), schema) as writer:
            while chunk := list(islice(batches, _BATCHES_PER_WRITE)):
                writer.write_batch(pa.concat_batches(chunk))
        with draft.open("rb") as file:
            path = _folder("tables") / f"{hashlib.file_digest(file, 'sha1').hexdigest()}.arrow"
        if not path.exists():
            draft.replace(path)
    return datasets.Dataset.from_file(str(path))


def _folder(name: str) -> Path:
    folder = Path(datasets.config.HF_DATASETS_CACHE, "vlp_hf", name).absolute()
    with _writing():
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _draft() -> Iterator[Path]:
    """A path to fill and then rename, so that an interrupted write is never taken for a finished one."""
    with _writing(), tempfile.TemporaryDirectory(dir=_folder("drafts")) as folder:
        yield Path(folder, "draft")


@contextmanager
def _writing() -> Iterator[None]:
    """Name the cache for a full disk or a file of its own. The user's files are read meanwhile, and may fail too."""
    cache = str(Path(datasets.config.HF_DATASETS_CACHE).absolute())
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM and not str(error.filename).startswith(cache):
            raise
        cause = os.strerror(error.errno or 0)
        raise CacheError(f"Cannot write the cache {cache}: {cause}. Free it, or set HF_DATASETS_CACHE.") from error

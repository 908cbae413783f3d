"""Captioned images read from shards as they are needed, with no index and no copy on the disk."""

import glob
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import IterableDataset
from PIL import Image

from vlp_hf.data.readers.options import Options
from vlp_hf.data.readers.source import Source
from vlp_hf.data.readers.tables.headers import match_columns
from vlp_hf.data.schema import Row
from vlp_hf.errors import InputError

Sample = tuple[str, Any, Any]  # a name for messages, the image, and its caption or captions


def stream_captions(patterns: Sequence[str], columns: Mapping[str, Any] | None = None) -> IterableDataset:
    """Rows of `image` (undecoded) and `caption` from WebDataset tar files, parquet files or ViLT's arrow files.

    Args:
        patterns: local files, folders of them, or patterns such as "cc3m/*.tar".
        columns: our name to the tables', as for `load_dataset`.

    A sample without its image is kept, for training to count and skip.
    """
    shards = [shard for pattern in patterns for shard in _find(pattern)]
    return IterableDataset.from_generator(_rows, gen_kwargs={"shards": shards, "columns": columns})


def _find(pattern: str) -> list[str]:
    within = f"{glob.escape(pattern)}/*" if Path(pattern).is_dir() else pattern
    if shards := sorted(path for path in glob.glob(within) if Path(path).suffix in (".tar", ".parquet", ".arrow")):  # noqa: PTH207
        return shards
    raise InputError(f"{pattern} matches no local .tar, .parquet or .arrow file. Check the path; URLs are not fetched.")


def _rows(shards: list[str], columns: Mapping[str, Any] | None) -> Iterator[Row]:
    for shard in map(Path, shards):
        try:
            for name, image, captions in _archived(shard) if shard.suffix == ".tar" else _tabled(shard, columns):
                for caption in captions if isinstance(captions, list) else [captions]:
                    if not isinstance(caption, str):
                        raise InputError(f"{name} has no caption. Add one, or remove it.")
                    yield {"image": _reference(image, shard, name), "caption": caption.strip()}
        except (InputError, OSError, UnicodeError, tarfile.TarError, pa.ArrowException) as error:
            raise InputError(f"Cannot read the shard {shard}: {' '.join(str(error).split())}") from error


def _reference(image: Any, shard: Path, name: str) -> dict[str, Any]:
    if isinstance(image, Mapping):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str):
        return {"bytes": None, "path": str(shard.parent / image)}
    return {"bytes": image, "path": f"{shard}#{name}"}


def _archived(shard: Path) -> Iterator[Sample]:
    """The files of a sample follow one another, and share their name up to its first dot."""
    image_suffixes = Image.registered_extensions()
    with tarfile.open(shard, "r:") as archive:
        files = (
            member for member in archive if member.isfile() and not PurePosixPath(member.name).name.startswith(".")
        )
        for name, members in groupby(files, _sample_name):
            parts = {PurePosixPath(each.name).suffix.lower(): archive.extractfile(each).read() for each in members}  # type: ignore[union-attr]
            image = next((content for suffix, content in parts.items() if suffix in image_suffixes), None)
            yield name, image, parts[".txt"].decode() if ".txt" in parts else None
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise InputError("it is cut short or damaged. Fetch it again.")  # tarfile takes a bad header for the end


def _sample_name(member: tarfile.TarInfo) -> str:
    path = PurePosixPath(member.name)
    return str(path.with_name(path.name.partition(".")[0]))


def _tabled(shard: Path, columns: Mapping[str, Any] | None) -> Iterator[Sample]:
    with pa.OSFile(str(shard)) as file:
        if shard.suffix == ".parquet":
            table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            header, batches = table.schema_arrow.names, table.iter_batches(64, use_threads=False)
        else:
            table = pa.ipc.open_file(pa.memory_map(str(shard)))
            header, batches = table.schema.names, map(table.get_batch, range(table.num_record_batches))
        found = match_columns(Source(shard, "captions", Options.parse({"columns": columns})), header)
        if not {"image", "caption"} <= found.keys():
            raise InputError(f"it needs an image and a caption among {header}. Name them in `columns`.")
        cells = (
            pair for batch in batches for pair in zip(batch[found["image"][0]], batch[found["caption"][0]], strict=True)
        )
        for number, (image, caption) in enumerate(cells, 1):
            yield f"row {number}", image.as_py(), caption.as_py()

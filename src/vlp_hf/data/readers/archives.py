"""Zip and tar archives, which are listed without being unpacked."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from bs4.dammit import UnicodeDammit

from vlp_hf.data.cache import unpacked
from vlp_hf.errors import InputError

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_UTF8_FLAG = 0x800


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def members(archive: Path) -> list[str]:
    """The paths of an archive's files, without hidden ones such as the `._x.jpg` that macOS adds."""
    with _reading(archive):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zip_file:
                names = [name for name in map(_zip_name, zip_file.infolist()) if not name.endswith("/")]
        else:
            with tarfile.open(archive) as tar_file:
                names = [member.name for member in tar_file if not member.isdir()]
    paths = (PurePosixPath(name.lstrip("/")) for name in names)
    return sorted(str(path) for path in paths if not any(part.startswith(".") for part in path.parts))


def unpack(archive: Path) -> Path:
    """The folder in the cache that holds an archive's files."""

    def untar(folder: Path) -> None:
        with tarfile.open(archive) as tar_file:
            tar_file.extractall(folder, filter="data")

    with _reading(archive):
        if archive.suffix.lower() != ".zip":
            return unpacked(archive, untar)
        with zipfile.ZipFile(archive) as zip_file:
            infos = zip_file.infolist()
            for info in infos:
                info.filename = _zip_name(info)
            is_renamed = any(info.filename != info.orig_filename for info in infos)
            return unpacked(archive, lambda folder: zip_file.extractall(folder, infos), "-renamed" * is_renamed)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Windows may write backslashes, and macOS writes UTF-8 without the flag that says so."""
    name = info.filename
    if not (name.isascii() or info.flag_bits & _UTF8_FLAG):
        name = UnicodeDammit(name.encode("cp437"), ["utf-8", "cp437"]).unicode_markup or name
    return name.replace("\\", "/")


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(f"Cannot unpack {archive}: {' '.join(str(error).split())}. Download it again.") from error
    except RuntimeError as error:  # a password, or a compression method that Python lacks
        raise InputError(f"Cannot unpack {archive}: {error}. Unpack it with another program.") from error

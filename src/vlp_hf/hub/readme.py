"""A card's file. It ends with a digest of its own text, which tells whether anyone has edited it."""

from pathlib import Path

import xxhash

FILE = "README.md"


def write(folder: Path, text: str) -> None:
    """Write the card, unless the folder has one that is not as we left it."""
    if not is_edited(folder / FILE):
        (folder / FILE).write_bytes(_signed(text.encode()))


def is_edited(file: Path | None) -> bool:
    if file is None or not file.is_file():
        return False
    content = file.read_bytes().replace(b"\r\n", b"\n")  # git may change line ends
    return bool(content.strip()) and content != _signed(content.rpartition(b"\n<!--")[0])


def _signed(text: bytes) -> bytes:
    digest = xxhash.xxh3_64_hexdigest(text)
    return text + f"\n<!-- vlp_hf rewrites this card on each save, until you edit it. {digest} -->\n".encode()

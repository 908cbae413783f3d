"""A card's file. It ends with a digest of its own text, which tells whether anyone has edited it."""

from pathlib import Path

import xxhash
import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK

FILE = "README.md"

_SET_ON_THE_HUB = "# Set on the Hub\n"


def write(folder: Path, text: str) -> None:
    """Write the card, unless the folder has one that is not as we left it."""
    if not is_edited(folder / FILE):
        (folder / FILE).write_bytes(_signed(text.encode()))


def is_edited(file: Path | None) -> bool:
    if file is None or not file.is_file():
        return False
    content = file.read_bytes().replace(b"\r\n", b"\n")  # git may change line ends
    return bool(content.strip()) and content != _signed(content.rpartition(b"\n<!--")[0])


def has_edited_text(file: Path) -> bool:
    """As `is_edited`, but a card of metadata alone does not count. The Hub's site makes one from a chosen licence."""
    return is_edited(file) and bool(_split(file)[1].strip())


def add_hub_metadata(card: Path, on_hub: Path) -> None:
    """Carry into our `card` what the user set in the one that it replaces, marked so that it outlasts later pushes."""
    hub_metadata, hub_text = _split(on_hub)
    chosen = hub_metadata.partition(_SET_ON_THE_HUB)[2] if hub_text.strip() else hub_metadata
    settings = yaml.safe_load(chosen)
    if not isinstance(settings, dict):
        return
    metadata, text = _split(card)
    ours = {key: value for key, value in yaml.safe_load(metadata).items() if key not in settings}
    header = yaml.safe_dump(ours, sort_keys=False) + _SET_ON_THE_HUB + yaml.safe_dump(settings, sort_keys=False)
    unsigned = text.rpartition("\n<!--")[0]
    write(card.parent, f"---\n{header}---\n{unsigned}")


def _split(file: Path) -> tuple[str, str]:
    """A card's YAML metadata, and the text after it."""
    content = file.read_text("utf-8")
    header = REGEX_YAML_BLOCK.search(content)
    return ("", content) if header is None else (header[2], content[header.end() :])


def _signed(text: bytes) -> bytes:
    digest = xxhash.xxh3_64_hexdigest(text)
    return text + f"\n<!-- vlp_hf rewrites this card on each save, until you edit it. {digest} -->\n".encode()

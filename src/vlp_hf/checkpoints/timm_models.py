"""Pretrained timm networks, by any of the names that people give them."""

from pathlib import Path
from typing import Any

import timm

from vlp_hf.errors import InputError


def load_timm_model(name: str, cache_dir: str | None = None, revision: str | None = None, **_: Any) -> Any:
    """Load `name`, which is a timm name, a Hub id or a folder saved by timm, with its weights."""
    if Path(name).is_dir():
        source = f"local-dir:{name}"
    else:
        source = f"hf-hub:{name}{f'@{revision}' if revision else ''}" if "/" in name else name
    try:
        return timm.create_model(source, pretrained=True, cache_dir=cache_dir)
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"Cannot load pretrained timm weights for {name}: {str(error).splitlines()[0]}") from error

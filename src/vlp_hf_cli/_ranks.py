"""Commands that torchrun may start several times over."""

import os
import sys
from typing import Any


def reported_once(results: dict[str, Any]) -> dict[str, Any]:
    """Every process has the results. All but the first end here, without printing them."""
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
    if os.environ.get("RANK", "0") != "0":
        sys.exit()
    return results

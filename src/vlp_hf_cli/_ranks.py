"""Commands that torchrun may start several times over."""

import os
import sys


def reported_once[Results](results: Results) -> Results:
    """Every process has the results. All but the first end here, without printing them."""
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
    if os.environ.get("RANK", "0") != "0":
        sys.exit()
    return results

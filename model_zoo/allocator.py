"""Keep freed memory in the process between fits."""

from functools import cache

import numpy as np

# Just below 32 MiB, the largest block that changes glibc's thresholds.
_BLOCK_BYTES = 32_000_000


@cache
def raise_trim_threshold() -> None:
    """Let glibc keep up to 64 MB of freed memory, and not return it to the system after each fit.

    The next fit would take a page fault for every 4 KB of it: up to a third of the time of a
    linear fit to 40,000 rows. glibc keeps twice the size of the largest mapped block that was
    freed (see `M_MMAP_THRESHOLD` in mallopt(3)). This block is never written, so it uses no
    physical memory, and has no effect under other allocators.
    """
    np.empty(_BLOCK_BYTES, dtype=np.uint8)

"""The threads on which a CPU runs passes side by side, beside the caller's own."""

import os
from concurrent.futures import ThreadPoolExecutor

LANES = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

POOL = ThreadPoolExecutor(max(1, LANES - 1), "amortix-passes")

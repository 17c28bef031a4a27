"""Process-wide settings. Only the command line applies them, because the Python API does not own its process."""

import ctypes
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # parameter numbers of mallopt(3)
MEGABYTE = 2**20
# By default, each thread's arena retains freed arrays of up to 32 MB, which totalled 1 GB in `benchmarks.scale`.
MMAP_THRESHOLD_BYTES = 4 * MEGABYTE
TRIM_THRESHOLD_BYTES = 16 * MEGABYTE
# A boosting round is shorter than the default of 5 ms for which a thread waits to reacquire the GIL.
SWITCH_INTERVAL_SECONDS = 1e-4


def tune_process() -> None:
    """Set the interpreter's thread switch interval and, with glibc, the allocator's thresholds."""
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)

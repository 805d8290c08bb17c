"""Limits how long idle threads busy-wait, so that processes which share cores do not stall."""

import os

# Iterations of libgomp's wait loop, which torch, MKL and the CPU kernels share: tens of
# microseconds. The default of 300,000 holds a core for milliseconds after every parallel region.
_GOMP_SPIN_COUNT = 2000
# The base-2 logarithm of the clock cycles for which the OpenBLAS of numpy and scipy busy-waits.
_OPENBLAS_TIMEOUT_EXPONENT = 16


def limit_busy_waiting() -> None:
    """Set the thread pools' wait times in `os.environ`, except where the user has set them.

    Call it before importing torch or numpy: their libraries read the variables when they load.
    Child processes inherit the values.
    """
    if "OMP_WAIT_POLICY" not in os.environ:  # GOMP_SPINCOUNT would override it
        os.environ.setdefault("GOMP_SPINCOUNT", str(_GOMP_SPIN_COUNT))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", str(_OPENBLAS_TIMEOUT_EXPONENT))

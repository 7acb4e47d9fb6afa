"""Threads, devices and what the library found on this machine."""

from numbers import Integral
from typing import Any

from sparseops._backends.dispatch import HOST
from sparseops._version import __version__

__all__ = ["cuda_available", "get_num_threads", "info", "set_num_threads"]

# The totals of the switch's report.
ACCELERATED = {"taken": 0, "left": 0}


def set_num_threads(n: int) -> None:
    """Set how many threads the CPU kernels use. Results do not depend on it.

    Other libraries' threads are not affected, and a `threadpoolctl` limit still applies.

    Parameters
    ----------
    n : int
        From 1 to 1024.
    """
    if isinstance(n, bool) or not isinstance(n, Integral):
        raise TypeError(f"n must be an integer, but it is a {type(n).__name__}")
    count = int(n)
    if not 1 <= count <= HOST.runtime.MAX_THREADS:
        raise ValueError(f"n must be from 1 to {HOST.runtime.MAX_THREADS}, but it is {count}")
    HOST.follow_limits()
    HOST.runtime.set_threads(count)


def get_num_threads() -> int:
    """Return how many threads the CPU kernels use.

    The default follows ``OMP_NUM_THREADS``, or else the CPU affinity and the container's CPU quota. In a forked
    child it is 1, until `set_num_threads` is called there.
    """
    return HOST.runtime.get_threads()


def cuda_available() -> bool:
    """Return whether operations can run on a CUDA device. `info` gives the reason if not."""
    return info()["cuda"]["available"]


def info() -> dict[str, Any]:
    """Describe the installation: its ``version``, ``isa`` (instruction set), ``threads`` and ``cuda`` support.

    The last is a dict: whether CUDA is ``available``, the ``reason`` if not, the usable ``devices``, and the
    ``architectures`` that were built. Under ``accelerate`` are the numbers of other libraries' calls that have been
    ``taken`` and ``left`` since the process began; `report` lists them.

    Examples
    --------
    >>> so.info()["isa"] in ("baseline", "avx2", "avx512")
    True
    """
    from sparseops._cuda.runtime import describe

    return {
        "version": __version__,
        "isa": HOST.runtime.ISA,
        "threads": get_num_threads(),
        "cuda": describe(),
        "accelerate": dict(ACCELERATED),
    }

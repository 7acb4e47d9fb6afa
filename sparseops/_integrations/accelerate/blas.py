"""The thread counts of the BLAS libraries that NumPy and SciPy are linked to."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

# A symbol that is looked up in an extension module is also found in the libraries that it is linked to.
_LINKED_MODULES = ("numpy.linalg.lapack_lite", "scipy.linalg.cython_blas")
# Wheels add a prefix to OpenBLAS's symbols, and builds with 64-bit integers a suffix.
_OPENBLAS_NAMES = [f"{prefix}openblas_{{}}{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_", "_64")]
_OPENBLAS_ON_PTHREADS = 1


class Blas(NamedTuple):
    get_threads: Callable[[], int]
    set_threads: Callable[[int], None]
    has_own_pool: bool  # If not, it has no threads or runs on OpenMP's, which are ours too.


@cache
def linked_libraries() -> tuple[Blas, ...]:
    """A library that both use comes twice. One that is neither OpenBLAS nor MKL is left out."""
    return tuple(blas for name in _LINKED_MODULES for blas in _found_in(ctypes.CDLL(import_module(name).__file__)))


def _found_in(module: ctypes.CDLL) -> Iterator[Blas]:
    for name in _OPENBLAS_NAMES:
        if hasattr(module, name.format("get_parallel")):
            getter, setter, kind = (
                module[name.format(f)] for f in ("get_num_threads", "set_num_threads", "get_parallel")
            )
            yield Blas(getter, setter, kind() == _OPENBLAS_ON_PTHREADS)
    if hasattr(module, "MKL_Set_Num_Threads"):
        yield Blas(module.MKL_Get_Max_Threads, module.MKL_Set_Num_Threads, True)


def limit(libraries: tuple[Blas, ...], count: int) -> Callable[[], None]:
    """Give the libraries that many threads, and return a function that gives them back what they had."""
    before = [blas.get_threads() for blas in libraries]

    def restore() -> None:
        for blas, threads in zip(libraries, before, strict=True):
            blas.set_threads(threads)

    for blas in libraries:
        blas.set_threads(count)
    return restore

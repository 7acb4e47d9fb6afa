"""Turning the acceleration on and off."""

import os
from contextlib import ExitStack
from numbers import Integral
from typing import Literal, Self, TypeAlias

from sparseops._backends.cpu.runtime import MAX_THREADS
from sparseops._integrations.accelerate import blas
from sparseops._integrations.accelerate.hold import Hold, lock
from sparseops._integrations.accelerate.operators import Router

BlasThreads: TypeAlias = Literal["auto"] | int | None

_THRESHOLD_VARIABLE = "SPARSEOPS_ACCELERATE_THRESHOLD"
# Multiplications. With fewer, a product gains less than our checks cost.
_THRESHOLD = 30_000


class Acceleration:
    """What `accelerate` returns. The acceleration is on until each one has been undone, in any order."""

    def __init__(self, blas_threads: BlasThreads, threshold: int) -> None:
        self._blas_threads, self._threshold = blas_threads, threshold

    def undo(self) -> None:
        """Turn this acceleration off. Doing so again has no effect."""
        with lock:
            if self in _active:
                _active.remove(self)
                _apply()

    def __enter__(self) -> Self:
        """Turn it on, unless it is: a handle may serve several blocks."""
        with lock:
            if not _active:
                _router.install(_patches)
            if self not in _active:
                _router.threshold = self._threshold
                _active.append(self)
                _apply()
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


_active: list[Acceleration] = []
_router = Router()
_patches, _blas_changes = ExitStack(), ExitStack()


def accelerate(*, blas_threads: BlasThreads = "auto") -> Acceleration:
    """Run the products of SciPy's CSR, CSC and COO arrays and matrices on our kernels, in every thread.

    SciPy's rules hold: only rounding and the order within a sparse row may differ. What we cannot do the same, or
    faster, is left to SciPy. `info` counts both kinds.

    Parameters
    ----------
    blas_threads : "auto", int or None
        With "auto", BLAS is held to one thread while its idle threads get in the way of products. A number holds it to
        that many throughout, and None leaves it alone.

    Returns
    -------
    handle
        Its ``undo()`` restores everything, as does the end of a ``with`` block on it. Blocks may nest.

    Examples
    --------
    >>> import scipy.sparse
    >>> a, before = scipy.sparse.eye_array(100_000, format="csr"), so.info()["accelerate"]["taken"]
    >>> with so.accelerate():
    ...     y = a @ np.ones(100_000)
    >>> so.info()["accelerate"]["taken"] - before
    1
    """
    return Acceleration(_checked(blas_threads), _threshold()).__enter__()


def _checked(blas_threads: object) -> BlasThreads:
    if blas_threads is None:
        return None
    expected = f'blas_threads must be "auto", None or an integer from 1 to {MAX_THREADS}'
    if isinstance(blas_threads, bool) or not isinstance(blas_threads, (str, Integral)):
        raise TypeError(f"{expected}, but it is a {type(blas_threads).__name__}")
    if blas_threads == "auto":
        return "auto"
    if isinstance(blas_threads, str) or not 1 <= int(blas_threads) <= MAX_THREADS:
        raise ValueError(f"{expected}, but it is {blas_threads!r}")
    return int(blas_threads)


def _threshold() -> int:
    text = os.environ.get(_THRESHOLD_VARIABLE) or str(_THRESHOLD)
    if not text.isdecimal():
        raise ValueError(f"{_THRESHOLD_VARIABLE} must be a number of multiplications, such as 0, but it is {text!r}")
    return int(text)


def _apply() -> None:
    """Bring the process in line with the active handles. The latest number holds throughout; else the latest rules."""
    _blas_changes.close()
    _router.hold = None
    numbers = [handle._blas_threads for handle in _active if isinstance(handle._blas_threads, int)]
    if not _active:
        _patches.close()
    elif numbers:
        _blas_changes.callback(blas.limit(blas.linked_libraries(), numbers[-1]))
    elif _active[-1]._blas_threads == "auto":
        _router.hold = Hold()
        _blas_changes.callback(_router.hold.close)


def _after_fork_in_child() -> None:
    """The thread that would end a hold is gone, as is any that was in a product."""
    if _router.hold is not None:
        _apply()
    lock.release()


os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_after_fork_in_child)

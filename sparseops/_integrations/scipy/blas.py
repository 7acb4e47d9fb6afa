"""The threads of BLAS, which solvers call between any two sparse products.

After each call, OpenBLAS's threads spin for about 0.1 s on the cores that our kernels want. Making them sleep sooner
changes no result. OpenBLAS reads that setting only as it starts its threads, so those that run must be started anew.
"""

import ctypes
import os
import sys
from contextlib import ExitStack
from functools import lru_cache
from importlib import import_module
from typing import Literal

from threadpoolctl import ThreadpoolController

from sparseops._integrations import decision

_VARIABLE = "OPENBLAS_THREAD_TIMEOUT"
# An idle thread spins for 2 to this power cycles. A shorter time slows a loop of small dense products.
_SHORT_SPIN, _DEFAULT_SPIN = "20", "28"
_NEEDED_SYMBOLS = ("openblas_read_env", "openblas_thread_timeout", "blas_thread_shutdown_", "blas_server_avail")
_UNSAFE = (
    "OpenBLAS's idle threads still spin, which slows solvers: other threads were running, so it was unsafe to restart "
    f"them. Set {_VARIABLE}={_SHORT_SPIN} before Python starts, or turn the switch on earlier."
)


def install(threads: Literal["auto"] | int, undo: ExitStack) -> None:
    """Hold BLAS to a number of threads, or with "auto" shorten its idle spin, until `undo` is closed."""
    if threads != "auto":
        import_module("scipy.linalg")  # It has a BLAS of its own, which must be loaded to be held.
        undo.enter_context(ThreadpoolController().limit(limits=threads, user_api="blas"))
    elif _VARIABLE not in os.environ:
        undo.callback(_restore_spin)
        os.putenv(_VARIABLE, _SHORT_SPIN)  # Also for a BLAS that is loaded later, and for worker processes.
        if not _restart_threads(_SHORT_SPIN):
            decision.remark(_UNSAFE)


def _restore_spin() -> None:
    os.putenv(_VARIABLE, spin := os.environ.get(_VARIABLE, _DEFAULT_SPIN))
    _restart_threads(spin)
    if _VARIABLE not in os.environ:
        os.unsetenv(_VARIABLE)


def _restart_threads(spin: str) -> bool:
    """Stop the threads of each OpenBLAS that has another spin; its next call starts them. False if that is unsafe."""
    stale = [each for each in _openblas(len(sys.modules)) if str(each.openblas_thread_timeout()) != spin]
    if stale and len(sys._current_frames()) > 1:  # Another thread may be inside BLAS, or about to enter it.
        return False
    for library in stale:
        library.openblas_read_env()
        library.blas_thread_shutdown_()
    return True


@lru_cache(1)
def _openblas(module_count: int) -> list[ctypes.CDLL]:
    """The loaded OpenBLAS builds that have their own threads. The slow search is cached until a module is imported."""
    found = ThreadpoolController().select(internal_api="openblas").lib_controllers
    libraries = [each.dynlib for each in found if each.threading_layer == "pthreads"]
    return [each for each in libraries if all(hasattr(each, name) for name in _NEEDED_SYMBOLS)]

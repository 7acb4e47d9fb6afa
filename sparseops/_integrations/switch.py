"""The switch: turning it on and off, and installing each library's table once that library is imported."""

import os
import threading
from contextlib import ExitStack
from importlib import import_module
from numbers import Integral
from typing import Any, Literal, Self, TypeAlias

from sparseops._backends.cpu.runtime import MAX_THREADS, get_threads, set_threads
from sparseops._integrations import decision, imports
from sparseops._integrations.report import STOPWATCH

BlasThreads: TypeAlias = Literal["auto"] | int | None

# For a library's module, the module of ours whose `install(undo: ExitStack)` takes over its calls.
TABLES = {
    "scipy.sparse": "scipy.table",
    "sklearn.utils.extmath": "scipy.sklearn",
    "torch_geometric": "pyg.switch",
    "joblib.executor": "workers.joblib",
    "multiprocessing.popen_fork": "workers.multiprocessing",  # Every start method imports it.
    "torch": "torch.sparse_tensors.table",
    "sparseops": "torch_scatter.supply",  # At once, since it waits for no library.
}
# Modules that a table supplies if they are not installed.
SUPPLIED = ("torch_scatter",)


class Acceleration:
    """The handle that `accelerate` returns. The switch is on until every handle has been undone, in any order."""

    def __init__(self, blas_threads: BlasThreads, threshold: int) -> None:
        self.blas_threads, self.threshold = blas_threads, threshold
        self._blocks = 0

    def undo(self) -> None:
        """Turn this acceleration off. Doing so again has no effect."""
        with _lock:
            if self in _active:
                _active.remove(self)
                _apply()

    def __enter__(self) -> Self:
        """Activate the handle. It may serve several blocks, and stays active until the outermost ends."""
        with _lock:
            self._blocks += 1
        turn_on(self)
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            self._blocks -= 1
            if not self._blocks:
                self.undo()


_lock = threading.RLock()
_active: list[Acceleration] = []
_installed: set[str] = set()
_patches, _blas_changes = ExitStack(), ExitStack()
_blas_threads: BlasThreads = None


def accelerate(model: None = None, /, *, blas_threads: BlasThreads = "auto") -> Acceleration:
    """Run the sparse work of SciPy, scikit-learn, PyTorch and PyG on our CPU kernels, in every thread.

    A library may be imported before or after. Its rules hold: only rounding and the order within a sparse row may
    differ. What we cannot do the same, or faster, is left to it. `report` says which calls were taken.

    Parameters
    ----------
    model : None
        The switch takes no model: see ``sparseops.pyg.accelerate`` and ``sparseops.nn.sparsify``.
    blas_threads : "auto", int or None
        With "auto", BLAS keeps its threads, and idle ones sleep sooner. A number holds it to that many throughout,
        and None leaves it alone.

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
    if model is not None:
        raise TypeError(
            f"accelerate() turns the switch on for the whole program and takes no model, but it was given a "
            f"{type(model).__name__}. Call it with no argument. For one PyG model use sparseops.pyg.accelerate(model), "
            "and for a pruned one sparseops.nn.sparsify(model)."
        )
    return turn_on(Acceleration(_checked(blas_threads), decision.read_threshold()))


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


def turn_on(handle: Acceleration) -> Acceleration:
    """Activate a handle, and install the tables of the imported libraries. An exception leaves the handle inactive."""
    try:
        with _lock:
            if handle not in _active:
                _active.append(handle)
                _apply()
        for library in filter(imports.is_imported, TABLES):
            _install(library)
    except BaseException:
        handle.undo()
        raise
    return handle


def settings() -> dict[str, Any]:
    """What `resume` needs to turn the switch on in another process as it is in this one."""
    return {"blas_threads": _blas_threads, "threshold": decision.settings.threshold}


def resume(
    blas_threads: BlasThreads, threshold: int, threads: int | None = None, since: float | None = None
) -> Acceleration:
    """Turn the switch on with another process's `settings`, on at most `threads`. The report's run began at `since`."""
    if threads is not None:
        set_threads(min(threads, get_threads()))
    if isinstance(blas_threads, int):
        blas_threads = min(blas_threads, get_threads())
    STOPWATCH.start(__name__, since)
    return turn_on(Acceleration(blas_threads, threshold))


def _apply() -> None:
    """Bring the process in line with the active handles."""
    global _blas_threads
    was_on, decision.settings.is_on = decision.settings.is_on, bool(_active)
    if not _active:
        STOPWATCH.stop(__name__)
        _installed.clear()
        _patches.close()
    else:
        decision.settings.threshold = _active[-1].threshold
        if not was_on:
            STOPWATCH.start(__name__)
            imports.watch(TABLES, _install, _patches)
    # The latest handle's choice for BLAS applies, except that any number prevails over "auto" and None.
    choices = [handle.blas_threads for handle in _active]
    wanted = ([None, *choices] + [choice for choice in choices if isinstance(choice, int)])[-1]
    if wanted != _blas_threads:
        _blas_changes.close()
        _blas_threads = wanted
        if wanted is not None:
            import_module("sparseops._integrations.scipy.blas").install(wanted, _blas_changes)


def _install(library: str) -> None:
    """Install a library's table, once.

    The imports come before the lock is taken, since a thread that is importing the library takes it as its last step.
    """
    if library not in _installed:
        import_module(library)
        table = import_module(f"sparseops._integrations.{TABLES[library]}")
        with _lock:
            if _active and library not in _installed:
                _installed.add(library)
                table.install(_patches)


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

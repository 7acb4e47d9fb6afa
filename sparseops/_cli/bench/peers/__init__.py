"""The libraries that we are timed beside, each doing a job in its fastest public way.

A peer is a module that imports its library. It has `start(device, threads)`, which returns the version, and a
function for each of its jobs. Those take NumPy and SciPy operands, do all set-up, and return the call to time.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

import sparseops as so
from sparseops._cli.bench.timing import Call
from sparseops._cli.console import Failure, Progress, cause

_SPGEMM, _GROUPS = ("spgemm", "dense_spgemm", "masked_spgemm"), ("scatter", "segment")
_PRODUCTS = ("product", "batch_product", "masked_product", "addmm")
# Each peer's module, devices and jobs. Importing a library is slow, so it waits until one of its jobs comes up.
_PEERS = {
    "scipy": ("with_scipy", ("cpu",), ("product", "addmm", *_SPGEMM)),
    "numpy": ("with_numpy", ("cpu",), ("masked_product", "graph", "elementwise", *_GROUPS)),
    "mkl": ("with_mkl", ("cpu",), ("product", "addmm", "spgemm", "dense_spgemm")),
    "torch": (
        "with_torch",
        ("cpu", "cuda"),
        (*_PRODUCTS, "graph", "elementwise", "spgemm", *_GROUPS, "masked_attention"),
    ),
    "dgl": ("with_dgl", ("cpu",), ("masked_product", "graph")),
    "paddle": ("with_paddle", ("cpu",), ("elementwise",)),
    "cupy": ("with_cupy", ("cuda",), ("product", "elementwise", "addmm", *_SPGEMM, "scatter")),
    "cusparse": ("with_cusparse", ("cuda",), ("product", "masked_product")),
}
REQUIRED = ("scipy", "numpy")
OPTIONAL = tuple(name for name in _PEERS if name not in REQUIRED)


class Peers:
    """The peer libraries of one run. Each gets the same number of threads as sparseops."""

    def __init__(
        self, chosen: Sequence[str], device: str, threads: int, progress: Progress, note: Callable[[str], None]
    ) -> None:
        self.versions = {name: version(name) for name in REQUIRED}
        self._device, self._threads, self._progress, self._note = device, threads, progress, note
        self._names = [
            name
            for name, (_, devices, _) in _PEERS.items()
            if device.partition(":")[0] in devices and (name in (*REQUIRED, *chosen) or not chosen)
        ]
        self._modules: dict[str, ModuleType | None] = {}
        self._faults: dict[str, str] = {}
        self._limit_threads()
        for name in chosen:
            if name != "none" and not self.load(name):
                raise Failure(self._faults.get(name, f"{name} is not a peer on {device}"))

    def load(self, name: str) -> ModuleType | None:
        """A peer's module, ready for use. None if it is not part of this run, or does not work."""
        if name in self._names and name not in self._modules:
            self._progress.show(f"loading {name}")
            self._modules[name] = None
            try:
                with redirect_stdout(sys.stderr):  # A library's greeting would corrupt the JSON.
                    module = import_module(f"{__name__}.{_PEERS[name][0]}")
                    self.versions[name] = module.start(self._device, self._threads)
                self._modules[name] = module
            except Exception as error:  # A broken installation may raise anything.
                absent = isinstance(error, ModuleNotFoundError) and error.name == name
                self._faults[name] = f"{name} is not installed" if absent else f"{name} is unusable: {cause(error)}"
                self._note(self._faults[name])
            self._limit_threads()
        return self._modules.get(name)

    def offers(self, job: str, *operands: Any) -> dict[str, Callable[[], Call]]:
        """The set-up function of each peer that does a job, for use once the peer has loaded."""
        # Some compiled libraries crash on a matrix with no entries, where there is nothing to compare anyway.
        names = self._names if getattr(operands[0], "nnz", 1) else [name for name in self._names if name in REQUIRED]
        return {name: partial(self._set_up, name, job, operands) for name in names if job in _PEERS[name][2]}

    def _set_up(self, name: str, job: str, operands: tuple[Any, ...]) -> Call:
        return getattr(self._modules[name], job)(*operands)

    def _limit_threads(self) -> None:
        """Set every pool's thread count again: loading a library can bring a new pool, or change one that we share."""
        threadpool_limits(self._threads)
        so.set_num_threads(self._threads)

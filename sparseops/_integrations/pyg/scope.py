"""Which of PyG's calls are ours to decide, and the tests that all of them share.

A call is in scope if the switch is on, or if it is made by a module that `pyg.accelerate` has marked.
"""

import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import Parameter
from torch_geometric import EdgeIndex, Index

from sparseops._adapters.torch_private import checkpoint_phase, traceable_size_test
from sparseops._adapters.torch_tracing import is_exporting, is_recording
from sparseops._api.runtime import info
from sparseops._core.dtypes import has_bfloat16
from sparseops._integrations import decision
from sparseops._integrations.reasons import NEEDS_ML_DTYPES

_T = TypeVar("_T")

# The attribute of a marked module that holds its scope. Pickles hold this name.
MARK = "_sparseops"
TOO_SMALL = decision.Small("too few edges times features to gain")
SINGLE_NUMBERS = decision.Small("PyTorch sums single numbers as quickly")
OUT_OF_RANGE = "an index names no node"
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
FULL_FLOATS = FLOATS[:2]

# On a GPU, checking and grouping a graph costs the host a millisecond or two. PyG's kernels take that long only for
# this many times the CPU's threshold.
_GPU_FACTOR = 500
_PLAIN_TENSORS = (Tensor, Parameter)
_INDEX_DTYPES = (torch.int64, torch.int32)
_is_known_to_compiler = traceable_size_test()


class Scope:
    """The settings of the switch, or those of one call of `pyg.accelerate`."""

    def __init__(self, threshold: int, is_marked: bool) -> None:
        self.threshold, self.is_marked = threshold, is_marked

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def is_small(self, work: int, factor: float = 1) -> bool:
        """Whether `work`, in edges times features, is too little for a route that needs `factor` thresholds."""
        return is_surely(work < max(int(self.threshold * factor), 1))

    def reason_to_leave(self, x: Any, index: Any, work: int, *, on_gpu: bool = False) -> str | None:
        """Why the kernels do not take the features `x` and `index`, or None. `on_gpu` admits large graphs on a GPU."""
        if not (is_plain(x) and is_plain(index)):
            return "the features or indices are not plain tensors"
        if x.layout != torch.strided or x.is_nested or index.layout != torch.strided:
            return "the features are not a dense tensor"
        if x.dtype not in FLOATS:
            return f"the features are {x.dtype}, and only floats are taken"
        if x.dtype == torch.bfloat16 and not _has_bfloat16():
            return NEEDS_ML_DTYPES
        if index.dtype not in _INDEX_DTYPES:
            return f"the indices are {index.dtype}, and only int32 and int64 are taken"
        if x.is_cpu and index.is_cpu:
            return None
        if not (on_gpu and self.is_marked and x.is_cuda and x.device == index.device):
            return f"the tensors are on {x.device.type}, and this is taken on the CPU only"
        if self.is_small(work, _GPU_FACTOR):
            return TOO_SMALL
        return None if _has_kernels(x.device.index) else "sparseops cannot use this GPU: see sparseops.info()"


class _Running(threading.local):
    scope: Scope | None = None  # The scope of the marked layer, or the checkpoint, that this thread is running.


class _Switch:
    is_on = False
    # Keeps PyG's functions rerouted while a checkpoint recomputes, which may be after the switch was turned off.
    rerouted: Callable[[], AbstractContextManager[Any]] = nullcontext


RUNNING, SWITCH = _Running(), _Switch()


def scope_of(module: Any) -> Scope | None:
    """The scope of a layer's or aggregation's call, or None if PyG is to run it unreported."""
    return mark_of(module) or current_scope()


def mark_of(module: Any) -> Scope | None:
    """The scope of a module that `pyg.accelerate` has marked, or None.

    `torch.compile` guards against a missing attribute that appears later, but not against such a key of `__dict__`.
    """
    return getattr(module, MARK, None) if is_dynamo_compiling() else module.__dict__.get(MARK)


def current_scope() -> Scope | None:
    """The scope of a call of one of PyG's functions, or None if PyG is to run it unreported.

    The switch leaves a call that is being traced or exported: the saved program must load without sparseops.
    """
    if is_dynamo_compiling():
        return Scope(_switch_threshold(), False) if SWITCH.is_on and not is_exporting() else None
    if RUNNING.scope is not None or not SWITCH.is_on:
        return RUNNING.scope
    if is_recording():
        return None
    scope, (is_checkpointed, record) = Scope(decision.settings.threshold, False), checkpoint_phase()
    if not is_checkpointed:
        return scope
    if record is None:  # The first run was not in scope, and this one must save the same tensors.
        return None
    if not isinstance(record.recompute_fn, _Recomputation):
        record.recompute_fn = _Recomputation(record.recompute_fn, scope)
    return scope


def run_within(scope: Scope, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Call `function`, with every call of PyG's that it makes on this thread in `scope`."""
    outer, RUNNING.scope = RUNNING.scope, scope
    try:
        return function(*args, **kwargs)
    finally:
        RUNNING.scope = outer


class _Recomputation:
    """A checkpoint's second run, in the scope of its first, so that both take the same calls."""

    def __init__(self, function: Callable[..., Any], scope: Scope) -> None:
        self._function, self._scope = function, scope

    def __call__(self, *args: Any) -> Any:
        with SWITCH.rerouted():
            return run_within(self._scope, self._function, *args)


def run(operation: str, reason: str | None, function: Callable[..., _T], /, *args: Any) -> _T:
    """Call `function`, and report the call as taken, or as left for `reason`. Compiled programs do not report."""
    return function(*args) if is_dynamo_compiling() else decision.run("PyG", operation, reason, function, *args)


def count(operation: str, reason: str | None) -> None:
    """Report a call that the caller runs itself as taken, or as left for `reason`. Compiled programs do not report."""
    if not is_dynamo_compiling():
        decision.count("PyG", operation, reason)


def is_surely(condition: Any) -> bool:
    """Whether a condition on sizes is known to hold. A compiler may not know, say, how many edges a mask has kept."""
    if is_dynamo_compiling():
        return _is_known_to_compiler(condition)
    return statically_known_true(condition) if isinstance(condition, torch.SymBool) else bool(condition)


def is_plain(value: Any) -> bool:
    """Whether a value is a tensor of no subclass, or stands for one while a tracer is at work."""
    return type(value) in _PLAIN_TENSORS or (isinstance(value, Tensor) and is_recording())


def as_plain(indices: Any) -> Any:
    """The ordinary tensor within an `EdgeIndex` or an `Index`."""
    return indices.as_tensor() if type(indices) is not Tensor and isinstance(indices, (EdgeIndex, Index)) else indices


def as_size(size: Any) -> Any:
    """A number of nodes as an int, or as a compiler's symbol. PyG also takes a tensor or one of NumPy's integers."""
    return size if isinstance(size, (int, torch.SymInt)) else int(size)


@torch.compiler.assume_constant_result
def _switch_threshold() -> int:
    return decision.settings.threshold


@torch.compiler.assume_constant_result
def _has_bfloat16() -> bool:
    return has_bfloat16()


@cache
def _usable_gpus() -> Collection[str]:
    return info()["cuda"]["devices"]


@torch.compiler.assume_constant_result
def _has_kernels(ordinal: int) -> bool:
    """Whether sparseops can use the GPU `ordinal`. PyTorch may use one that we cannot, as when PyCUDA is missing."""
    return f"cuda:{ordinal}" in _usable_gpus()

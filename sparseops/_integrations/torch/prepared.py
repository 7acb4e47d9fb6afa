"""From tensors to the checked pattern or owned values that they hold, without preparing those on each call.

A pattern is known to be unchanged if its tensors are the same objects, in the same memory, at the same version. Where
that cannot be shown, as for an alias or an inference tensor, the indices are compared.

PyTorch does not count writes through `.data` or NumPy, and comparing all indices would take longer than a product with
a vector. So a sample of them is part of the version, which shows when another pattern has been copied in that way.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import outside_tracers
from sparseops._backends.layout import copy_of
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import INT64, DType
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import Entries, Pattern
from sparseops._sparse.values import Owned

_Version: TypeAlias = tuple[int, bytes] | None
# Each sampled index costs a cache miss on every call.
_SAMPLED = 64


class _Known(NamedTuple):
    tensors: list["weakref.ref[Tensor]"]  # The record goes when one of them does.
    versions: list[_Version]
    target: Callable[[], Any]


_known: dict[tuple[Any, ...], _Known] = {}


def _key(*tensors: Tensor) -> tuple[Any, ...]:
    return tuple([(each.data_ptr(), each.shape, each.stride(), each.dtype, each.device) for each in tensors])


def _versions(tensors: tuple[Tensor, ...]) -> list[_Version]:
    return [None if each.is_inference() else (each._version, _sample(each)) for each in tensors]


def _sample(tensor: Tensor) -> bytes:
    if not (tensor.is_cpu and tensor.ndim == 1 and tensor.dtype in (torch.int32, torch.int64)):
        return b""
    indices = tensor.numpy()
    return indices[:: len(indices) // _SAMPLED + 1].tobytes()


def _remember(tensors: tuple[Tensor, ...], versions: list[_Version], target: Callable[[], Any]) -> None:
    key, known = _key(*tensors), _known

    def forget(_: object) -> None:
        known.pop(key, None)

    known[key] = _Known([weakref.ref(each, forget) for each in tensors], versions, target)


def _is_unchanged(known: _Known, tensors: tuple[Tensor, ...]) -> bool:
    return _is_about(known, tensors) and None not in known.versions and known.versions == _versions(tensors)


def _is_about(known: _Known, tensors: tuple[Tensor, ...]) -> bool:
    return all(then() is now for then, now in zip(known.tensors, tensors, strict=True))


def pattern_in(first: Tensor, second: Tensor, format: str, shape: tuple[int, int], prefix: str = "") -> Pattern:
    """The checked pattern with those index arrays, as a constructor takes them. It lasts while they do."""
    tensors, transposed = (first, second), format == "csc"
    known = _known.get(_key(*tensors))
    entries = known and known.target()
    if known and entries and entries.compressed == (format != "coo"):
        pattern = Pattern(entries, transposed)
        if pattern.shape == shape and _is_unchanged(known, tensors):
            return pattern
        versions = _versions(tensors)
        if pattern.shape == shape and _has_indices(entries, tensors):
            if _is_about(known, tensors):  # They were written with what they held, so the next call need not compare.
                known.versions[:] = versions
            return pattern
    versions = _versions(tensors)
    pattern = checked_pattern(Parts(format, first, second, None, shape), prefix)
    _remember(tensors, versions, lambda: pattern.entries)
    return pattern


def _has_indices(entries: Entries, tensors: tuple[Tensor, ...]) -> bool:
    return all(TORCH.wrap(then).equal(now) for then, now in zip(entries.arrays, tensors, strict=True))


def tensors_for(entries: Entries) -> tuple[Tensor, Tensor]:
    """int64 copies of the indices, in which `pattern_in` will find these entries."""
    tensors = _copies(entries, INT64)
    _remember(tensors, _versions(tensors), lambda: entries)
    return tensors


@outside_tracers()
def mirror_of(private: Entries | Owned) -> Any:
    """Copies that `private` itself will hold, so the way back to it is weak."""
    tensors: tuple[Tensor, ...]
    if isinstance(private, Owned):
        tensors = (_copy(private.array, private.array.dtype),)
    else:
        tensors = _copies(private, private.index_dtype)
    if private.plans is not None:
        _remember(tensors, _versions(tensors), weakref.ref(private))
    return tensors[0] if isinstance(private, Owned) else tensors


def values_in(tensor: Tensor, pattern: Pattern) -> Tensor | Owned:
    """The values that a tensor mirrors, if they are that pattern's. Otherwise the tensor."""
    known = _known.get(_key(tensor))
    owned = known and _is_unchanged(known, (tensor,)) and known.target()
    return owned if owned and owned.pattern_plans is pattern.plans else tensor


def _copies(entries: Entries, dtype: DType) -> tuple[Tensor, Tensor]:
    return _copy(entries.arrays[0], dtype), _copy(entries.arrays[1], dtype)


def _copy(dense: Dense, dtype: DType) -> Tensor:
    """An inference tensor would have no version."""
    with torch.inference_mode(False):
        return TORCH.wrap(copy_of(dense, dtype))

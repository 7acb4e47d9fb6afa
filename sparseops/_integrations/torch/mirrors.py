"""Patterns and values as the tensors that an operator takes, and the way back from those.

A *mirror* is a tensor copy of a matrix's indices or values. A private one is seen only by `torch.compile`, which never
writes its inputs, so it stands for its original with no comparison. Any other index tensor may be a program's buffer or
constant, which a user can edit, and is compared in full on each call. Its pattern is kept for as long as the tensor
lives, so a large model never has to fit the index cache.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import outside_tracers
from sparseops._backends.layout import copy_of
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import INT64, DType
from sparseops._integrations.torch.index_cache import has_indices, pattern_in
from sparseops._sparse.pattern import Entries, Pattern
from sparseops._sparse.values import Owned


class _Link(NamedTuple):
    """Leads from some tensors' memory to the entries or values that they hold, until one of the tensors is freed."""

    tensors: list["weakref.ref[Tensor]"]
    original: Callable[[], Any]
    is_private: bool


_links: dict[Hashable, _Link] = {}


def _memory_key(*tensors: Tensor) -> Hashable:
    return tuple([(each.data_ptr(), each.shape, each.stride(), each.dtype, each.device) for each in tensors])


def _link(tensors: tuple[Tensor, ...], original: Callable[[], Any], *, is_private: bool) -> None:
    key, links = _memory_key(*tensors), _links

    def forget(_: object) -> None:
        links.pop(key, None)

    links[key] = _Link([weakref.ref(each, forget) for each in tensors], original, is_private)


def pattern_behind(first: Tensor, second: Tensor, format: str, shape: tuple[int, int]) -> Pattern:
    """The checked pattern of the index tensors that an operator was given."""
    link = _links.get(_memory_key(first, second))
    entries = link and link.original()
    if link and entries and entries.compressed == (format != "coo"):
        pattern = Pattern(entries, format == "csc")
        if pattern.shape == shape and (link.is_private or has_indices(pattern, first, second)):
            return pattern
    pattern = pattern_in(first, second, format, shape)
    _link((first, second), lambda: pattern.entries, is_private=False)
    return pattern


def values_behind(tensor: Tensor, pattern: Pattern) -> Tensor | Owned:
    """The original values, if `tensor` is their private mirror and they belong to `pattern`. Otherwise `tensor`."""
    link = _links.get(_memory_key(tensor))
    owned = link and link.original()
    return owned if owned and owned.pattern_plans is pattern.plans else tensor


def tensors_for(entries: Entries) -> tuple[Tensor, Tensor]:
    """int64 copies of the indices, for which `pattern_behind` will give these same entries."""
    tensors = _copy(entries.arrays[0], INT64), _copy(entries.arrays[1], INT64)
    _link(tensors, lambda: entries, is_private=False)
    return tensors


@outside_tracers()
def mirror_of(original: Entries | Owned, is_private: bool) -> Any:
    """Tensor copies of the indices or values. `original` will hold them, so their link to it is weak."""
    tensors: tuple[Tensor, ...]
    if isinstance(original, Owned):
        tensors = (_copy(original.array, original.array.dtype),)
    else:
        tensors = tuple(_copy(each, original.index_dtype) for each in original.arrays)
    if is_private and original.plans is not None:
        _link(tensors, weakref.ref(original), is_private=True)
    return tensors[0] if isinstance(original, Owned) else tensors


def _copy(dense: Dense, dtype: DType) -> Tensor:
    """A tensor copy that autograd can save, even if it is made in inference mode."""
    with torch.inference_mode(False):
        return TORCH.wrap(copy_of(dense, dtype))

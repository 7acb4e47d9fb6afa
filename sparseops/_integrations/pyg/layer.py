"""What the faster layers share: deciding whether a call is one that they cover.

PyG's private names are used here alone, but for the cache of `GCNConv`.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn import Parameter
from torch_geometric import EdgeIndex

from sparseops._adapters.torch_private import has_own_hooks
from sparseops._api.runtime import info
from sparseops._integrations.pyg.graph import Graph
from sparseops._integrations.pyg.indices import graph_of

# Something on the sources, and on the destinations. PyG lets the second be None.
Pair: TypeAlias = Sequence[Any]
Size: TypeAlias = Sequence[Any] | None

_REDUCTIONS = {
    gnn.SumAggregation: "sum",
    gnn.MeanAggregation: "mean",
    gnn.MaxAggregation: "max",
    gnn.MinAggregation: "min",
}
_STEPS = ("message", "aggregate", "update", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


def as_pair(x: Tensor | Pair) -> Pair:
    return x if isinstance(x, (tuple, list)) else (x, x)


@cache
def _usable_gpus() -> Collection[str]:
    return info()["cuda"]["devices"]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernels(ordinal: int) -> bool:
    """PyTorch can use a GPU that we cannot, as when PyCUDA is missing."""
    return f"cuda:{ordinal}" in _usable_gpus()


def _is_beside(x: Any, other: Any) -> bool:
    """Whether it is a dense tensor on the device of the other, which is one that we can use."""
    if not (isinstance(x, Tensor) and isinstance(other, Tensor) and x.layout == torch.strided):
        return False
    return other.is_cpu if x.is_cpu else x.is_cuda and x.device == other.device and _has_kernels(x.device.index)


def is_covered(x: Any, index: Any) -> bool:
    """Whether it holds features of a kind that the kernels take with those indices, and gives PyG's result dtype."""
    is_taken = _is_beside(x, index) and x.dtype in (torch.float32, torch.float64)
    return is_taken and not torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")


def is_index(index: Any, rank: int) -> bool:
    """Whether it is a dense tensor of indices, of that rank and not empty."""
    is_dense = isinstance(index, Tensor) and index.layout == torch.strided
    return is_dense and index.dtype in (torch.int64, torch.int32) and index.ndim == rank and index.numel() > 0


def is_on_edges(x: Any, edge_index: Tensor) -> bool:
    """Whether it is a vector or a matrix with a row for each edge. PyG also broadcasts and flattens other shapes."""
    return isinstance(x, Tensor) and x.ndim in (1, 2) and x.shape[0] == edge_index.shape[1]


def is_plain_linear(linear: Any) -> bool:
    """Whether nobody would notice if it were given only some of the rows, or if its weight were used without it."""
    is_own = type(linear) is gnn.Linear and "forward" not in linear.__dict__
    if not is_own or has_own_hooks(linear):
        return False
    # Pruning replaces a parameter with a tensor, which is stale until the layer is called.
    return isinstance(linear.weight, Parameter) and (linear.bias is None or isinstance(linear.bias, Parameter))


def padded(rows: Tensor, length: int, filler: Tensor | None = None) -> Tensor:
    """The result on a trimmed graph, with zeros or a filler for the destinations that were left out."""
    if rows.shape[0] == length:
        return rows
    return torch.cat(
        [rows, (rows.new_zeros(()) if filler is None else filler).expand(length - rows.shape[0], rows.shape[1])]
    )


def plain_copy(module: Any) -> Any:
    """PyG's own module with the same parameters, for TorchScript, which cannot call the kernels."""
    plain: Any = object.__new__(type(module).__bases__[-1])
    plain.__setstate__(module.__dict__)
    return plain


@contextmanager
def _as_pygs_class(layer: "Layer") -> Iterator[None]:
    """PyG generates `propagate` from the source of a new layer's class. That of ours would give a broken one."""
    faster = type(layer)
    layer.__class__ = faster.__bases__[-1]
    yield
    layer.__class__ = faster


class Layer(gnn.MessagePassing):  # type: ignore[misc]
    """Comes before one of PyG's layers among the bases of its faster subclass. It adds no state."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with _as_pygs_class(self):
            type(self).__init__(self, *args, **kwargs)

    @property
    def _source(self) -> int:
        """The row of `edge_index` that messages come from."""
        return int(self.flow == "target_to_source")

    @property
    def _reduction(self) -> str:
        """Empty if the layer has another aggregation."""
        return _REDUCTIONS.get(type(self.aggr_module), "")

    def _graph(self, x: Pair, edge_index: Any, size: Size = None, edge_attr: Tensor | None = None) -> Graph | None:
        """The graph of a call, or None if PyG's code must run it, which includes reporting a wrong shape."""
        if self._is_observed() or not self._reduction or self.node_dim not in (0, -2):
            return None
        if not (is_index(edge_index, 2) and edge_index.shape[0] == 2 and len(x) == 2):
            return None
        if not (size is None or len(size) == 2) or not (edge_attr is None or is_on_edges(edge_attr, edge_index)):
            return None
        if x[0] is None or not all(each is None or (is_covered(each, edge_index) and each.ndim == 2) for each in x):
            return None
        stated = edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else size or (None, None)
        sizes: list[Any] = [count if each is None else each.shape[0] for each, count in zip(x, stated, strict=True)]
        if any(count is not None and count != found for count, found in zip(stated, sizes, strict=True)):
            return None
        sources, destinations = sizes[0], sizes[0] if sizes[1] is None else sizes[1]
        if self._source and sources != destinations:  # PyG's layers disagree on which size then belongs to which row.
            return None
        return graph_of(edge_index, (sources, destinations), self._source)

    def _with_bias(self, out: Tensor) -> Tensor:
        return out if self.bias is None else out + self.bias

    def _is_observed(self) -> bool:
        """Whether somebody expects to see or change the messages, which the kernels never form."""
        state = self.__dict__
        if self.explain or any(map(state.get, _HOOKS)) or any(map(state.get, _STEPS)):
            return True
        return self.aggr_module is not None and has_own_hooks(self.aggr_module)

    def __setstate__(self, state: dict[str, Any]) -> None:
        with _as_pygs_class(self):
            self.__setstate__(state)

    __prepare_scriptable__ = plain_copy

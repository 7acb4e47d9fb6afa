"""From a caller's indices to a checked graph. That of an ``edge_index`` lasts while the tensor does, unchanged."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from sparseops._adapters.torch import TORCH
from sparseops._backends.dispatch import backend_of
from sparseops._integrations.pyg.graph import DeviceGraph, Graph, PreparedGraph, TracedGraph


class NodeIndexError(IndexError, ValueError):
    """An index that names no node. PyG's callers expect the first kind of error, and ours the second."""


class _Known(NamedTuple):
    tensor: "weakref.ref[Tensor]"  # The record goes when it does.
    edges: Any  # A copy: in NumPy, or else a tensor on the device.
    graphs: dict[tuple[tuple[int, int], int], Graph]


_known: dict[int, _Known] = {}


def as_plain(indices: Tensor) -> Tensor:
    """The ordinary tensor within one of PyG's."""
    return indices.as_tensor() if isinstance(indices, (EdgeIndex, Index)) else indices


def ends_of(edge_index: Tensor, source: int) -> tuple[Tensor, Tensor]:
    """The sources, which are in that row, and the destinations."""
    edges = as_plain(edge_index)
    return edges[source], edges[1 - source]


def graph_of(edge_index: Tensor, shape: tuple[int, int], source: int) -> Graph:
    """The edges are compared with a copy on each call, since a write through NumPy or `data` leaves no other trace."""
    tensor = as_plain(edge_index)
    if TORCH.is_traced(tensor):
        return TracedGraph(*ends_of(tensor, source), shape)
    key, records = id(edge_index), _known
    known = records.get(key)
    if known is None or not _holds(tensor, known.edges):
        edges = tensor.numpy().copy() if _is_on_host(tensor) else tensor.clone(memory_format=torch.contiguous_format)
        known = records[key] = _Known(weakref.ref(edge_index, lambda _: records.pop(key, None)), edges, {})
    if (shape, source) not in known.graphs:
        sources = _checked(known.edges[source], shape[0], f"edge_index[{source}, ")
        destinations = _checked(known.edges[1 - source], shape[1], f"edge_index[{1 - source}, ")
        kind = PreparedGraph if _is_on_host(tensor) else DeviceGraph
        known.graphs[shape, source] = kind(sources, destinations, shape)
    return known.graphs[shape, source]


def graph_of_groups(index: Tensor, groups: int) -> Graph:
    """An edge from each row to the group that `index` gives it."""
    index, shape = as_plain(index), (index.shape[0], groups)
    if TORCH.is_traced(index):
        return TracedGraph(torch.arange(shape[0], device=index.device), index, shape)
    if _is_on_host(index):
        return PreparedGraph(np.arange(shape[0]), _checked(index.numpy().astype(np.int64), groups, "index["), shape)
    rows = torch.arange(shape[0], device=index.device)
    return DeviceGraph(rows, _checked(index.contiguous(), groups, "index["), shape)


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _holds(tensor: Tensor, edges: Any) -> bool:
    """On a GPU this waits for the device."""
    if isinstance(edges, np.ndarray):
        return _is_on_host(tensor) and np.array_equal(edges, tensor.numpy())
    return edges.device == tensor.device and edges.equal(tensor)


def _checked(ids: Any, nodes: int, prefix: str) -> Any:
    """They are a contiguous array or tensor."""
    dense = ids if isinstance(ids, np.ndarray) else TORCH.view(ids, "the indices")
    if (place := backend_of(dense.device).pattern.first_outside(dense, nodes)) >= 0:
        raise NodeIndexError(f"{prefix}{place}] is {int(ids[place])}, but it must be in [0, {nodes}) to name a node")
    return ids

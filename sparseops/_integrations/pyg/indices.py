"""From a caller's indices to a checked graph. That of an ``edge_index`` lasts while the tensor does, unchanged."""

import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from sparseops._adapters.torch import TORCH
from sparseops._backends.cpu.pattern import first_outside
from sparseops._core.arrays import HostArray
from sparseops._integrations.pyg.graph import Graph, PreparedGraph, TracedGraph


class NodeIndexError(IndexError, ValueError):
    """An index that names no node. PyG's callers expect the first kind of error, and ours the second."""


class _Known(NamedTuple):
    tensor: "weakref.ref[Tensor]"  # The record goes when it does.
    edges: HostArray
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
    key, records, edges = id(edge_index), _known, tensor.numpy()
    known = records.get(key)
    if known is None or not np.array_equal(known.edges, edges):
        known = records[key] = _Known(weakref.ref(edge_index, lambda _: records.pop(key, None)), edges.copy(), {})
    if (shape, source) not in known.graphs:
        sources = _checked(known.edges[source], shape[0], f"edge_index[{source}, ")
        destinations = _checked(known.edges[1 - source], shape[1], f"edge_index[{1 - source}, ")
        known.graphs[shape, source] = PreparedGraph(sources, destinations, shape)
    return known.graphs[shape, source]


def graph_of_groups(index: Tensor, groups: int) -> Graph:
    """An edge from each row to the group that `index` gives it."""
    index, shape = as_plain(index), (index.shape[0], groups)
    if TORCH.is_traced(index):
        return TracedGraph(torch.arange(shape[0]), index, shape)
    return PreparedGraph(np.arange(shape[0]), _checked(index.numpy().astype(np.int64), groups, "index["), shape)


def _checked(ids: HostArray, nodes: int, prefix: str) -> HostArray:
    if (place := first_outside(ids, nodes)) >= 0:
        raise NodeIndexError(f"{prefix}{place}] is {ids[place]}, but it must be in [0, {nodes}) to name a node")
    return ids

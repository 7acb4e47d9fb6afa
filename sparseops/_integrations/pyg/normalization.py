"""`gcn_norm` and `get_laplacian`, which many layers call on the same graph at every step.

PyG's own function computes the result. A copy stays with the graph in the cache of prepared patterns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparseops._integrations.pyg import scope
from sparseops._integrations.pyg.functions import is_sparse_matrix, sparse_indices
from sparseops._integrations.pyg.graph import prepared_if_valid
from sparseops._integrations.pyg.lazy import is_followed

# Normalising an edge takes about as long as aggregating this many features.
_WORK_OF_AN_EDGE = 8
_OPTIONS = (type(None), bool, int, str, torch.dtype)


class _Sparse(NamedTuple):
    """A copy of a sparse matrix, in tensors whose memory the cache can count."""

    first: Tensor
    second: Tensor
    format: str
    values: Tensor
    shape: torch.Size


class _Remembered(NamedTuple):
    """Copies of the weights that a normalising function was given, and of the edges and weights it returned."""

    given_weights: Tensor | None
    edges: Tensor | _Sparse | None  # None if the function returned the edges that it was given.
    weights: Tensor | None


def normalize(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces `gcn_norm` and `get_laplacian`.

    Each takes `edge_index`, `edge_weight`, `num_nodes` and options, and returns edges and their weights.
    """
    within = None if torch.compiler.is_dynamo_compiling() else scope.current_scope()
    if within is None:
        return original(*args, **kwargs)
    options = dict(zip(original.__code__.co_varnames, args, strict=False)) | kwargs
    edges, weights = options.pop("edge_index", None), options.pop("edge_weight", None)
    remembered = _remembered_for(within, edges, weights, options)
    if remembered is None:
        return original(*args, **kwargs)
    weights = weights if edges.layout == torch.strided else edges.values()
    indices = edges if edges.layout == torch.strided else sparse_indices(edges)[1]
    steps = filter(callable, map(original.__globals__.get, original.__code__.co_names))  # A program may replace one.
    key = original.__name__, edges.layout, indices.dtype, torch.get_default_dtype(), *options.items(), *steps
    compute = partial(original, *args, **kwargs)
    return scope.run(original.__name__, None, _recall, remembered, key, edges, weights, compute)


def _remembered_for(within: scope.Scope, edges: Any, weights: Any, options: dict[str, Any]) -> dict[Any, Any] | None:
    """The dict in which the cache keeps results for the graph `edges`, or None if this result is not to be kept."""
    nodes = options.get("num_nodes")
    if is_sparse_matrix(edges) and weights is None:
        (first, second, format), shape, weights = sparse_indices(edges), tuple(edges.shape), edges.values()
    elif type(edges) is Tensor and edges.layout == torch.strided and edges.ndim == 2 and type(nodes) is int:
        if edges.shape[0] != 2 or within.is_small(edges.shape[1] * _WORK_OF_AN_EDGE):
            return None
        first, second, format, shape = edges[0], edges[1], "coo", (nodes, nodes)
    else:
        return None
    if not (weights is None or (type(weights) is Tensor and weights.is_cpu and not weights.requires_grad)):
        return None
    if not second.is_cpu or is_followed() or not all(isinstance(each, _OPTIONS) for each in options.values()):
        return None
    if second.dtype not in (torch.int32, torch.int64) or min(shape) < 1:
        return None
    prepared = prepared_if_valid(first, second, format, shape)
    return None if prepared is None else prepared.derived


def _recall(
    remembered: dict[Any, Any], key: Any, edges: Tensor, weights: Tensor | None, compute: Callable[[], Any]
) -> tuple[Tensor, Tensor | None]:
    """A copy of the result that is remembered under `key` for these weights, or else `compute()`.

    A result is kept from the second call on, so that graphs which never return cost no copies.
    """
    known = remembered.get(key)
    if known is not None and _are_equal(known.given_weights, weights):
        return edges if known.edges is None else _restored(known.edges), _copy(known.weights)
    result = new_edges, new_weights = compute()
    if key in remembered and known is None:
        remembered[key] = _Remembered(
            _copy(weights), None if new_edges is edges else _kept(new_edges), _copy(new_weights)
        )
    else:
        remembered[key] = None
    return result


def _are_equal(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.dtype == second.dtype and first.equal(second)


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()


def _kept(edges: Tensor) -> Tensor | _Sparse:
    if edges.layout == torch.strided:
        return edges.clone()
    first, second, format = sparse_indices(edges)
    return _Sparse(first.clone(), second.clone(), format, edges.values().clone(), edges.shape)


def _restored(kept: Tensor | _Sparse) -> Tensor:
    if not isinstance(kept, _Sparse):
        return kept.clone()
    values, options = kept.values.clone(), {"size": kept.shape, "device": "cpu", "check_invariants": False}
    if kept.format == "csr":
        return torch.sparse_csr_tensor(kept.first.clone(), kept.second.clone(), values, **options)
    return torch.sparse_coo_tensor(torch.stack([kept.first, kept.second]), values, is_coalesced=True, **options)

"""Turning a model's layers into their faster subclasses."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch_geometric.nn as gnn
from torch import nn

import sparseops._integrations.torch.routes  # noqa: F401  The operators must exist before a compiler traces a layer.
from sparseops._integrations.pyg import aggregations, attention, convolutions

_M = TypeVar("_M", bound=nn.Module)

_FASTER = {
    gnn.GCNConv: convolutions.GCNConv,
    gnn.SAGEConv: convolutions.SAGEConv,
    gnn.GINConv: convolutions.GINConv,
    gnn.GraphConv: convolutions.GraphConv,
    gnn.GATConv: attention.GATConv,
    gnn.GATv2Conv: attention.GATv2Conv,
    gnn.TransformerConv: attention.TransformerConv,
    gnn.SumAggregation: aggregations.SumAggregation,
    gnn.MeanAggregation: aggregations.MeanAggregation,
    gnn.MaxAggregation: aggregations.MaxAggregation,
}


def accelerate(model: _M) -> _M:
    """Run a PyTorch Geometric model's message passing on our kernels, in place.

    It speeds up ``GCNConv``, ``SAGEConv``, ``GINConv``, ``GraphConv``, ``GATConv``, ``GATv2Conv``,
    ``TransformerConv``, and the sum, mean and max aggregation modules. Each becomes an instance of a subclass with the
    same name, parameters and calls. A subclass of your own, and a call that we do not cover, run PyG's code.

    Parameters
    ----------
    model : torch.nn.Module
        A layer, or any module that holds some.

    Returns
    -------
    torch.nn.Module
        `model` itself.

    Examples
    --------
    >>> import torch
    >>> from torch_geometric.nn import GINConv
    >>> from sparseops.pyg import accelerate
    >>> layer = accelerate(GINConv(torch.nn.Identity()))
    >>> layer(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])).flatten()
    tensor([1., 2., 7.])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is a {type(model).__name__}")
    inner = set(_aggregations_of_layers(model))
    for module in model.modules():
        if type(module) in _FASTER and module not in inner:
            module.__class__ = _FASTER[type(module)]
    return model


def _aggregations_of_layers(model: nn.Module) -> Iterator[Any]:
    """These run only when a layer runs PyG's code, which should then be PyG's throughout."""
    for module in model.modules():
        if isinstance(module, gnn.MessagePassing) and module.aggr_module is not None:
            yield from module.aggr_module.modules()

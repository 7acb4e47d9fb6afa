"""The table of PyG's functions that we take, for the switch and for `pyg.accelerate`.

Both reroute the same functions. `pyg.accelerate` does so for good, and marks the modules whose calls are in scope.
"""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any, TypeVar

import torch_geometric
import torch_geometric.nn as gnn
from torch import nn
from torch_geometric import utils
from torch_geometric.nn.conv import gcn_conv

import sparseops._integrations.torch.compiler  # noqa: F401  A compiler must be told of us before it traces a layer.
from sparseops._adapters.torch_private import compile_callers_only
from sparseops._integrations import decision
from sparseops._integrations.pyg import functions, fused, normalization, propagate
from sparseops._integrations.pyg.rerouting import can_reroute, reroute, restore
from sparseops._integrations.pyg.scope import MARK, SWITCH, Scope
from sparseops._integrations.report import STOPWATCH

_M = TypeVar("_M", bound=nn.Module)

# An owner, the name of its function, and our replacement, which takes the original before the call's arguments.
_TABLE: list[tuple[Any, str, Any]] = [
    (gnn.MessagePassing, "_index_select", propagate.index_select),
    (gnn.MessagePassing, "_lift", propagate.lift),
    (gnn.MessagePassing, "aggregate", propagate.aggregate),
    (gnn.Aggregation, "reduce", functions.reduce),
    (gnn.InnerProductDecoder, "forward", functions.decode),
    (utils, "scatter", functions.scatter),
    (utils, "softmax", functions.softmax),
    (utils, "spmm", functions.spmm),
    (utils, "get_laplacian", normalization.normalize),
    (gcn_conv, "gcn_norm", normalization.normalize),
    *((kind, "forward", forward) for kind, forward in fused.FORWARDS.items()),
]

_MARKED = gnn.MessagePassing, gnn.Aggregation, gnn.InnerProductDecoder

_lock = threading.RLock()
_rerouted: list[FunctionType] = []
_users = 0


@contextmanager
def rerouted() -> Iterator[None]:
    """A context that keeps PyG's functions rerouted. They are restored when the last user of them has left."""
    _add_user()
    try:
        yield
    finally:
        _remove_user()


def _add_user() -> None:
    global _users
    with _lock:
        if not _users:
            _reroute_table()
        _users += 1


def _remove_user() -> None:
    global _users
    with _lock:
        _users -= 1
        while _rerouted and not _users:
            restore(_rerouted.pop())


def _reroute_table() -> None:
    for owner, name, replacement in _TABLE:
        function: Any = getattr(owner, name, None)
        if can_reroute(function) and function.__globals__["__name__"].startswith("torch_geometric."):
            reroute(function, replacement)
            _rerouted.append(function)
        else:
            decision.remark(
                f"PyG {torch_geometric.__version__}'s {name} is missing or was replaced, and is left alone."
            )


def install(undo: ExitStack) -> None:
    """Put all of PyG's calls in scope, until `undo` is closed."""
    _add_user()
    undo.callback(_remove_user)
    undo.callback(setattr, SWITCH, "is_on", False)
    SWITCH.is_on = True


def accelerate(model: _M) -> _M:
    """Run a PyTorch Geometric model's message passing on our kernels, in place.

    It covers every ``MessagePassing`` layer, your own included, and the aggregation modules. Their classes, calls,
    ``state_dict``, hooks, random draws and results stay as they are. ``sparseops.report()`` says which calls gained.

    Parameters
    ----------
    model : torch.nn.Module
        A layer, or any module that holds some. A warning says if it holds none.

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
    modules = [each for each in model.modules() if isinstance(each, _MARKED)]
    if not modules:
        warnings.warn(
            f"{type(model).__name__} has no MessagePassing layer or Aggregation module, so nothing was accelerated. "
            "For PyG's functions and PyTorch's sparse tensors, use sparseops.accelerate().",
            stacklevel=2,
        )
    for module in modules:
        mark(module)
    return model


def mark(module: nn.Module) -> None:
    """Put a layer's or an aggregation's calls in scope."""
    module.__dict__[MARK] = Mark()


class Mark(Scope):
    """The scope of a marked module. Pickles name this class, and loading one reads the threshold anew."""

    def __init__(self) -> None:
        super().__init__(decision.read_threshold(), is_marked=True)
        with _lock:
            if "__call__" not in vars(gnn.MessagePassing):
                _add_user()
                compile_callers_only(propagate.call_layer.__code__)
                gnn.MessagePassing.__call__ = propagate.call_layer
                STOPWATCH.start(__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, ()


SWITCH.rerouted = rerouted
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

"""Paddle's tensors, passed to a function of `sparseops` itself. A dense one is read like any DLPack producer."""

import sys
from typing import Any

MARKER_ATTRIBUTE = "stop_gradient"  # An attribute of all its tensors, and of no other library's arrays.
_ADVICE = "The products of sparseops.paddle take Paddle's sparse tensors, and pass on gradients"
# NumPy refuses lists that are nested more deeply.
_MOST_AXES = 64


def _is_tensor(value: object) -> bool:
    # The attribute comes first: once torch.compile has seen a module missing, it compiles again after any import.
    paddle = sys.modules.get("paddle") if hasattr(value, MARKER_ATTRIBUTE) else None
    return paddle is not None and isinstance(value, paddle.Tensor)


def refuse_sparse(a: Any, name: str = "an argument") -> None:
    if _is_tensor(a) and a.is_sparse():
        raise TypeError(f"{name} is a sparse Paddle tensor, which this function cannot take. {_ADVICE}.")


def readable(array: Any, name: str) -> Any:
    """A dense argument in a form that NumPy can read. Raise if that would cut off a gradient of Paddle's."""
    if _is_tensor(array):
        refuse_sparse(array, name)
        if not array.stop_gradient and sys.modules["paddle"].is_grad_enabled():
            raise TypeError(
                f"{name} is a Paddle tensor that needs a gradient, which a NumPy result would lose. {_ADVICE}. "
                "Otherwise detach it, or call this under paddle.no_grad()."
            )
        return array if array.stop_gradient else array.detach()
    if isinstance(array, (list, tuple)) and "paddle" in sys.modules:
        _check_items(array, name, _MOST_AXES)
    return array


def _check_items(items: Any, name: str, depth: int) -> None:
    """Check the tensors in nested lists, which NumPy would read without asking whether they need a gradient."""
    if depth and not set(map(type, items)) <= {int, float}:
        for each in items:
            if isinstance(each, (list, tuple)):
                _check_items(each, name, depth - 1)
            else:
                readable(each, f"an item of {name}")

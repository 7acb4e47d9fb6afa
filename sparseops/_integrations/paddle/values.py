"""From a sparse tensor to its values and back, in ways that pass on a gradient.

Paddle 3.3 has no gradient for the values of a CSR tensor, and crashes when it adds two gradients in that format. So a
CSR tensor's values are one step of the graph, however many products read them, whose gradients add up as vectors.
"""

import weakref
from functools import partial
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from sparseops._integrations.paddle.autograd import Step, needs_gradient
from sparseops._integrations.paddle.tensors import Layout, places_of, tensor_on

_ATTRIBUTE = "_sparseops_values"


class _Recorded(NamedTuple):
    """What `values_of` last gave for a CSR tensor. The values share the tensor's memory, and so are never stale."""

    values: Tensor
    layout: Layout
    step: "weakref.ref[Step]"


def values_of(a: Tensor, layout: Layout) -> Tensor:
    """A sparse tensor's values, as a dense tensor that passes its gradient on to `a`."""
    if not layout.is_csr:
        return a.values()
    values, known = a.detach().values(), getattr(a, _ATTRIBUTE, None)
    if not needs_gradient(a):
        return values
    if known is None:
        if a.is_leaf:
            a.register_hook(partial(_accumulate, weakref.ref(a)))
    elif known.step() and known.values.data_ptr() == values.data_ptr() and known.layout.equals(layout):
        return known.values
    step = Step(values, lambda grad: [layout.filled(_first_order(grad))])
    setattr(a, _ATTRIBUTE, known := _Recorded(step.record([a]), layout, weakref.ref(step)))
    return known.values


def _accumulate(leaf: "weakref.ref[Tensor]", grad: Tensor) -> Tensor:
    """A hook that adds to a CSR tensor's gradient from an earlier pass. Paddle ignores the empty COO one returned."""
    a = leaf()
    if a is None or a.grad is None:
        return grad
    with paddle.no_grad():
        values = a.grad.values()
        values.add_(_values_at(Layout.of(a.grad, "a gradient"), grad)[0])
    return Layout((np.empty((a.ndim, 0), np.int64),), tuple(a.shape)).filled(values[:0])


def sparse_tensor(layout: Layout, values: Tensor) -> Tensor:
    result = layout.filled(values)
    return Step(result, partial(_values_at, layout)).record([values]) if needs_gradient(values) else result


def _values_at(layout: Layout, grad: Tensor) -> list[Tensor]:
    """The values of `grad` at the entries of `layout`. `grad` may be dense, or have other entries or another order."""
    _first_order(grad)
    if grad.is_sparse() and layout.equals(given := Layout.of(grad, "a gradient")):
        return [grad.values().clone()]
    wanted = places_of(layout.pattern("a result"), layout.shape)
    if not grad.is_sparse():
        return [paddle.gather(grad.flatten(), tensor_on(wanted))]
    present, values = places_of(given.pattern("a gradient"), given.shape), grad.values()
    order = np.append(present.argsort(), present.size)  # The last stands for an absent entry.
    nearest = order[present.searchsorted(wanted, sorter=order[:-1])]
    positions = np.where(np.append(present, -1)[nearest] == wanted, nearest, present.size)
    return [paddle.gather(paddle.concat([values, values.new_zeros([1])]), tensor_on(positions))]


def _first_order(grad: Tensor) -> Tensor:
    if paddle.is_grad_enabled():
        raise NotImplementedError("create_graph=True is not supported through a CSR operand or a sparse result")
    return grad

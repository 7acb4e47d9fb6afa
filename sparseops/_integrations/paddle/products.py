"""The functions of `sparseops.paddle`."""

from typing import Any, NamedTuple

import numpy as np
from paddle import Tensor

from sparseops._adapters.registry import Parts
from sparseops._api.products import sum_terms
from sparseops._core.arrays import HostArray
from sparseops._core.broadcast import Shape, broadcast_shape
from sparseops._integrations.paddle.autograd import computed, needs_gradient, run
from sparseops._integrations.paddle.tensors import Layout, places_of, require_tensor, tensor_on
from sparseops._integrations.paddle.values import sparse_tensor, values_of
from sparseops._ops.spgemm import SPGEMM
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import Pattern


class _Matrix(NamedTuple):
    """A sparse argument, which may be a batch."""

    layout: Layout
    pattern: Pattern
    values: Tensor


def _as_matrix(a: Tensor, name: str) -> _Matrix:
    require_tensor(a, name, sparse=True)
    layout = Layout.of(a, name)
    return _Matrix(layout, layout.pattern(name), values_of(a, layout))


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """Multiply a sparse matrix by a vector.

    Parameters
    ----------
    x : CSR or COO tensor, (m, n)
    vec : dense tensor, (n,)
    name : str, optional
        Ignored, as it is by Paddle in dynamic mode.

    Returns
    -------
    dense tensor, (m,)

    Examples
    --------
    >>> import paddle, sparseops.paddle
    >>> a = paddle.sparse.sparse_csr_tensor([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], [2, 3])
    >>> sparseops.paddle.mv(a, paddle.to_tensor([1.0, 2.0, 3.0])).tolist()
    [15.0, 20.0]
    """
    a = _as_matrix(x, "x")
    require_tensor(vec, "vec", sparse=False)
    if x.ndim != 2:
        raise ValueError(f"x must be a 2-D sparse tensor, but it has shape {a.layout.shape}. Use matmul for a batch.")
    return run("mv", (a.pattern,), (a.values, vec))


def matmul(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Multiply a sparse tensor by a dense one, a dense one by a sparse one, or two sparse ones.

    Parameters
    ----------
    x, y : tensors, (..., m, k) and (..., k, n), at least one of them CSR or COO
        A dense one broadcasts, and may be a vector, as in `paddle.matmul`.
    name : str, optional
        Ignored.

    Returns
    -------
    tensor, (..., m, n)
        Dense, unless both operands are sparse. It then has the format of `x`, with sorted entries.

    Examples
    --------
    >>> import paddle, sparseops.paddle
    >>> values = paddle.to_tensor([5.0, 6.0, 7.0], stop_gradient=False)
    >>> a = paddle.sparse.sparse_coo_tensor([[0, 1, 1], [2, 0, 1]], values, [2, 3], stop_gradient=False)
    >>> sparseops.paddle.matmul(a, paddle.to_tensor([[1.0], [2.0], [3.0]])).sum().backward()
    >>> values.grad.tolist()
    [3.0, 1.0, 2.0]
    """
    if not _are_both_sparse(x, y):
        return _dense_result(None, x, y, 0, 1)
    layout, places, values, shape = _sparse_product(x, y)
    return sparse_tensor(layout.with_places(places, shape), values)


def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """Compute ``beta * input + alpha * (x @ y)``.

    Parameters
    ----------
    input : tensor
        If `x` and `y` are both sparse, it is sparse and has the shape of their product. Otherwise it is dense, and
        broadcasts to that shape.
    x, y : tensors
        As for `matmul`.
    beta, alpha : number
    name : str, optional
        Ignored.

    Returns
    -------
    tensor
        Of the kind of `input`. A sparse one has an entry wherever `input` or the product has.

    Examples
    --------
    >>> import paddle, sparseops.paddle
    >>> a = paddle.sparse.sparse_csr_tensor([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], [2, 3])
    >>> sparseops.paddle.addmm(paddle.full([2, 1], 100.0), a, paddle.ones([3, 1]), alpha=-1).tolist()
    [[95.0], [87.0]]
    """
    are_sparse = _are_both_sparse(x, y)
    require_tensor(input, "input", sparse=are_sparse)
    _, *factors = sum_terms(input, beta, alpha)
    if not are_sparse:
        return _dense_result(input, x, y, *factors)
    addend, (_, places, values, shape) = _as_matrix(input, "input"), _sparse_product(x, y)
    if addend.layout.shape != shape:
        raise ValueError(f"input must have the shape of x @ y, {shape}, but it has shape {addend.layout.shape}")
    union, targets = np.unique(np.concatenate([places, places_of(addend.pattern, shape)]), return_inverse=True)
    scattered = run("mv", (_scatter_matrix(targets[places.size :], union.size),), (None, addend.values))
    sums = run("addmm", (_scatter_matrix(targets[: places.size], union.size),), (None, values, scattered), factors)
    return sparse_tensor(addend.layout.with_places(union, shape), sums)


def masked_matmul(x: Tensor, y: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """Compute ``x @ y`` at the entries of a sparse tensor only, without forming the product.

    Parameters
    ----------
    x, y : dense tensors, (..., m, k) and (..., k, n)
    mask : CSR or COO tensor, (..., m, n)
        Its values are ignored. Of `x`, `y` and `mask`, one with two axes serves all the items of a batch.
    name : str, optional
        Ignored.

    Returns
    -------
    sparse tensor, (..., m, n)
        In the format of `mask`, with the same entries in the same order.

    Examples
    --------
    >>> import paddle, sparseops.paddle
    >>> x, mask = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]]), paddle.eye(2).to_sparse_csr()
    >>> sparseops.paddle.masked_matmul(x, x.T, mask).values().tolist()
    [5.0, 25.0]
    """
    for tensor, label in ((x, "x"), (y, "y"), (mask, "mask")):
        require_tensor(tensor, label, sparse=label == "mask")
    layout = Layout.of(mask, "mask")
    if mask.ndim == 2:
        if not (counts := [each.shape[0] for each in (x, y) if each.ndim == 3]):
            return sparse_tensor(layout, run("masked_matmul", (layout.pattern("mask"),), (x, y)))
        count = counts[-1] if counts[0] == 1 else counts[0]
        values = run("batch_masked_matmul", (layout.pattern("mask"),), (x, y), (count, True))
        return sparse_tensor(layout.repeated(count), values.flatten())
    operands = _with_one_batch_axis(x, "x", layout), _with_one_batch_axis(y, "y", layout)
    values = run("batch_masked_matmul", (layout.pattern("mask"),), operands, (layout.matrices, False))
    return sparse_tensor(layout, values)


def _are_both_sparse(x: Tensor, y: Tensor) -> bool:
    require_tensor(x, "x")
    require_tensor(y, "y")
    if not (x.is_sparse() or y.is_sparse()):
        raise TypeError("one of x and y must be sparse, but both are dense")
    return x.is_sparse() and y.is_sparse()


def _dense_result(input: Tensor | None, x: Tensor, y: Tensor, beta: complex, alpha: complex) -> Tensor:
    """beta * input + alpha * (x @ y), where one of x and y is dense. For a plain product, `input` is None."""
    side, sparse, dense, names = ("", x, y, "xy") if x.is_sparse() else ("r", y, x, "yx")
    layout, pattern, values = _as_matrix(sparse, names[0])
    if sparse.ndim == 2 and input is None:
        return run(f"{side}matmul", (pattern,), (values, dense))
    if sparse.ndim == 2 and dense.ndim <= 2:
        return run(f"{side}addmm", (pattern,), (values, dense, input), (beta, alpha))
    input = _with_one_batch_axis(input, "input", layout, 1 if dense.ndim == 1 else 2)
    dense = _with_one_batch_axis(dense, names[1], layout)
    result = run(f"batch_{side}addmm", (pattern,), (values, dense, input), (layout.matrices, False, beta, alpha))
    return result.reshape([*layout.shape[:-2], *result.shape[1:]]) if sparse.ndim > 3 else result


def _with_one_batch_axis(dense: Any, name: str, layout: Layout, rank: int = 2) -> Any:
    """`dense` with the sparse tensor's batch axes merged into one, as the kernels need. An item has `rank` axes."""
    leading = layout.shape[:-2]
    if dense is None or len(leading) < 2 or dense.ndim <= rank:
        return dense
    shape = tuple(dense.shape)
    if broadcast_shape(leading, shape[:-rank]) != leading:
        raise ValueError(f"{name} must have batch axes that broadcast to {leading}, but its shape is {shape}")
    if shape[:-rank] != leading:
        dense = dense.expand([*leading, *shape[-rank:]])
    return dense.reshape([layout.matrices, *shape[-rank:]])


def _sparse_product(x: Tensor, y: Tensor) -> tuple[Layout, HostArray, Tensor, Shape]:
    """The layout of `x`; and the places, values and shape of x @ y. Batches multiply as block-diagonal matrices."""
    left, right = _as_matrix(x, "x"), _as_matrix(y, "y")
    first, second = left.layout.shape, right.layout.shape
    if first[:-2] != second[:-2] or first[-1] != second[-2]:
        raise ValueError(f"x and y must have shapes (..., m, k) and (..., k, n), but they have {first} and {second}")
    patterns, operands, shape = (left.pattern, right.pattern), (left.values, right.values), (*first[:-1], second[-1])
    is_followed = any(map(needs_gradient, operands))  # Only the masked product has a gradient.
    values, indptr, indices = computed(SPGEMM, patterns, (None, None) if is_followed else operands, (False,))
    sizes = left.pattern.shape[0], right.pattern.shape[1]
    pattern = checked_pattern(Parts("csr", indptr, indices, None, sizes), kept=False)
    values = run("masked_spgemm", (*patterns, pattern), operands) if is_followed else tensor_on(values)
    return left.layout, places_of(pattern, shape), values, shape


def _scatter_matrix(targets: HostArray, size: int) -> Pattern:
    """The matrix whose product with a vector adds item i to place `targets[i]` of a result of `size`."""
    return checked_pattern(Parts("coo", targets, np.arange(targets.size), None, (size, targets.size)), kept=False)

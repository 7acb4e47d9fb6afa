"""What can be done with gathered features without forming them for each edge.

Each rule takes the arguments of one of PyTorch's functions, and gives None to have it run as written.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import linear

from sparseops._integrations.pyg import scope
from sparseops._integrations.pyg.graph import graph_of, is_autocasting
from sparseops._integrations.pyg.lazy import RULES, Deferred, pending
from sparseops._integrations.pyg.rows import Rows, gather, unsqueezed
from sparseops._ops.call import call
from sparseops._ops.messages import GSDDMM

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

# A quotient is taken as a product with the reciprocal, whose gradient squares it. Between this divisor and its
# inverse, that square is a normal float32.
_LEAST_DIVISOR = 2.0**-62


class _Pair(NamedTuple):
    """Describes the "add", "sub" or "mul" of two gathers that have one shape and no weights."""

    op: str
    left: Rows
    right: Rows


class _Joined(NamedTuple):
    """Describes a `cat` of matrices along their features. The matrices are the operands of the `Deferred`."""

    widths: list[int]
    dtype: torch.dtype


def lazy_rows(rows: Rows) -> Tensor:
    """A lazy tensor for rows that have no weights, and whose operands nobody else holds."""
    deferred = Deferred(rows.layer, rows, partial(gather, axis=rows.axis), (rows.x, rows.index))
    return deferred.as_tensor(rows.shape, rows.dtype)


def rows_in(value: Any) -> Rows | None:
    """The `Rows` that describe `value`, if it is a lazy tensor of gathered features, perhaps times weights."""
    deferred = pending(value)
    return deferred.description if deferred and isinstance(deferred.description, Rows) else None


def _unweighted_rows_in(value: Any) -> Rows | None:
    return _unweighted(rows_in(value))


def _unweighted(description: object) -> Rows | None:
    """A lazy tensor's description, if that is of a gather along the first axis with no weights."""
    if isinstance(description, Rows) and description.weights is None and description.axis == 0:
        return description
    return None


def _rule(*functions: Any) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _is_cpu_tensor(value: Any) -> bool:
    """Whether `value` is a dense tensor or a parameter on the CPU, of no other subclass."""
    return type(value) in (Tensor, Parameter) and value.layout == torch.strided and value.is_cpu


@_rule(torch.mul, torch.multiply, Tensor.mul, Tensor.multiply, Tensor.__mul__, Tensor.__rmul__)
def _multiply(left: Any = None, right: Any = None, /, **options: Any) -> Tensor | None:
    if options:
        return None
    if (product := _pairwise("mul", left, right)) is not None:
        return product
    first, second = rows_in(left), rows_in(right)
    if second and (first is None or second.width > first.width):
        left, right = right, left
    if rows_in(left) is None:
        return None
    if (rows := _unweighted_rows_in(left)) and _is_same_for_all_edges(right, rows) and _may_map_all_nodes(rows, right):
        left.deferred.bypass()
        return lazy_rows(rows.on(rows.x * right))
    if (other := pending(right)) is not None:
        right = other.value()
    right = right.clone() if _is_cpu_tensor(right) else right
    return _scaled(left, torch.mul, right, right)


def _is_same_for_all_edges(factor: Any, rows: Rows) -> bool:
    """Whether a factor is a floating tensor with an entry for each feature, which can then scale the nodes' rows."""
    if not _is_cpu_tensor(factor) or factor.numel() < 2 or factor.dtype not in scope.FLOATS:
        return False
    return factor.ndim < len(rows.shape) or (factor.ndim == len(rows.shape) and factor.shape[0] == 1)


@_rule(torch.div, torch.true_divide, Tensor.div, Tensor.true_divide, Tensor.__truediv__)
def _divide(left: Any = None, right: Any = None, /, **options: Any) -> Tensor | None:
    rows = rows_in(left)
    if options or rows is None or rows.dtype not in scope.FULL_FLOATS:
        return None
    if isinstance(right, (int, float)):
        return _scaled(left, torch.div, right, 1 / right) if _is_invertible(right) else None
    if not _is_cpu_tensor(right) or right.numel() * 2 > prod(rows.shape):
        return None
    dtype = torch.result_type(rows.x.new_empty(1, dtype=rows.dtype), right)
    divisor = right.clone()
    promoted = divisor.to(dtype)
    return _scaled(left, torch.div, divisor, promoted.reciprocal()) if _is_invertible(promoted.detach()).all() else None


def _is_invertible(divisor: Any) -> Any:
    """Whether multiplying by the reciprocal of a number, or of each item of a tensor, is as accurate as dividing."""
    size = abs(divisor)
    return (size >= _LEAST_DIVISOR) & (size <= 1 / _LEAST_DIVISOR)


@_rule(torch.neg, Tensor.neg, Tensor.__neg__)
def _negate(value: Any = None, /, **options: Any) -> Tensor | None:
    return None if options else _scaled(value, torch.mul, -1, -1)


def _scaled(value: Any, function: Callable[..., Tensor], operand: Any, factor: Any) -> Tensor | None:
    """A lazy ``function(value, operand)``, which equals `value * factor`; or None if `Rows` cannot describe that.

    Nobody else may hold `operand` or `factor`.
    """
    rows = rows_in(value)
    if rows is None or not (_is_cpu_tensor(factor) or isinstance(factor, (int, float))):
        return None
    if (product := rows.times(factor)) is None:
        return None
    if isinstance(factor, Tensor):
        deferred = Deferred(rows.layer, product, function, (value.deferred, operand))
    else:
        deferred = Deferred(rows.layer, product, partial(function, other=operand), (value.deferred,))
    return deferred.as_tensor(product.shape, product.dtype)


@_rule(Tensor.view, Tensor.reshape, torch.reshape)
def _reshape(value: Any = None, /, *sizes: Any, **options: Any) -> Tensor | None:
    rows = None if options else rows_in(value)
    if rows is None or (reshaped := rows.reshaped(sizes)) is None:
        return None
    deferred = Deferred(rows.layer, reshaped, partial(torch.reshape, shape=reshaped.shape), (value.deferred,))
    return deferred.as_tensor(reshaped.shape, reshaped.dtype)


@_rule(Tensor.unsqueeze, torch.unsqueeze)
def _unsqueeze(value: Any = None, /, dim: Any = None, **options: Any) -> Tensor | None:
    rows = rows_in(value)
    return _reshape(value, unsqueezed(rows.shape, dim)) if rows and isinstance(dim, int) and not options else None


def _like(name: str, value: Any, /, *args: Any, **options: Any) -> Tensor | None:
    """The rule for `new_zeros` and its relatives, called `name`, which need only the lazy tensor's dtype."""
    return getattr(torch.empty(0, dtype=value.dtype, device="cpu"), name)(*args, **options) if pending(value) else None


for _name in ("new_empty", "new_full", "new_ones", "new_zeros"):
    _rule(getattr(Tensor, _name))(partial(_like, _name))


def _pairwise(op: str, left: Any = None, right: Any = None, /, *more: Any, **options: Any) -> Tensor | None:
    """The rule for the sum, difference or product of two gathers of one shape."""
    first, second = _unweighted_rows_in(left), _unweighted_rows_in(right)
    if more or options or not (first and second) or (first.shape, first.dtype) != (second.shape, second.dtype):
        return None
    left.deferred.bypass()
    right.deferred.bypass()
    pair = _Pair(op, first, second)
    deferred = Deferred(first.layer, pair, partial(_on_edges, pair), (first.x, second.x))
    return deferred.as_tensor(first.shape, first.dtype)


_rule(torch.add, Tensor.add, Tensor.__add__)(partial(_pairwise, "add"))
_rule(torch.sub, Tensor.sub, Tensor.__sub__)(partial(_pairwise, "sub"))


def _on_edges(pair: _Pair, left: Tensor, right: Tensor) -> Tensor:
    """For each edge, `pair.op` of a row of `left` and a row of `right`, chosen by the pair's indices, in one pass."""
    ends, targets = [(pair.left.index, len(left)), (pair.right.index, len(right))], "uv"
    if pair.left.is_on_destinations:  # The graph is then the one that the aggregation will ask the cache for.
        ends, targets = ends[::-1], "vu"
    graph = graph_of(ends[0][0], ends[1][0], (ends[0][1], ends[1][1]))
    assert graph is not None
    return call(GSDDMM, (graph.pattern,), (left, right), (pair.op, *targets))


@_rule(torch.sum, Tensor.sum)
def _sum(value: Any = None, /, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    """The rule for a sum over the last axis: of a gather it is taken for each node, and of a product it is a dot."""
    deferred = pending(value)
    if (rows := _unweighted_rows_in(value)) and not options and dim in (-1, rows.x.ndim - 1):
        value.deferred.bypass()
        return rows.x.sum(-1, keepdim).index_select(0, rows.index)
    pair = deferred and deferred.description
    if options or not isinstance(pair, _Pair) or pair.op != "mul" or dim not in (-1, pair.left.x.ndim - 1):
        return None
    value.deferred.bypass()
    dots = _run(deferred, "dot product", _on_edges, pair._replace(op="dot"), pair.left.x, pair.right.x)
    return dots if keepdim else dots.squeeze(-1)


@_rule(torch.cat, torch.concat, torch.concatenate)
def _cat(parts: Any = (), /, dim: Any = 0, **options: Any) -> Tensor | None:
    first = next(filter(None, map(_unweighted_rows_in, parts)), None)
    if options or first is None or dim not in (1, -1) or first.dtype not in scope.FULL_FLOATS:
        return None
    for part in parts:
        if not (pending(part) or _is_cpu_tensor(part)) or part.dtype != first.dtype:
            return None
        if len(shape := part.shape) != 2 or shape[0] != first.shape[0]:
            return None
    joined = _Joined([part.shape[1] for part in parts], first.dtype)
    deferred = Deferred(first.layer, joined, _cat_features, [pending(part) or part.clone() for part in parts])
    return deferred.as_tensor((first.shape[0], sum(joined.widths)), first.dtype)


def _cat_features(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 1)


@_rule(torch.matmul, Tensor.matmul, Tensor.__matmul__)
def _matmul(value: Any = None, weight: Any = None, /, **options: Any) -> Tensor | None:
    return _linear(value, weight.T) if not options and _is_cpu_tensor(weight) and weight.ndim == 2 else None


@_rule(linear)
def _linear(value: Any = None, weight: Any = None, /, bias: Any = None, **options: Any) -> Tensor | None:
    """The rule for a linear map: of a gather it is a gather of mapped rows, and of a `cat` a sum over the parts."""
    deferred = pending(value)
    if options or deferred is None or not _is_cpu_tensor(weight) or weight.shape[1:] != value.shape[-1:]:
        return None
    if not (bias is None or (_is_cpu_tensor(bias) and bias.shape == weight.shape[:1])):
        return None
    if rows := _unweighted_rows_in(value):
        if not _may_map_all_nodes(rows, weight):
            return None
        deferred.bypass()
        return lazy_rows(rows.on(_run(deferred, "Linear", linear, rows.x, weight, bias)))
    # Under autocast each part's product would be rounded to half precision before they are added.
    if not isinstance(deferred.description, _Joined) or is_autocasting(weight) or weight.dtype != value.dtype:
        return None
    on_nodes = [_mappable_rows(part, weight) for part in deferred.operands]
    if not any(on_nodes):
        return None
    deferred.bypass()
    weights = weight.split(deferred.description.widths, 1)
    return _run(deferred, "Linear", _sum_of_maps, deferred.operands, on_nodes, weights, bias)


def _mappable_rows(part: Deferred | Tensor, weight: Tensor) -> Rows | None:
    """The `Rows` of a part of a `cat`, if it is a plain gather whose linear map can be taken for each node.

    A difference of two gathers is not: mapping its sides first would lose digits where they are close.
    """
    rows = _unweighted(part.description) if isinstance(part, Deferred) else None
    return rows if rows and _may_map_all_nodes(rows, weight) else None


def _may_map_all_nodes(rows: Rows, weight: Tensor) -> bool:
    """Whether `weight` may be applied to every node's features before they are gathered.

    A node that no edge reads may hold NaN, which must not reach the gradient of the weight.
    """
    return not (weight.requires_grad and torch.is_grad_enabled()) or bool(rows.x.detach().sum().isfinite())


def _sum_of_maps(
    parts: Sequence[Deferred | Tensor], on_nodes: Sequence[Rows | None], weights: Sequence[Tensor], bias: Tensor | None
) -> Tensor:
    mapped: list[Rows] = []
    for rows, weight in zip(on_nodes, weights, strict=True):
        if rows:
            mapped.append(rows.on(linear(rows.x, weight, None if mapped else bias)))
    if len(mapped) == 1:
        out = gather(mapped[0].x, mapped[0].index, 0)
    else:
        out = _on_edges(_Pair("add", *mapped[:2]), mapped[0].x, mapped[1].x)
    for rows in mapped[2:]:
        out += gather(rows.x, rows.index, 0)
    for part, rows, weight in zip(parts, on_nodes, weights, strict=True):
        if not rows:
            out.addmm_(part.formula.evaluate(part.formula.leaves()) if isinstance(part, Deferred) else part, weight.T)
    return out


def _run(deferred: Any, step: str, function: Callable[..., Tensor], *args: Any) -> Tensor:
    return scope.run(f"{type(deferred.layer).__name__} {step}", None, function, *args)

"""The gradients of reductions over groups of rows."""

from collections.abc import Sequence
from typing import Any

from sparseops._backends.interface import EXTREMES
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, through_mean, widened


def _to_rows(back: Backward, grad: Tensor, index: Tensor, argmax: Tensor) -> Tensor:
    """The gradient of src, from that of its groups."""
    run, reduce, size = back.run, back.options[-2], grad.shape[0]
    if reduce in EXTREMES:
        return run("spread_to_argmax", (), (grad, index, argmax))
    if reduce == "logsumexp":
        weights = run("group_weights", (), (widened(back.operands[0]), index), (size,))
        return run("spread", (), (grad, index)) * weights
    if reduce == "mean":
        grad = through_mean(grad, run("collect", (), (index.new_ones(index.shape).double(), index), (size,)))
    return run("spread", (), (grad, index))


def _argmax(back: Backward, name: str) -> Tensor:
    """The argmax, which is found again if the call did not expect a backward pass, as in an exported program."""
    *options, reduce, argmax = back.options
    if reduce not in EXTREMES or argmax != "none":
        return back.results[1]
    src, indices = back.operands
    return back.run(name, (), (src.detach(), indices), (*options, reduce, "narrow"))[1]


def _scatter(back: Backward, grad: Tensor, _: Tensor) -> Gradients:
    return _to_rows(back, grad, back.operands[1], _argmax(back, "scatter")), None


def _padded(groups: Tensor) -> Tensor:
    """The groups with a row of zeros before and after them."""
    padded = groups.new_zeros((groups.shape[0] + 2, *groups.shape[1:]))
    padded[1:-1] = groups
    return padded


def _segment(back: Backward, grad: Tensor, _: Tensor) -> Gradients:
    """The gradient of a scatter with two more groups, for the rows before the first segment and after the last."""
    indptr, rows = back.operands[1].long(), back.shapes[0][0]
    index = indptr.new_zeros(rows + 1).index_add(0, indptr, indptr.new_ones(indptr.shape)).cumsum(0)[:-1]
    return _to_rows(back, _padded(grad), index, _padded(_argmax(back, "segment"))), None


def _saves_for_reduction(needed: Sequence[bool], *options: Any) -> Sequence[bool]:
    reduce, argmax = options[-2:]
    return reduce == "logsumexp" or (reduce in EXTREMES and argmax == "none"), True


def _group_totals(back: Backward, grad: Tensor) -> Gradients:
    return back.run("group_totals", (), (grad, back.operands[1]), back.options), None


def _softmax(back: Backward, grad: Tensor) -> Gradients:
    weights, grad = widened(back.results[0]), widened(grad)
    return (grad - _group_totals(back, weights * grad)[0]) * weights, None


def _gather(back: Backward, grad: Tensor) -> Gradients:
    return back.run("collect", (), (grad, back.operands[1]), (back.shapes[0][0],)), None


def _scatter_add(back: Backward, grad: Tensor) -> Gradients:
    return back.run("spread", (), (grad, back.operands[1])), None


def _saves_index(needed: Sequence[bool], *options: Any) -> Sequence[bool]:
    return False, True


SCATTER = Gradient(_scatter, _saves_for_reduction)
SEGMENT = Gradient(_segment, _saves_for_reduction)
SCATTER_SOFTMAX = Gradient(_softmax, _saves_index, saves_results=True)
GROUP_TOTALS = Gradient(_group_totals, _saves_index)
GATHER = Gradient(_gather, _saves_index)
SCATTER_ADD = Gradient(_scatter_add, _saves_index)

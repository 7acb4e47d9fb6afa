"""Gradients of scatter, segment and scatter_softmax, and of every max and min."""

import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, leaf

import sparseops as so

INDEX, INDPTR = torch.tensor([3, 0, 3, 1, 0, 3, 1]), torch.tensor([1, 3, 3, 6])
REDUCTIONS = ("sum", "mean", "max", "min", "logsumexp")


def reduced(groups, reduce):
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return torch.stack([getattr(each, name if len(each) or name == "logsumexp" else "sum")(0) for each in groups])


def pair(name):
    """One of our functions, and the same in plain PyTorch. An exponential hides the -inf of an empty group."""
    function, _, reduce = name.partition(" ")
    if function == "scatter":
        return (
            lambda x, i=INDEX: so.scatter(x, i, size=5, reduce=reduce).exp(),
            lambda x: reduced([x[torch.nonzero(j == INDEX)[:, 0]] for j in range(5)], reduce).exp(),
        )
    if function == "segment":
        return (
            lambda x, i=INDPTR: so.segment(x, i, reduce=reduce).exp(),
            lambda x: reduced([x[1:3], x[3:3], x[3:6]], reduce).exp(),
        )
    same_group = (INDEX[:, None] == INDEX).double()
    return lambda x, i=INDEX: so.scatter_softmax(x, i), lambda x: x.exp() / torch.tensordot(same_group, x.exp(), 1)


NAMES = [*(f"{function} {reduce}" for function in ("scatter", "segment") for reduce in REDUCTIONS), "softmax"]


@pytest.mark.parametrize("name", NAMES)
def test_first_and_second_derivatives(name):
    ours, reference = pair(name)
    for features in [(), (2, 19)]:
        assert_same_gradients(ours, reference, [leaf(7, *features)])
    assert torch.autograd.gradgradcheck(ours, leaf(7, 2), fast_mode=True)


@pytest.mark.parametrize("name", NAMES)
def test_transforms(name):
    (ours, reference), batch = pair(name), leaf(2, 7, 3).detach()
    expected = torch.autograd.functional.jacobian(reference, batch[0])
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(ours)(batch[0]), expected)
    torch.testing.assert_close(
        *(torch.vmap(torch.func.grad(lambda x, f=f: f(x).square().sum()))(batch) for f in pair(name))
    )


def every_function(x, index, indptr):
    parts = [so.scatter(x, index, size=len(x) - 2, reduce=reduce).exp() for reduce in ("mean", "max", "logsumexp")]
    return torch.cat([*parts, so.segment(x, indptr, reduce="min"), so.scatter_softmax(x, index)])


def test_one_compiled_graph_serves_any_index():
    torch.compiler.reset()
    run = torch.compile(every_function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_gradients(run, every_function, [leaf(7, 3), INDEX, INDPTR])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_gradients(run, every_function, [leaf(9, 3), torch.randint(7, (9,)), torch.tensor([0, 2, 2, 5, 9])])
        with pytest.raises(ValueError, match="must be below size"):
            run(leaf(7, 3), INDEX + 2, INDPTR)


def test_a_program_exported_without_gradients_or_a_size_has_both():
    class Model(torch.nn.Module):
        def forward(self, x, index):
            return so.scatter(x, index, reduce="max")

    program = torch.export.export(Model(), (leaf(7, 2).detach(), INDEX)).module()
    assert_same_gradients(program, Model(), [leaf(7, 2), INDEX * 2])


def test_a_tie_gives_the_gradient_to_the_first_row_and_the_result_may_be_overwritten():
    x = torch.ones(7, requires_grad=True)
    values, rows = so.scatter(x, INDEX, reduce="max", return_index=True)
    values.mul_(2).backward(torch.tensor([1, 2, torch.nan, torch.inf]))
    assert rows.tolist() == [1, 3, -1, 0]
    assert x.grad.tolist() == [torch.inf, 2, 0, 4, 0, 0, 0]
    so.gspmm(cases.graph(), "copy_rhs", "max", None, x).relu_().sum().backward()


def test_an_index_that_changes_before_the_backward_pass_is_an_error():
    index = INDEX.clone()
    result = so.scatter(leaf(7), index)
    index[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_no_rows_have_a_gradient(reduce):
    x = leaf(0, 3)
    so.scatter(x, INDEX[:0], size=2, reduce=reduce).exp().sum().backward()
    assert x.grad.shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("width", [5, 121])
def test_the_gradient_of_a_max_over_a_graph_with_hubs(width, dtype):
    row, col = (torch.randint(200, (6000,)).masked_fill(torch.rand(6000) < 0.5, hub) for hub in (3, 8))
    g, seed = so.COO(row, col, shape=(210, 220)), torch.randint(-1, 2, (220, width)).to(dtype)
    x, w = (torch.randint(60, (n, width)).to(dtype).requires_grad_() for n in (210, 6000))
    for op, messages in [("copy_lhs", x[row]), ("copy_rhs", w), ("sub", x[row] - w)]:
        members = [torch.nonzero(col == v)[:, 0] for v in range(200)]
        first = torch.stack([own[messages[own].argmax(0)] for own in members])
        got, expected = (
            torch.autograd.grad(result, (x, w), seed[:200], materialize_grads=True)
            for result in (so.gspmm(g, op, "max", x, w)[:200], messages.gather(0, first))
        )
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("features", "weights", "dtype"),
    [
        ((4, 16), (4, 1), torch.float32),
        ((3, 21), (3, 1), torch.float64),
        ((5, 3), (5, 1), torch.bfloat16),
        ((130,), (), torch.float32),
        ((70,), (70,), torch.float32),
        ((), (), torch.float64),
    ],
)
def test_the_gradients_of_a_weighted_max_over_a_graph_with_hubs(features, weights, dtype):
    row, col = (torch.randint(200, (6000,)).masked_fill(torch.rand(6000) < 0.5, hub) for hub in (3, 8))
    g, seed = so.COO(row, col, shape=(210, 220)), torch.randint(-1, 2, (220, *features)).to(dtype)
    x, w = torch.randint(1, 16, (210, *features)).to(dtype), torch.randint(1, 16, (6000, *weights)).to(dtype)
    x[5], w[::50] = -torch.inf, 16  # An edge that loses passes nothing on, whatever it holds.
    members = [torch.nonzero(col == v)[:, 0] for v in range(200)]
    for op, needed in [("mul", "xw"), ("mul", "x"), ("mul", "w"), ("sub", "xw"), ("add", "w")]:
        inputs = [each for each, name in ((x, "x"), (w, "w")) if each.requires_grad_(name in needed).requires_grad]
        left, right = torch.broadcast_tensors(
            x.double()[row], w.double().reshape(6000, *weights or [1] * len(features))
        )
        combine = getattr(torch, op)
        first = torch.stack([own[combine(left[own], right[own]).argmax(0)] for own in members])
        results = so.gspmm(g, op, "max", x, w)[:200], combine(left.gather(0, first), right.gather(0, first)).to(dtype)
        torch.testing.assert_close(*(torch.autograd.grad(each, inputs, seed[:200]) for each in results), rtol=0, atol=0)

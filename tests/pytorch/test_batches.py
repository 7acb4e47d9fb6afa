"""Batches with tensors: gradients, transforms, compilers and sparse tensors."""

import copy
import io

import numpy as np
import pytest
import torch
from pytorch.cases import assert_same_gradients, dense, graph, leaf, product

import sparseops as so
from sparseops.nn import SparseMatrix

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
KINDS = ("shared", "stacked", "joined")
LEADING = [None, (), (1,), (3,), (2, 3), (2, 1)]


def batch_of(kind, values, form="coo"):
    """Items of shape (4, 5), on values of shape (b, 7)."""
    g = graph(values.device.type, form)
    if kind == "joined":
        return so.stack([g.with_data(each) for each in values])
    return g.with_data(values) if kind == "shared" else so.stack([g] * len(values)).with_data(values.flatten())


def dense_of(values, form="coo"):
    return torch.stack([dense(graph(values.device.type, form), each) for each in values])


@pytest.mark.parametrize(("dtype", "form"), [(torch.float64, "csr"), (torch.complex128, "coo")])
@pytest.mark.parametrize(("count", "leading"), [*((3, each) for each in LEADING), (1, (2, 3)), (1, None)])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_those_of_dense_products(on, kind, count, leading, dtype, form):
    values = leaf(count, 7, on=on, dtype=dtype)
    y, x = (
        leaf(*(shape if leading is None else (*leading, *sizes)), on=on, dtype=dtype)
        for shape, sizes in (((5,), (5, 2)), ((4,), (2, 4)))
    )
    assert_same_gradients(lambda v, y: batch_of(kind, v, form) @ y, lambda v, y: dense_of(v, form) @ y, (values, y))
    assert_same_gradients(
        lambda v, x, bias: so.addmm(bias, x, batch_of(kind, v, form), 2, -3),
        lambda v, x, bias: 2 * bias - 3 * x @ dense_of(v, form),
        (values, x, leaf(5, on=on)),
    )


@pytest.mark.parametrize("leading", [((3,), (3,)), ((), (3,)), ((3,), (1,))])
@pytest.mark.parametrize("kind", ["matrix", "shared", "stacked"])
def test_masked_gradients_are_those_of_a_dense_product(on, kind, leading):
    g = graph(on)
    mask = g if kind == "matrix" else batch_of(kind, torch.ones(3, 7, device=on))
    rows, columns = g.to("cpu").row.tolist(), g.to("cpu").col.tolist()
    x, y = (
        leaf(*leading[0], 4, 2, on=on, dtype=torch.complex128),
        leaf(*leading[1], 2, 5, on=on, dtype=torch.complex128),
    )
    assert_same_gradients(
        lambda x, y: so.masked_matmul(x, y, mask).data.reshape(3, 7), lambda x, y: (x @ y)[:, rows, columns], (x, y)
    )


def chain(mask, values, x, y):
    """Every product of a batch, whose values are laid out like those of `mask`."""
    scores = so.masked_matmul(x, y.mT, mask)
    weights = scores.with_data(scores.data * values)
    return so.addmm(x, weights, y, 2, 3) + product(y[0].T, weights.mT).mT


def dense_chain(values, x, y):
    weights = dense_of(values.reshape(-1, 7)) * (x @ y.mT)
    return 2 * x + 3 * weights @ y + weights @ y[0]


def chain_arguments(kind, count=2):
    mask = batch_of(kind, torch.ones(count, 7))
    return mask, leaf(*mask.data.shape), leaf(count, 4, 2), leaf(count, 5, 2)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_gradcheck_to_second_order_and_in_forward_mode(kind):
    mask, *inputs = chain_arguments(kind)
    assert torch.autograd.gradcheck(lambda *each: chain(mask, *each), inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *each: chain(mask, *each), inputs, fast_mode=True)


@pytest.mark.parametrize("kind", KINDS)
def test_torch_func_transforms(kind):
    values, y = leaf(2, 7).detach(), leaf(3, 2, 5, 1).detach()
    made = batch_of(kind, values)

    def ours(v, y):
        batch = batch_of(kind, v) if kind == "joined" else made.with_data(v.reshape(made.data.shape))
        return (batch @ y).square()

    results = [
        (torch.func.jacrev(each, (0, 1))(values, y[0]), torch.vmap(each, (None, 0))(values, y))
        for each in (ours, lambda v, y: (dense_of(v) @ y).square())
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("kind", "counts"), [("shared", (3, 6)), ("stacked", (3,))])
def test_compiles_without_a_break(kind, counts):
    torch.compiler.reset()
    compiled = torch.compile(chain, fullgraph=True, dynamic=len(counts) > 1, backend="aot_eager")
    for count in counts:
        mask, *inputs = chain_arguments(kind, count)
        assert_same_gradients(lambda *each, mask=mask: compiled(mask, *each), dense_chain, inputs)


def test_an_empty_batch_has_empty_or_zero_gradients():
    values, x = leaf(0, 7), leaf(5, 2)
    (graph().with_data(values) @ x).sum().backward()
    assert (values.grad.shape, x.grad.count_nonzero()) == ((0, 7), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_their_items_and_their_copies_follow_a_parameter(kind):
    g, x = graph(), torch.ones(5)
    p = torch.nn.Parameter(torch.ones({"shared": (2, 7), "stacked": (14,), "joined": (7,)}[kind]))
    batch = (
        so.stack([g, g.with_data(p)])
        if kind == "joined"
        else (g if kind == "shared" else so.stack([g, g])).with_data(p)
    )
    torch.save(originals := (p, batch, batch[1], batch[1].tocsr()), file := io.BytesIO())
    for p, *holders in (
        copy.deepcopy(originals),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        originals,
    ):
        for step in (2, 3):
            p.data, p.grad = torch.full_like(p, step), None
            results = [(holders[0] @ x)[1], holders[1] @ x, holders[2] @ x]
            assert [each.sum() for each in results] == [7 * step] * 3
            sum(results).sum().backward()
            assert p.grad.flatten().tolist() == [0] * (p.numel() - 7) + [3] * 7


def test_a_gradient_is_never_dropped():
    batch = batch_of("joined", leaf(2, 7))
    assert (batch @ np.ones(5)).requires_grad
    assert so.asparse(batch) is batch
    with pytest.raises(ValueError, match="require a gradient"):
        batch.toarray()
    with pytest.raises(ValueError, match="out= cannot be differentiated"):
        so.matmul(batch, torch.ones(5), out=torch.empty(2, 4, dtype=torch.float64))


def test_autocast_narrows_the_values_too():
    with torch.autocast("cpu", torch.bfloat16):
        for batch in (shared := batch_of("shared", torch.ones(2, 7)), so.asparse(shared)):
            torch.testing.assert_close(batch @ torch.ones(5), torch.tensor([[2, 2, 0, 3]] * 2, dtype=torch.bfloat16))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_three_dimensional_sparse_tensors(on, layout):
    full = torch.stack([torch.rand(3, 4).triu(), torch.rand(3, 4).triu().flip(0)]).to(on)
    source, y = full.to_sparse(layout=layout), leaf(2, 4, 3, on=on, dtype=torch.float32)
    np.testing.assert_array_equal(so.asparse(source).toarray(), full.cpu())
    torch.testing.assert_close(so.asparse(source).data, source.values().flatten())
    masked = so.masked_matmul(y.mT.detach(), torch.eye(4, device=on), source)
    np.testing.assert_allclose(masked.toarray(), (y.mT.detach() * (full != 0)).cpu())
    for form in (so.asparse, lambda each: each):
        trained = source.clone().requires_grad_()
        (grad,) = torch.autograd.grad(so.matmul(form(trained), y).sum(), trained)
        torch.testing.assert_close(grad.to_dense(), y.detach().sum(2)[:, None] * (full != 0))


def test_uncoalesced_tensor_is_grouped_by_item():
    source = torch.sparse_coo_tensor(
        [[1, 0, 1], [0, 1, 0], [1, 1, 1]], [1.0, 2.0, 4.0], (2, 2, 2), check_invariants=True
    )
    batch = so.asparse(source, copy=False)
    assert batch.data.tolist() == [2, 1, 4]
    torch.testing.assert_close(batch @ torch.eye(2), source.to_dense())
    with pytest.raises(ValueError, match="2-D sparse matrix"):
        SparseMatrix(source)

"""A matrix follows the tensor whose values it shares: through conversions, copies and files."""

import copy
import io
import pickle

import pytest
import torch
from pytorch import cases
from pytorch.cases import graph, leaf
from torch.testing import assert_close

import sparseops as so

X = torch.arange(5, dtype=torch.float64)
CONVERSIONS = {
    "none": lambda a: a,
    "tocsr": lambda a: a.tocsr(),
    "tocoo": lambda a: a.tocsr().tocoo(),
    "twice": lambda a: a.tocsr().T.tocsr().T,
}


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


DUPLICATES = [lambda model: model, copy.deepcopy, saved_and_loaded, lambda model: pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize("kind", ["trained", "frozen", "buffer"])
def test_dense_values(kind, convert, duplicate):
    model, values = torch.nn.Module(), leaf(7).detach()
    model.w = torch.nn.Buffer(values) if kind == "buffer" else torch.nn.Parameter(values, kind == "trained")
    model.a = CONVERSIONS[convert](graph().with_data(model.w))
    model = duplicate(model)
    for _ in range(2):
        model.load_state_dict({"w": leaf(7)})
        model.w.requires_grad_()
        got, expected = model.a @ X, cases.dense(graph(), model.w) @ X
        assert_close(got, expected)
        assert_close(*(torch.autograd.grad(each.square().sum(), model.w) for each in (got, expected)))


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_parameter(layout, convert, duplicate):
    p = torch.nn.Parameter(cases.dense(graph(), leaf(7).detach()).to_sparse(layout=layout))
    a = CONVERSIONS[convert](so.asparse(p))
    for _ in range(3):
        (a, p), before = duplicate((a, p)), p.detach().to_dense()
        p.grad = None
        assert_close(result := a @ X, before @ X)
        result.sum().backward()
        torch.optim.SGD([p], 0.125).step()
        assert_close(p.detach().to_dense(), before - 0.125 * X * (before != 0))


@pytest.mark.parametrize(
    "edit", [torch.Tensor.t_, torch.Tensor.zero_, lambda t: t.add_(torch.eye(3).to_sparse()), lambda t: t.mul_(2)]
)
def test_a_rearranged_sparse_tensor_gives_the_right_product_or_an_error(edit):
    t, x = torch.sparse_coo_tensor([[2, 0, 2], [1, 1, 1]], [1.0, 2, 4], (3, 3), check_invariants=True), X[:3].float()
    a = so.asparse(t, copy=False)
    edit(t)
    try:
        result = a @ x
    except ValueError as error:
        result = so.asparse(t, copy=False) @ x if "Call asparse() again" in str(error) else error
    assert_close(result, t.to_dense() @ x)


def test_a_converted_matrix_compiles():
    p, run = leaf(7), torch.compile(lambda a: cases.product(a, X), fullgraph=True, backend="aot_eager")
    a = graph().with_data(p).tocsr()
    cases.assert_same_gradients(lambda _: run(a), lambda p: cases.dense(graph(), p) @ X, (p,))


@pytest.mark.parametrize(
    "call",
    [
        lambda out: so.mv(graph(), X[:4], out=out),
        lambda out: so.matmul(graph(), X.float()[:, None], out=out),
        lambda out: so.floor_divide(X[:4].long(), 0, out=out.view(torch.int64)),
    ],
)
def test_a_refused_call_leaves_out_usable_for_the_backward_pass(call):
    w, out = leaf(4), torch.ones(4, dtype=torch.float64)
    loss = (w * out).sum()
    with pytest.raises((ValueError, ZeroDivisionError)):
        call(out)
    assert torch.autograd.grad(loss, w)[0].tolist() == [1] * 4


def test_a_corrupt_order_in_a_file_is_refused():
    a = graph().with_data(leaf(7)).tocsr()
    state = a.__reduce__()[2]
    with pytest.raises(ValueError, match=r"order\[0\] is"):
        object.__new__(so.CSR).__setstate__(state | {"order": state["order"] + 7})

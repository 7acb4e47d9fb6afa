"""A gradient arrives, or the call raises."""

import copy
import gc
import io
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, every_function, graph, leaf

import sparseops as so

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def sparse_tensor(layout, on="cpu"):
    return cases.dense(graph(on), leaf(7, on=on).detach()).to_sparse(layout=layout)


def test_out_is_refused_while_a_gradient_is_needed():
    out, x, trained = torch.zeros(4, dtype=torch.float64), leaf(5), graph().with_data(leaf(7))
    calls = [
        lambda: so.mv(graph(), x, out=out),
        lambda: so.matmul(trained, np.ones(5), out=out.numpy()),
        lambda: so.maximum(x[:4], 0, out=out),
        lambda: so.maximum(np.ones(4), 0, out=leaf(4)),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="out= cannot be differentiated"):
            call()
    assert not out.any()
    with torch.no_grad():
        assert so.mv(trained, x, out=out) is out
        torch.testing.assert_close(out, cases.dense(graph(), trained.data) @ x)


@pytest.mark.parametrize("write", [lambda x: so.maximum(x, 3, out=x), lambda x: so.mv(graph().T, x[:4], out=x)])
def test_pytorch_notices_that_out_overwrote_a_saved_tensor(write):
    x = leaf(5).detach()
    loss = (x * leaf(5)).sum()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("function", [so.pow, so.remainder])
def test_complex_elementwise_gradients_are_refused(function):
    for x, y in [(leaf(3, dtype=torch.complex128), 2), (leaf(3), 2j)]:
        with pytest.raises(TypeError, match="real numbers only"):
            function(x, y)
        with torch.no_grad():
            assert function(x, y).dtype == torch.complex128


@pytest.mark.parametrize("convert", [so.COO.toarray, so.COO.to_scipy])
def test_trainable_values_do_not_leave_pytorch_unnoticed(convert):
    trained = graph().with_data(leaf(7))
    with pytest.raises(ValueError, match="require a gradient"):
        convert(trained)
    with torch.no_grad():
        assert convert(trained).sum() == pytest.approx(trained.data.sum().item())


def test_a_scipy_mask_cannot_carry_a_gradient():
    with pytest.raises(TypeError, match=r"asparse\(mask\)"):
        so.masked_matmul(leaf(4, 2), leaf(2, 5), graph().to_scipy())


def test_a_tensor_cannot_be_the_scale():
    with pytest.raises(TypeError, match="scale must be a real number"):
        so.attention(graph(), leaf(5, 2), leaf(4, 2), leaf(4, 2), scale=leaf())


def test_numpy_operands_beside_trainable_ones_are_read_when_the_call_is_made():
    g, p, x = graph(), leaf(7), np.arange(5.0)[::-1]
    expected = torch.tensor(x[cases.COLUMNS])
    result = g.with_data(p) @ x
    x[:] = 0
    torch.testing.assert_close(torch.autograd.grad(result.sum(), p)[0], expected)
    assert so.gsddmm(g, "mul", [1.0, 2.0, 3.0, 4.0], p, "u", "e").requires_grad


def test_every_way_to_a_matrix_keeps_the_gradient(on):
    g, x = graph(on), leaf(5, 2, on=on)
    ways = [
        lambda p: so.COO(*cases.ends(g).values(), p, shape=cases.SHAPE),
        lambda p: so.asparse(g.with_data(p)),
        lambda p: g.with_data(p).tocsr().tocoo(),
        lambda p: g.with_data(p).T.tocsr().T,
        lambda p: g.with_data(p).to("cpu").to(on),
        lambda p: copy.copy(g.with_data(p)),
    ]
    for way in ways:
        assert_same_gradients(lambda p, way=way: way(p) @ x, lambda p: cases.dense(g, p) @ x, (leaf(7, on=on),))


def test_a_step_of_the_optimizer_is_seen_by_the_next_product():
    p, x = torch.nn.Parameter(leaf(7)), leaf(5).detach()
    matrix, optimizer = graph().with_data(p), torch.optim.SGD([p], lr=0.1)
    for _ in range(3):
        torch.testing.assert_close(result := matrix @ x, cases.dense(graph(), p) @ x)
        result.sum().backward()
        optimizer.step()


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copied_model_trains_its_own_parameter(on, duplicate):
    p = torch.nn.Parameter(leaf(7, on=on))
    matrix, twin = duplicate((graph(on).with_data(p), p))
    (matrix @ torch.ones(5, device=on)).sum().backward()
    assert p.grad is None
    assert twin.grad.tolist() == [1] * 7


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("prepare", [lambda a: a, so.asparse])
def test_a_sparse_tensor_gets_a_sparse_gradient(on, layout, prepare):
    a, x = sparse_tensor(layout, on).requires_grad_(), leaf(5, 3, on=on)
    (grad,) = torch.autograd.grad(so.matmul(prepare(a), x).sum(), a)
    assert grad.layout == layout
    torch.testing.assert_close(grad.to_dense(), (a.to_dense() != 0) * x.sum(1))


@pytest.mark.parametrize("layout", LAYOUTS[:2])  # PyTorch's optimizers cannot update CSC.
def test_a_matrix_follows_the_sparse_parameter_that_it_was_made_from(layout):
    a, x = torch.nn.Parameter(sparse_tensor(layout)), leaf(5).detach()
    matrix, optimizer = so.asparse(a), torch.optim.SGD([a], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        torch.testing.assert_close(result := matrix @ x, a.to_dense() @ x)
        result.sum().backward()
        optimizer.step()
    (a._indices()[1] if a.is_sparse else a.col_indices())[-1] += 1
    with pytest.raises(ValueError, match="has other entries now"):
        matrix @ x


def test_second_derivatives_through_sparse_tensors_are_refused():
    a, x = sparse_tensor(torch.sparse_csr).requires_grad_(), leaf(5, 4)
    for result, wanted in [(so.matmul(a, x), a), (so.masked_matmul(x[:4], x.T, a).values(), x)]:
        with pytest.raises(NotImplementedError, match="create_graph"):
            torch.autograd.grad(result.square().sum(), wanted, create_graph=True)


def test_pytorch_does_not_take_a_matrix_for_a_tensor():
    assert torch.autograd.gradcheck(so.matmul, (graph(), leaf(5)))


def test_an_uncoalesced_tensor_passes_the_gradient_to_its_values():
    def uncoalesced(p):
        return torch.sparse_coo_tensor([cases.ROWS, cases.COLUMNS], p, cases.SHAPE, check_invariants=True)

    p, x = leaf(7), leaf(5, 3)
    assert_same_gradients(lambda p: so.matmul(uncoalesced(p), x), lambda p: cases.dense(graph(), p) @ x, (p,))
    torch.testing.assert_close(so.edge_softmax(uncoalesced(p), p), cases.edge_softmax(graph(), p))
    with pytest.raises(ValueError, match="coalesce"):
        so.asparse(uncoalesced(p))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_tensor_as_the_mask_gives_a_differentiable_one(on, layout):
    mask, inputs = sparse_tensor(layout, on), (leaf(4, 3, on=on), leaf(3, 5, on=on))
    present = mask.to_dense() != 0
    assert so.masked_matmul(*inputs, mask).layout == layout
    uses = [
        (lambda s: s.to_dense(), lambda d: d),
        (lambda s: s.values().square().sum(), lambda d: d.square().sum()),
        (lambda s: so.matmul(s, inputs[1].T), lambda d: d @ inputs[1].T),
    ]
    for use, use_dense in uses:
        assert_same_gradients(
            lambda x, y, f=use: f(so.masked_matmul(x, y, mask)), lambda x, y, f=use_dense: f(x @ y * present), inputs
        )


def test_results_can_be_changed_in_place():
    def through(apply):
        return lambda x: apply(apply(so.gspmm(graph(), "copy_lhs", "mean", apply(graph() @ x), None)).T @ graph().T)

    assert_same_gradients(through(torch.Tensor.sigmoid_), through(torch.sigmoid), (leaf(5, 3),))


def test_the_backward_pass_keeps_the_pattern_alive_and_then_lets_it_go():
    g, inputs = graph(), (leaf(7), leaf(4, 3), leaf(5, 3))
    expected = torch.autograd.grad(every_function(graph(), *inputs).sum(), inputs)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        loss, pattern = every_function(g, *inputs).sum(), weakref.ref(g._pattern)
    del g
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected)
    del loss
    gc.collect()
    assert pattern() is None


def test_bad_arguments_get_the_same_message_with_and_without_a_gradient():
    g = graph()
    calls = [
        lambda x: so.mv(g, x),
        lambda x: x @ g,
        lambda x: so.matmul(g, x.T),
        lambda x: so.masked_matmul(x, x, g),
        lambda x: so.gsddmm(g, "add", x, x),
        lambda x: so.gsddmm(g, "add", None, x),
        lambda x: so.gspmm(g, "mul", 3, x, x),
        lambda x: so.edge_softmax(x, x),
        lambda x: so.attention(g, x, x, x),
        lambda x: so.maximum(x, x.T),
        lambda x: so.maximum(x, "text"),
        lambda x: so.maximum(x, x, axis=0.5),
        lambda x: so.bitwise_not(x),
    ]
    for call in calls:
        with pytest.raises((TypeError, ValueError)) as plain:
            call(leaf(5, 3).detach())
        with pytest.raises(plain.type, match=re.escape(str(plain.value))):
            call(leaf(5, 3))


def test_pytorch_and_dask_are_not_imported_unasked():
    code = """
import sys, numpy as np, sparseops as so
a = so.COO([0], [0], [2.0], shape=(1, 1))
print(a.with_data([3.0]) @ so.maximum(so.edge_softmax(a, [1.0]), np.float64(2)), {"torch", "dask"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[6.] set()"

from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.sparse
import torch
from pytorch import cases
from pytorch.cases import LENGTHS, assert_same_gradients, every_function, graph, leaf
from torch.autograd import gradcheck, gradgradcheck

import sparseops as so

MESSAGES = ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
FEATURES = [((), ()), ((3,), (3,)), ((2, 1, 3), (2, 3)), ((), (3,)), ((2, 3), (2, 1)), ((2, 3), ()), ((1, 1), (2, 2))]
DOT_FEATURES = [((), ()), ((3,), (3,)), ((2, 1, 3), (2, 3)), ((), (1,)), ((2, 3), (3,))]


def check(ours, reference, inputs):
    assert_same_gradients(ours, reference, inputs)
    assert gradcheck(ours, inputs, fast_mode=True)


def operands(op, features, targets, on):
    lhs, rhs = (leaf(LENGTHS[target], *shape, on=on) for shape, target in zip(features, targets, strict=True))
    return None if op == "copy_rhs" else lhs, None if op == "copy_lhs" else rhs


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize("shape", [(5,), (5, 3), (2, 5, 3), (2, 1, 5, 2)])
def test_matmul_on_either_side(on, form, shape):
    g, values, x = graph(on, form), leaf(7, on=on), leaf(*shape, on=on)
    check(lambda p, x: g.with_data(p) @ x, lambda p, x: cases.dense(g, p) @ x, (values, x))
    x = x if x.ndim == 1 else x.detach().mT.requires_grad_()
    check(lambda p, x: x @ g.with_data(p).T, lambda p, x: x @ cases.dense(g, p).T, (values, x))


def test_mv(on):
    g, inputs = graph(on), (leaf(7, on=on), leaf(5, on=on))
    assert gradcheck(lambda p, x: so.mv(g.with_data(p), x), inputs)
    assert gradgradcheck(lambda p, x: so.mv(g.with_data(p), x), inputs)


@pytest.mark.parametrize("kinds", list(product([torch.float64, torch.complex128], repeat=2))[1:])
def test_complex_products(on, kinds):
    g, values, x = graph(on), leaf(7, on=on, dtype=kinds[0]), leaf(5, 2, on=on, dtype=kinds[1])
    assert gradcheck(lambda p, x: g.with_data(p) @ x, (values, x), fast_mode=True)
    assert gradcheck(lambda p, x: x.T @ g.with_data(p).T, (values, x), fast_mode=True)
    assert gradcheck(so.asparse(g.with_data(values.detach())).__matmul__, x, fast_mode=True)
    left = leaf(4, 2, on=on, dtype=kinds[0])
    assert gradcheck(lambda x, y: so.masked_matmul(x, y.T, g).data, (left, x), fast_mode=True)


@pytest.mark.parametrize("kind", ["pattern", "own", "shared", "integer", "scipy", "scipy csc", "tensor"])
def test_dense_gradient_with_fixed_values(kind):
    values = np.ones(7) if kind == "pattern" else np.arange(7, dtype=int if kind == "integer" else float)
    coo = scipy.sparse.coo_array((values, (cases.ROWS, cases.COLUMNS)), shape=cases.SHAPE)
    full = torch.tensor(coo.toarray(), dtype=torch.float64)
    others = {"pattern": graph(), "scipy": coo, "scipy csc": coo.tocsc(), "tensor": full.to_sparse_csr()}
    matrix = others.get(kind, so.asparse(coo, copy=kind != "shared"))
    check(partial(so.matmul, matrix), full.matmul, (leaf(5, 3),))


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_masked_matmul(on, form):
    g, inputs = graph(on, form), (leaf(4, 3, on=on), leaf(3, 5, on=on))
    check(lambda x, y: so.masked_matmul(x, y, g).data, lambda x, y: (x @ y)[*cases.ends(g).values()], inputs)
    assert gradgradcheck(lambda x, y: so.masked_matmul(x, y, g) @ y.T, inputs, fast_mode=True)


@pytest.mark.parametrize("targets", ["".join(pair) for pair in product("uve", repeat=2)])
@pytest.mark.parametrize("op", [*MESSAGES, "dot"])
def test_gsddmm(on, op, targets):
    g = graph(on)
    ours, reference = (lambda x, y, f=f: f(g, op, x, y, *targets) for f in (so.gsddmm, cases.gsddmm))
    for features in DOT_FEATURES if op == "dot" else FEATURES:
        check(ours, reference, inputs := operands(op, features, targets, on))
    assert gradgradcheck(ours, inputs, fast_mode=True)


@pytest.mark.parametrize("reduce_op", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", MESSAGES)
def test_gspmm(on, op, reduce_op):
    g = graph(on)
    ours, reference = (partial(f, g, op, reduce_op) for f in (so.gspmm, cases.gspmm))
    for features in FEATURES:
        check(ours, reference, inputs := operands(op, features, "ue", on))
    assert gradgradcheck(ours, inputs, fast_mode=True)


@pytest.mark.parametrize("op", ["mul", "sub"])
@pytest.mark.parametrize("needed", [(True, True), (True, False), (False, True)])
def test_second_derivatives_of_a_max_with_a_weight_for_each_head(op, needed):
    inputs = [
        each.detach().requires_grad_(is_needed)
        for each, is_needed in zip((leaf(4, 2, 3), leaf(7, 2, 1)), needed, strict=True)
    ]
    assert gradgradcheck(partial(so.gspmm, graph(), op, "max"), inputs, check_fwd_over_rev=True)


def test_the_first_of_equal_messages_takes_the_gradient():
    messages = torch.ones(7, requires_grad=True)
    so.gspmm(graph(), "copy_rhs", "max", None, messages).sum().backward()
    assert messages.grad.tolist() == [1, 1, 1, 0, 1, 0, 0]


@pytest.mark.parametrize("reduce_op", ["sum", "mean", "max"])
def test_a_node_without_edges_gets_zero_whatever_it_holds(reduce_op):
    x, weights, degrees = leaf(4), leaf(7), leaf(5)
    with torch.no_grad():
        x[2], degrees[1] = torch.inf, 0
    total = so.gspmm(graph(), "div", reduce_op, x, so.gsddmm(graph(), "div", weights, degrees, "e", "v"))
    total.backward(torch.tensor([1, torch.inf, 1, 1, 1]))
    assert (x.grad[2], degrees.grad[1]) == (0, 0)
    assert all(each.grad.isfinite().all() for each in (x, weights, degrees))


@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("features", [(), (3,), (2, 2)])
def test_edge_softmax(on, norm_by, features):
    ours, reference = (partial(f, graph(on), norm_by=norm_by) for f in (so.edge_softmax, cases.edge_softmax))
    check(ours, reference, inputs := (leaf(7, *features, on=on),))
    assert gradgradcheck(ours, inputs, fast_mode=True)


@pytest.mark.parametrize("scale", [None, 0.7])
@pytest.mark.parametrize(("heads", "bias"), [((), None), ((), ()), ((), (1,)), ((2,), None), ((2,), ()), ((2,), (2,))])
def test_attention(on, heads, bias, scale):
    g = graph(on)
    shapes = [(5, *heads, 3), (4, *heads, 3), (4, *heads, 2), *([] if bias is None else [(7, *bias)])]
    ours, reference = (
        lambda q, k, v, b=None, f=f: f(g, q, k, v, scale=scale, bias=b) for f in (so.attention, cases.attention)
    )
    check(ours, reference, inputs := [leaf(*shape, on=on) for shape in shapes])
    assert gradgradcheck(ours, inputs, fast_mode=True)
    for wanted in range(len(inputs)):
        assert_same_gradients(
            ours, reference, [each if i == wanted else each.detach() for i, each in enumerate(inputs)]
        )


def test_masked_edges_get_no_gradient():
    bias = torch.tensor([0, 0, -torch.inf, 0, 0, -torch.inf, 0], dtype=torch.float64, requires_grad=True)
    inputs = leaf(5, 3), leaf(4, 3), leaf(4, 2), bias
    total = so.attention(graph(), *inputs[:3], bias=bias).sum() + so.edge_softmax(graph(), bias).square().sum()
    gradients = torch.autograd.grad(total, inputs)
    assert all(each.isfinite().all() for each in gradients)
    assert gradients[3][[2, 5]].tolist() == [0, 0]


ELEMENTWISE = {
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "remainder": torch.remainder,
    "floor_divide": partial(torch.div, rounding_mode="floor"),
    "pow": torch.pow,
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(on, name):
    ours, reference = getattr(so, name), ELEMENTWISE[name]
    for shapes in [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,))]:
        check(ours, reference, inputs := [leaf(*shape, on=on) for shape in shapes])
    assert gradgradcheck(ours, inputs, fast_mode=True)
    big, small = leaf(2, 3, 4, on=on), leaf(3, on=on)
    check(partial(ours, axis=1), lambda x, y: reference(x, y[:, None]), (big, small))
    check(partial(ours, axis=1), lambda x, y: reference(x[:, None], y), (small, big))
    for scalar in (1, 0.7, np.float32(0.75)):
        tensor = torch.tensor(float(scalar), dtype=torch.float64, device=on)
        check(partial(ours, scalar), partial(reference, tensor), (big,))
        check(lambda x, y=scalar: ours(x, y), lambda x, y=tensor: reference(x, y), (big,))
    check(ours, reference, (big, torch.tensor([1, 2, 3, 1], device=on)))


@pytest.mark.parametrize("name", ["maximum", "minimum", "pow"])
def test_ties_and_zeros_have_pytorchs_gradients(name):
    x, y = (each.requires_grad_() for each in torch.cartesian_prod(*[torch.tensor([0.0, 1.0, 2.0])] * 2).T.clone())
    assert_same_gradients(getattr(so, name), ELEMENTWISE[name], (x, y))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.08)])
def test_narrow_dtypes_follow_float64(on, dtype, tolerance):
    inputs = [leaf(*shape, on=on, dtype=dtype) for shape in [(7,), (4, 3), (5, 3)]]
    assert every_function(graph(on), *inputs).dtype == dtype
    assert_same_gradients(
        partial(every_function, graph(on)),
        lambda *inputs: every_function(graph(on), *(each.double() for each in inputs)).to(dtype),
        inputs,
        rtol=tolerance,
        atol=tolerance,
    )


@pytest.mark.parametrize(("shape", "width"), [((4, 5), 3), ((0, 5), 3), ((4, 0), 3), ((4, 5), 0)])
def test_empty_operands_get_zero_gradients(on, shape, width):
    g = graph(on) if width == 0 else so.COO([], [], shape=shape).to(on)
    inputs = leaf(g.nnz, on=on), leaf(shape[0], width, on=on), leaf(shape[1], width, on=on)
    gradients = torch.autograd.grad(every_function(g, *inputs).sum(), inputs)
    expected = torch.zeros_like(inputs[0]), inputs[1] ** inputs[1] * (inputs[1].log() + 1), torch.zeros_like(inputs[2])
    torch.testing.assert_close(gradients, expected)


def test_gradients_do_not_depend_on_the_thread_count(rng, same_bits_with_any_threads):
    g = so.COO(rng.zipf(1.5, 40_000) % 2000, rng.zipf(1.5, 40_000) % 3000, shape=(2000, 3000))
    inputs = [leaf(*shape, dtype=torch.float32) for shape in [(40_000,), (2000, 16), (3000, 16)]]

    def gradients():
        found = torch.autograd.grad(every_function(g, *inputs).square().sum(), inputs)
        return torch.cat([each.flatten() for each in found]).numpy()

    assert np.isfinite(same_bits_with_any_threads(gradients)).all()


def test_batched_gradients_of_weights_for_each_head():
    x, w = leaf(4, 2, 3, 2), leaf(7, 2, 1, 1)
    result = so.gspmm(graph(), "mul", "sum", x, w)
    seeds = torch.randn(3, *result.shape, dtype=result.dtype)
    (found,) = torch.autograd.grad(result, w, seeds, retain_graph=True, is_grads_batched=True)
    expected = [torch.autograd.grad(result, w, seed, retain_graph=True)[0] for seed in seeds]
    torch.testing.assert_close(found, torch.stack(expected))

"""torch.func and forward mode, against the same operations in plain PyTorch."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from pytorch import cases
from pytorch.cases import graph, leaf
from torch.autograd import forward_ad, gradcheck
from torch.autograd import functional as batched
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import SparseConv2d, SparseLinear, scaled_dot_product_attention

G = graph()
MASK = torch.tensor(G.toarray() != 0)
OURS = SimpleNamespace(**vars(so), matrix=G.with_data, sampled=lambda x, y: so.masked_matmul(x, y, G).data)
PLAIN = SimpleNamespace(
    **{**vars(torch), **vars(cases)},
    matrix=partial(cases.dense, G),
    sampled=lambda x, y: (x @ y)[*cases.ends(G).values()],
)
PLAIN.floor_divide = partial(torch.div, rounding_mode="floor")
OURS.attend, PLAIN.attend = scaled_dot_product_attention, cases.masked_attention

# Each takes the library, edge values (7,), source features (4, 2) and destination features (5, 2).
CALLS = {
    "mv": lambda f, p, x, y: f.mv(f.matrix(p), y[:, 0]),
    "matmul": lambda f, p, x, y: f.matrix(p) @ y,
    "rmatmul": lambda f, p, x, y: x.T @ f.matrix(p),
    "masked_matmul": lambda f, p, x, y: f.sampled(x, y.T),
    "dot": lambda f, p, x, y: f.gsddmm(G, "dot", x, y),
    "div": lambda f, p, x, y: f.gsddmm(G, "div", p, y, "e", "v"),
    "mean": lambda f, p, x, y: f.gspmm(G, "mul", "mean", x, p),
    "max": lambda f, p, x, y: f.gspmm(G, "div", "max", x, p),
    "edge_softmax": lambda f, p, x, y: f.edge_softmax(G, p, norm_by="src"),
    "attention": lambda f, p, x, y: f.attention(G, y, x, x.square(), bias=p),
    "sparse mask": lambda f, p, x, y: f.attend(x, y, y * p[:2], MASK if f is PLAIN else G),
    "dense mask": lambda f, p, x, y: f.attend(x * p[:2], y, y, MASK),
    "pow": lambda f, p, x, y: f.pow(x, y[0]) + f.pow(-x, 2),
    "maximum": lambda f, p, x, y: f.maximum(x, y[1:]) * f.minimum(x, p[:2]),
    "remainder": lambda f, p, x, y: f.remainder(x * 3, y[0]) + f.floor_divide(x * 3, y[1]),
}
ALL = (0, 1, 2)


def scalar(function):
    return lambda *inputs: function(*inputs).sin().sum()


def dual(function, *inputs):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(*[forward_ad.make_dual(each, each.cos()) for each in inputs])))


def batch(inputs):
    return [torch.stack([each, each.sqrt()]) for each in inputs]


TRANSFORMS = {
    "grad": lambda f, *inputs: grad(scalar(f), ALL)(*inputs),
    "vjp": lambda f, *inputs: vjp(f, *inputs)[1](f(*inputs).cos()),
    "jvp": lambda f, *inputs: jvp(f, inputs, tuple(each.cos() for each in inputs)),
    "dual": dual,
    "jacrev": lambda f, *inputs: jacrev(f, ALL)(*inputs),
    "jacfwd": lambda f, *inputs: jacfwd(f, ALL)(*inputs),
    "vmap": lambda f, *inputs: vmap(f)(*batch(inputs)),
    "vmap of one": lambda f, p, x, y: vmap(grad(scalar(f), ALL), (None, 1, None))(p, torch.stack([x, x + 1], 1), y),
    "grad of vmap": lambda f, *inputs: grad(scalar(vmap(f)), ALL)(*batch(inputs)),
    "jvp of vmap": lambda f, *inputs: jvp(vmap(f), tuple(batch(inputs)), tuple(batch(inputs))),
    "jvp of grad": lambda f, *inputs: jvp(grad(scalar(f), ALL), inputs, inputs),
    "grad of jvp": lambda f, *inputs: grad(lambda *at: jvp(scalar(f), at, inputs)[1], ALL)(*inputs),
    "jvp of jvp": lambda f, *inputs: jvp(lambda *at: jvp(f, at, inputs)[1], inputs, inputs),
}


def operands():
    return leaf(7).detach(), leaf(4, 2).detach(), leaf(5, 2).detach()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", CALLS)
def test_every_transform_of_every_operation(name):
    inputs = operands()
    for label, transform in TRANSFORMS.items():
        got, expected = (transform(partial(CALLS[name], library), *inputs) for library in (OURS, PLAIN))
        assert_close(got, expected, msg=lambda text, label=label: f"{label}: {text}")


INDEX, INDPTR = torch.tensor([2, 0, 2, 3]), torch.tensor([1, 1, 3, 4])
BATCHED_CALLS = {name: partial(call, OURS) for name, call in CALLS.items()} | {
    "addmm": lambda p, x, y: so.addmm(x[0], G.with_data(p), y, 2, 3),
    "complex": lambda p, x, y: (G.with_data(p * 1j) @ (y + 1j)).real,
    "sparse product": lambda p, x, y: (G.with_data(p) @ G.T.with_data(p)).data,
    "batch": lambda p, x, y: G.with_data(torch.stack([p, p * p])) @ y,
    "batch on the right": lambda p, x, y: x.T @ G.with_data(torch.stack([p, p * p])),
    "batched mask": lambda p, x, y: so.masked_matmul(torch.stack([x, x * x]), y.T.expand(2, 2, 5), G).data,
    "weighted max": lambda p, x, y: so.gspmm(G, "mul", "max", x, p),
    "copied max": lambda p, x, y: so.gspmm(G, "copy_lhs", "max", x, None),
    "sums": lambda p, x, y: G.with_data(p).sum(0) + G.with_data(p).trace(),
    "scatter_softmax": lambda p, x, y: so.scatter_softmax(x, INDEX),
    **{f"scatter {how}": lambda p, x, y, how=how: so.scatter(x, INDEX, reduce=how) for how in ("mean", "max")},
    **{f"segment {how}": lambda p, x, y, how=how: so.segment(x, INDPTR, reduce=how) for how in ("sum", "max")},
    "logsumexp": lambda p, x, y: so.scatter(x, INDEX // 2, reduce="logsumexp"),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", BATCHED_CALLS)
def test_batched_gradients_are_those_of_one_pass_after_another(name):
    call, inputs = BATCHED_CALLS[name], operands()
    for strategy in ("reverse-mode", "forward-mode"):
        assert_close(batched.jacobian(call, inputs, vectorize=True, strategy=strategy), batched.jacobian(call, inputs))
    assert_close(batched.hessian(scalar(call), inputs, vectorize=True), batched.hessian(scalar(call), inputs))


JACOBIANS = {
    "jacrev": lambda f, x: jacrev(f)(x),
    "jacfwd": lambda f, x: jacfwd(f)(x),
    "vectorized": partial(batched.jacobian, vectorize=True),
    "vectorized forward mode": partial(batched.jacobian, vectorize=True, strategy="forward-mode"),
    "vectorized hessian": lambda f, x: batched.hessian(scalar(f), x, vectorize=True),
}
LAYERS = {
    "linear": (lambda: SparseLinear.from_dense(torch.nn.Linear(4, 3), sparsity=0.5), (2, 3, 4)),
    "linear of a vector": (lambda: SparseLinear.from_dense(torch.nn.Linear(4, 3), sparsity=0.5), (4,)),
    "convolution": (lambda: SparseConv2d.from_dense(torch.nn.Conv2d(2, 3, 2), sparsity=0.5), (1, 2, 3, 3)),
    "padded": (lambda: SparseConv2d.from_dense(torch.nn.Conv2d(2, 3, 2, 2, 1), sparsity=0.5), (2, 3, 3)),
    "pointwise": (lambda: SparseConv2d.from_dense(torch.nn.Conv2d(2, 3, 1), sparsity=0.5), (1, 2, 2, 2)),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("how", JACOBIANS)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_sparse_layer_has_the_jacobians_of_its_dense_one(kind, how):
    (make, shape), jacobian = LAYERS[kind], JACOBIANS[how]
    layer, x = make().double(), leaf(*shape).detach()
    dense, values = layer.to_dense(), layer.weight.values.detach()
    assert_close(jacobian(layer, x), jacobian(dense, x))

    def with_dense_weight(values):
        weight = values.new_zeros(dense.weight.shape).index_put(dense.weight.nonzero(as_tuple=True), values)
        return functional_call(dense, {"weight": weight}, x)

    got = jacobian(lambda values: functional_call(layer, {"weight.values": values}, x), values)
    assert_close(got, jacobian(with_dense_weight, values))


def test_the_solver_methods_can_be_transformed():
    p, x, _ = operands()
    assert_close(jacrev(lambda p: G.with_data(p).rmatvec(x))(p), jacrev(lambda p: cases.dense(G, p).T @ x)(p))


def test_hessian():
    p, x, y = operands()
    assert_close(*(hessian(scalar(partial(CALLS["attention"], f)))(p, x, y) for f in (OURS, PLAIN)))


def test_complex_products_in_forward_mode():
    for kinds in [(torch.complex128, torch.complex128), (torch.float64, torch.complex128)]:
        inputs = leaf(7, dtype=kinds[0]), leaf(5, dtype=kinds[1])
        assert gradcheck(lambda p, x: G.with_data(p) @ x, inputs, check_forward_ad=True, fast_mode=True)


def test_a_transform_passes_gradients_on_to_a_parameter_that_it_does_not_follow():
    p, y = leaf(7), leaf(5, 2).detach()
    for transform in (grad, jacfwd):
        found = [transform(scalar(f.matrix(p).__matmul__))(y).square().sum() for f in (OURS, PLAIN)]
        assert_close(*(torch.autograd.grad(each, p) for each in found))


def test_any_matrix_serves_under_a_transform():
    p, _, y = operands()
    dense, own = cases.dense(G, p), so.asparse(G.with_data(p))
    row, col = cases.ends(G).values()
    makers = [lambda: own, own.tocsr, own.to_scipy, lambda: G.with_data(p), lambda: so.COO(row, col, p, shape=G.shape)]
    for make in makers:
        assert_close(jacrev(lambda y, make=make: so.matmul(make(), y))(y), jacrev(dense.matmul)(y))


def test_vmap_maps_the_indices_too():
    edges, x = torch.tensor([[[0, 1], [1, 2]], [[2, 2], [0, 1]]]), torch.tensor([1.0, 2.0, 4.0])
    got = vmap(lambda each: so.gspmm(so.COO(each[0], each[1], shape=(3, 3)), "copy_lhs", "sum", x, None))(edges)
    assert got.tolist() == [[0, 1, 2], [4, 4, 0]]


def test_vmap_over_no_items():
    assert vmap(G.__matmul__)(torch.ones(0, 5, 3)).shape == (0, 4, 3)


def test_integer_functions_can_be_mapped():
    assert vmap(so.bitwise_not)(torch.arange(2)).tolist() == [-1, -2]


@pytest.mark.parametrize("transform", ["grad", "jvp", "dual", "vmap"])
def test_a_compiled_transform_is_right(transform):
    torch.compiler.reset()
    inputs, run = operands(), partial(TRANSFORMS[transform], lambda *each: CALLS["mean"](OURS, *each))
    assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(*inputs), run(*inputs))

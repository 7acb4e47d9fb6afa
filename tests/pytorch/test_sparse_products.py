"""Products of two sparse matrices whose values are tensors, or that are tensors themselves."""

import pytest
import scipy.sparse
import torch
from pytorch.cases import assert_same_gradients, dense, ends, graph, leaf

import sparseops as so

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
FORMS = ("coo", "csr", "csc")
MASK = so.COO([3, 0, 2, 3, 1], [0, 1, 2, 0, 3], shape=(4, 4))
PRODUCTS = {
    "whole": so.matmul,
    "masked": lambda a, b: so.masked_matmul(a, b, MASK),
    "top-k": lambda a, b: so.matmul_topk(a, b, 2),
}


@pytest.mark.parametrize("dtypes", [("float64", "float64"), ("complex128", "complex128"), ("float64", "complex128")])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_both_operands_get_the_gradients_of_the_dense_product(name, form, dtypes):
    a, b = graph(form=form), graph(form="csr").T
    p, q = (leaf(7, dtype=torch.float64 if name == "top-k" else getattr(torch, each)) for each in dtypes)

    def ours(p, q):
        return PRODUCTS[name](a.with_data(p), b.with_data(q)).data

    places = tuple(ends(PRODUCTS[name](a.with_data(p.detach()), b.with_data(q.detach()))).values())
    assert_same_gradients(ours, lambda p, q: (dense(a, p).to(q.dtype) @ dense(b, q))[places], (p, q))
    assert torch.autograd.gradgradcheck(ours, (p, q), fast_mode=True)


@pytest.mark.parametrize(
    "other", [graph(), so.asparse(graph().to_scipy()), graph().to_scipy()], ids=["pattern", "ours", "SciPy's"]
)
def test_the_other_operand_may_be_constant(other):
    a, places = graph(), tuple(ends(graph() @ graph().T).values())
    ones = torch.tensor(a.toarray())
    assert_same_gradients(
        lambda p: (a.with_data(p) @ other.T).data, lambda p: (dense(a, p) @ ones.T)[places], [leaf(7)]
    )
    assert_same_gradients(
        lambda p: (other @ a.with_data(p).T).data, lambda p: (ones @ dense(a, p).T)[places], [leaf(7)]
    )


def test_a_very_wide_product_has_gradients():
    a = so.CSR([0, 2, 3], [0, 1, 1], shape=(2, 2))
    b = so.CSR([0, 1, 3], [10**15, 5, 10**15], shape=(2, 10**15 + 1))
    assert torch.autograd.gradcheck(lambda p, q: (a.with_data(p) @ b.with_data(q)).data, (leaf(3), leaf(3)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_tensors_give_a_valid_sparse_tensor(layout, dtype):
    x, y = torch.randint(3, (5, 6)), torch.randint(3, (6, 7))
    a, b = x.to(dtype).to_sparse(layout=layout), y.to(dtype).to_sparse()
    for result in (so.matmul(a, b), so.matmul_topk(a, b, 7)):
        torch.sparse_csr_tensor(result.crow_indices(), result.col_indices(), result.values(), check_invariants=True)
        assert torch.equal(result.to_dense(), (x @ y).to(dtype if dtype.is_floating_point else torch.int64))
    assert torch.equal((so.asparse(a) @ b).data, result.values())
    assert torch.equal(so.matmul(a, b, out=result.to_dense() + 1), result.to_dense())


@pytest.mark.parametrize("name", ["whole", "masked", "top-k"])
def test_gradients_pass_through_sparse_tensors(name):
    x, y = ((torch.rand(shape) * (torch.rand(shape) < 0.6)).requires_grad_() for shape in [(4, 6), (6, 4)])
    a, b = (each.detach().to_sparse_csr().requires_grad_() for each in (x, y))
    product = (lambda a, b: so.masked_matmul(a, b, torch.eye(4).to_sparse())) if name == "masked" else PRODUCTS[name]
    result, weights = product(a, b).to_dense(), torch.rand(4, 4)
    (result * weights).sum().backward()
    (x @ y * weights * (result != 0)).sum().backward()
    for sparse, whole in ((a, x), (b, y)):
        torch.testing.assert_close(sparse.grad.to_dense(), whole.grad * (whole != 0))


def test_a_gradient_is_never_dropped():
    a, other = torch.eye(3).to_sparse_csr().requires_grad_(), scipy.sparse.eye_array(3)
    with pytest.raises(TypeError, match=r"cannot carry. Pass sparseops.asparse\(x\)"):
        so.matmul(other, a)
    with pytest.raises(TypeError, match=r"cannot carry. Pass sparseops.asparse\(mask\)"):
        so.masked_matmul(a, a, other)
    with pytest.raises(ValueError, match="out= cannot be differentiated"):
        so.matmul(a, a, out=torch.empty(3, 3))


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_compiled_function_gives_the_same(name):
    a = graph()

    def run(p):
        return PRODUCTS[name](a.with_data(p), a.with_data(2 * p).T).data.square()

    assert_same_gradients(torch.compile(run, backend="aot_eager", fullgraph=name == "masked"), run, [leaf(7)])


def test_vmap_maps_over_values():
    a, stack = graph(), torch.rand(3, 7)

    def run(p):
        return (a.with_data(p) @ a.T).data

    torch.testing.assert_close(torch.vmap(run)(stack), torch.stack(list(map(run, stack))))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
@pytest.mark.parametrize("name", PRODUCTS)
def test_transforms_give_the_jacobian_of_autograd(name, transform):
    a, p = graph(), leaf(7).detach()

    def run(p):
        return PRODUCTS[name](a.with_data(p), a.with_data(p.square()).T).data

    torch.testing.assert_close(transform(run)(p), torch.autograd.functional.jacobian(run, p))


@pytest.mark.parametrize("name", PRODUCTS)
def test_forward_mode(name):
    a = graph()
    assert torch.autograd.gradcheck(
        lambda p, q: PRODUCTS[name](a.with_data(p), a.with_data(q).T).data, (leaf(7), leaf(7)), check_forward_ad=True
    )


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("through", ["values", "to_dense", "other entries"])
def test_a_square_has_the_dense_gradient_whatever_entries_the_incoming_one_has(layout, through):
    x, weights = (torch.rand(6, 6) * (torch.rand(6, 6) < 0.4)).requires_grad_(), torch.rand(6, 6).triu()
    a = x.detach().to_sparse(layout=layout).requires_grad_()
    square = so.matmul(a, a)
    if through == "values":
        result, grad, weights = square.values(), square.values().detach(), (x @ x).detach()
    else:
        result, grad = (square.to_dense(), weights) if through == "to_dense" else (square, weights.to_sparse_csr())
    (x @ x).backward(weights)
    torch.testing.assert_close(torch.autograd.grad(result, a, grad)[0].to_dense(), x.grad * (x != 0))


def test_editing_a_mask_after_the_call_changes_no_gradient():
    mask, x = torch.eye(3).to_sparse_csr(), leaf(3, 2)
    result = so.masked_matmul(x, torch.ones(2, 3, dtype=x.dtype), mask)
    mask.col_indices().fill_(0)
    result.backward(torch.eye(3, dtype=x.dtype).to_sparse_csr())
    assert x.grad.eq(1).all()

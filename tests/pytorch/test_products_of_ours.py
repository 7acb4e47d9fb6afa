"""PyTorch's own products take a matrix of ours."""

import numpy as np
import pytest
import torch

import sparseops as so

DENSE = torch.tensor([[1.0, 0, 2], [0, 3, 0], [4, 0, 0]])
PRODUCTS = {
    "sparse.mm": lambda a, x: torch.sparse.mm(a, x),
    "mm": lambda a, x: torch.mm(a, x),
    "spmm": lambda a, x: torch.spmm(a, x),
    "mm on the right": lambda a, x: x.T.mm(a),
    "matmul": lambda a, x: torch.matmul(x.T, a),
    "mv": lambda a, x: torch.mv(a, x[:, 0]),
    "addmm": lambda a, x: torch.addmm(x, a, x, beta=2, alpha=3),
    "sparse.addmm": lambda a, x: torch.sparse.addmm(x, a, x, alpha=3),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_result_and_gradients_are_those_of_a_dense_matrix(product):
    dense, x = DENSE.clone().requires_grad_(), torch.randn(3, 2, requires_grad=True)
    found, expected = product(so.asparse(dense), x), product(dense, x)
    torch.testing.assert_close(found, expected)
    to_dense, to_x = torch.autograd.grad(expected.sum(), (dense, x))
    torch.testing.assert_close(torch.autograd.grad(found.sum(), (dense, x)), (to_dense * (DENSE != 0), to_x))


def test_two_matrices_give_a_matrix():
    a = so.asparse(DENSE.numpy())
    np.testing.assert_array_equal(torch.sparse.mm(a, a).toarray(), DENSE @ DENSE)


def test_other_functions_refuse_a_matrix():
    a = so.asparse(DENSE)
    with pytest.raises(ValueError, match="gspmm"):
        torch.sparse.mm(a, DENSE, "amax")
    with pytest.raises(TypeError, match="CSR"):
        torch.relu(a)
    assert not torch.overrides.is_tensor_like(a)
    np.testing.assert_array_equal((torch.tensor(2.0) * a).toarray(), 2 * DENSE)

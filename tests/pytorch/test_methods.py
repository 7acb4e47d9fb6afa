import numpy as np
import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, graph, leaf

import sparseops as so

METHODS = {
    "sum": lambda a, x: a.sum(),
    "row sums": lambda a, x: a.sum(1),
    "column sums": lambda a, x: a.sum(0),
    "diagonal": lambda a, x: a.diagonal(),
    "trace": lambda a, x: a.trace(),
    "multiples": lambda a, x: (-(2 * a) / 3) @ x,
    "tensor multiple": lambda a, x: (x[0] * a / x[1]) @ x,
    "conj": lambda a, x: (a * 1j).conj() @ (x + 0j),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", METHODS)
def test_gradients_are_those_of_the_dense_matrix(on, name, dtype):
    g, method = so.COO([1, 0, 1, 3, 0], [1, 2, 1, 0, 0], shape=(4, 5)).to(on), METHODS[name]
    assert_same_gradients(
        lambda p, x: method(g.with_data(p), x) + x[2],
        lambda p, x: method(cases.dense(g, p), x) + x[2],
        (leaf(5, on=on, dtype=dtype), leaf(5, on=on, dtype=dtype)),
    )


def test_a_trainable_scalar_times_fixed_values():
    scale = leaf()
    (scale * graph()).sum().backward()
    assert scale.grad == 7


def test_tensors_stay_tensors_with_our_dtypes():
    a = so.COO([0], [0], torch.tensor([3], dtype=torch.int32), shape=(1, 1))
    results = [(a / 2).data, (a * 2).data, a.astype(torch.bfloat16).data, a.sum(), a.diagonal()]
    assert [each.dtype for each in results] == [torch.float64, torch.int32, torch.bfloat16, torch.int64, torch.int64]
    values = leaf(1)
    a.with_data(values).astype("float32").sum().backward()
    assert values.grad.tolist() == [1]


def test_a_dense_parameter_is_followed_and_gets_its_gradient(on):
    weight = torch.nn.Parameter(torch.tensor([[1.0, 0], [2, 3]], device=on))
    a, fixed, x = so.asparse(weight), so.asparse(weight.detach()), torch.tensor([1.0, 2.0], device=on)
    (a @ x).sum().backward()
    assert weight.grad.tolist() == [[1, 0], [1, 2]]
    torch.optim.SGD([weight], 1).step()
    assert [(a @ x).tolist(), (fixed @ x).tolist(), fixed.data.tolist()] == [[0, 3], [1, 8], [1, 2, 3]]


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_integer_tensors_wrap_as_numpys_arrays_do(dtype):
    largest = np.iinfo(dtype).max
    values = np.array([0, 3, largest], dtype)
    a = so.COO([0, 1, 1], [0, 0, 1], torch.tensor(values), shape=(2, 2))
    results = [-a, a * 3, a * largest, a * torch.tensor(values)[2], a.conj(), a / 2]
    expected = [-values, values * 3, values * largest, values * values[2], values, values / 2]
    for result, array in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.data.numpy(), array, strict=True)

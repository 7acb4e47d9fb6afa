"""A tensor that we only read stays as it was: its owner can still resize or free its storage."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import scaled_dot_product_attention

CALLS = {
    "product": lambda ids, values, x: so.COO(ids, ids, values, shape=(3, 3)) @ x,
    "shared values": lambda ids, values, x: x.T @ so.COO(ids, ids, values, shape=(3, 3), copy=False),
    "out": lambda ids, values, x: so.maximum(x.detach(), 0, out=x.detach()),
    "copies": lambda ids, values, x: so.COO(ids, ids, values.detach(), shape=(3, 3), copy=False).toarray(),
    "nonzeros": lambda ids, values, x: so.asparse(x),
    "scatter": lambda ids, values, x: so.scatter(x, ids, reduce="max"),
    "messages": lambda ids, values, x: so.gspmm(so.COO(ids, ids, shape=(3, 3)), "mul", "sum", x, values),
    "attention": lambda ids, values, x: scaled_dot_product_attention(x, x, x, so.COO(ids, ids, shape=(3, 3))),
    "list": lambda ids, values, x: so.maximum([[ids], (ids,)], 1),
    "sparse tensor": lambda ids, values, x: so.matmul(
        torch.sparse_coo_tensor(ids.expand(2, 3), values.detach(), (3, 3), check_invariants=True), x
    ),
}


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("call", CALLS)
def test_operands_and_gradients_can_still_be_resized(call, dtype, trains):
    tensors = [torch.arange(3), *(torch.ones(shape, dtype=dtype, requires_grad=trains) for shape in (3, (3, 2)))]
    result = CALLS[call](*tensors)
    if isinstance(result, torch.Tensor) and result.requires_grad:
        result.backward(grad := torch.ones_like(result))
        tensors.append(grad)
    assert all(each.untyped_storage().resizable() for each in tensors)


def test_shared_values_are_found_again_after_their_storage_has_moved():
    values, x = torch.tensor([1.0, 2.0]), torch.ones(2)
    a = so.COO([0, 1], [0, 1], values, shape=(2, 2), copy=False)
    copy = a.to_scipy()
    assert_close(a @ x, values)
    values.untyped_storage().resize_(1 << 20)
    values.fill_(5)
    assert (a @ x).tolist() == [5, 5]
    assert copy.data.tolist() == [1, 2]


@pytest.mark.parametrize(("start", "left"), [(0, 0), (100, 0), (0, 400)])
def test_a_tensor_whose_storage_was_freed_is_refused(start, left):
    x = torch.ones(1000)[start:]
    x.untyped_storage().resize_(left)
    error, message = ValueError, "x has no memory for its shape"
    try:
        torch.utils.dlpack.to_dlpack(x)
    except RuntimeError:  # Early releases of PyTorch notice it first.
        error, message = TypeError, "x is a tensor of torch.float32 whose memory cannot be read"
    with pytest.raises(error, match=message):
        so.maximum(x, 0)


def test_lazy_tensors_are_read_as_what_they_stand_for():
    a, z = so.COO([0, 1], [1, 0], shape=(2, 2)), torch.tensor([1 + 2j, 3 - 4j])
    for x in (z.conj(), z.conj().imag, torch._efficientzerotensor(2)):
        assert (a @ x).tolist() == x.clone().tolist()[::-1]


def test_a_list_of_tensors_is_read_as_numpy_reads_it():
    rows = [torch.tensor([1.0, -2.0]), (torch.tensor(-3.0), 4.0)]
    np.testing.assert_array_equal(so.maximum(rows, 0), [[1, 0], [0, 4]])
    with pytest.raises(TypeError, match="requires grad"):
        so.maximum([torch.ones(2, requires_grad=True)], 0)

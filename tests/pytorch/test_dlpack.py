"""Producers on the CPU whose dtype NumPy cannot take through DLPack. Tensors stand behind them."""

import gc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch

import sparseops as so


def producer(tensor):
    return SimpleNamespace(__dlpack__=tensor.__dlpack__, __dlpack_device__=tensor.__dlpack_device__)


@pytest.mark.parametrize("width", [0, 1, 5])
def test_bfloat16_is_read_and_written_with_any_strides(width):
    a = so.COO([0, 1, 1], [2, 0, 1], shape=(2, 3))
    x = torch.arange(6.0 * width).reshape(width, 6).bfloat16()[:, 1::2].T
    expected = a.toarray() @ x.double().numpy()
    result = a @ producer(x)
    assert result.dtype == ml_dtypes.bfloat16
    assert np.array_equal(result.astype("f8"), expected)
    out = torch.zeros(width, 2, dtype=torch.bfloat16).T
    so.matmul(a, producer(x), out=producer(out))
    assert np.array_equal(out.double().numpy(), expected)


def test_shared_values_keep_their_producer_alive():
    a = so.COO(np.arange(10**5), np.zeros(10**5, int), shape=(10**5, 1))
    a = a.with_data(producer(torch.full((10**5,), 3.0, dtype=torch.bfloat16)))
    gc.collect()
    torch.zeros(10**5, dtype=torch.bfloat16)
    assert np.all(a @ [1.0] == 3)


def test_other_dtypes_and_refusals_are_named():
    narrow = torch.ones(2).to(torch.float8_e5m2)
    expected = r"x must be an array of .* but it (holds|has dtype float8_e5m2)"  # NumPy reads float8 from 2.5 on.
    try:
        narrow.__dlpack__()
    except (BufferError, RuntimeError):  # Early releases of PyTorch do not export it.
        expected = "x could not be read through DLPack: float8"
    with pytest.raises(TypeError, match=expected):
        so.maximum(producer(narrow), 1)
    with pytest.raises(TypeError, match=r"x could not be read through DLPack: .*gradient"):
        so.maximum(producer(torch.ones(2, requires_grad=True)), 1)

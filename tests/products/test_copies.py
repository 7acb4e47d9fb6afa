"""The CPU back end's copies, which move operands and results between layouts on every thread."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparseops._backends.cpu import memory


@pytest.mark.parametrize("dtype", "BHIQD")
@pytest.mark.parametrize("shape", [(0, 5), (3, 2), (9, 17), (5000, 3), (7, 3000), (70, 512), (131, 1030)])
def test_a_copy_fills_its_target_and_nothing_else(dtype, shape):
    rows, columns = shape
    numbers = np.random.default_rng(0).integers(1, 255, (2 * columns, rows + 1)).astype(dtype).T
    sources = [numbers[:rows, :columns], numbers[:0:-1, ::-2], np.ascontiguousarray(numbers[:rows, :columns])]
    sources += [np.broadcast_to(each, shape) for each in (numbers[0, 0], numbers[0, :columns], numbers[:rows, :1])]
    for source in sources:
        for order, step in (("C", 1), ("F", 1), ("C", 2)):
            room = np.zeros(step * source.size + 128, dtype)
            target = room[64:-64:step].reshape(shape, order=order)
            memory.copy(source, target)
            assert np.array_equal(target, source)
            assert np.count_nonzero(room) == source.size


def test_a_large_copy_may_overlap_its_source():
    numbers = np.arange(300_000)
    memory.copy(numbers[:-1], numbers[1:])
    assert np.array_equal(numbers[1:], np.arange(299_999))


def test_scipy_takes_a_result_as_its_values_without_a_copy():
    values = memory.empty((50_000,), np.dtype(float))
    a = sp.csr_array((values, np.arange(50_000), [0, 50_000]))
    assert np.shares_memory(a.data, values)

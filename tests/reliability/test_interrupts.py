"""Signals that arrive during a call."""

import signal
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from reliability.workload import Workload

import sparseops as so

pytestmark = pytest.mark.usefixtures("two_threads")
# Far more than stopping takes on a busy machine, and far less than the endless calls would.
PATIENCE = 10


@contextmanager
def alarm(handler, after, interval=0):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, after, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def duplicates(nnz, width):
    """A matrix with all its entries in one place, and an operand: much work in little memory."""
    return so.COO(np.zeros(nnz, np.int32), np.zeros(nnz, np.int32), shape=(1, 1)), np.ones((1, width), np.float32)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_call(threads):
    so.set_num_threads(threads)
    a, x = duplicates(2_000_000, 500_000)
    start = time.monotonic()
    with alarm(signal.default_int_handler, 0.2), pytest.raises(KeyboardInterrupt):
        so.masked_matmul(x, x.T, a)
    assert time.monotonic() - start < PATIENCE
    work = Workload()
    work.check_all(work.matrix())


LONG_TASKS = {
    "scatter": lambda a, x: so.matmul(a.with_data(np.ones(a.nnz, x.dtype)).to_scipy(), x),
    "gspmm": lambda a, x: so.gspmm(a, "add", "sum", x, np.ones((a.nnz, 1), x.dtype)),
    "attention": lambda a, x: so.attention(a, x, x, x),
}


@pytest.mark.parametrize("name", LONG_TASKS)
def test_ctrl_c_ends_a_call_that_has_only_one_task(name):
    a, x = duplicates(2_000_000, 500_000)
    start = time.monotonic()
    with alarm(signal.default_int_handler, 0.3), pytest.raises(KeyboardInterrupt):
        LONG_TASKS[name](a, x)
    assert time.monotonic() - start < PATIENCE


@pytest.mark.parametrize(("rows", "spread"), [(1, 0), (1, 10**9), (1000, 1)])
@pytest.mark.parametrize("product", [so.matmul, partial(so.matmul_topk, k=2)], ids=["whole", "top-k"])
def test_ctrl_c_ends_a_long_product_of_sparse_matrices(product, rows, spread):
    entries = np.arange(1_000_000)
    a = so.COO(entries % rows, 0 * entries, shape=(rows, 1))
    b = so.COO(0 * entries, entries % 1000 * spread, shape=(1, 1000 * spread + 1))
    start = time.monotonic()
    with alarm(signal.default_int_handler, 0.05), pytest.raises(KeyboardInterrupt):
        product(a, b)
    assert time.monotonic() - start < PATIENCE
    assert (so.CSR([0, 2], [0, 0], shape=(1, 1)) @ b).data.sum() == 2 * b.nnz


def test_a_handler_that_returns_runs_during_the_call_and_leaves_it_whole():
    a, x = duplicates(200_000, 100_000)
    work, handled = Workload(), []

    def handler(*_):
        handled.append(work.run("matmul", work.matrix()))

    with alarm(handler, 0.05, 0.05):
        values = so.masked_matmul(x, x.T, a).data
    assert (values == 100_000).all()
    assert len(handled) > 2
    for result in handled:
        work.check("matmul", result)


def test_ctrl_c_ends_a_masked_product_that_would_take_hours():
    a, x = so.asparse(np.ones((256, 8000), np.float32)), np.broadcast_to(np.ones(1 << 23, np.float32), (8000, 1 << 23))
    start = time.monotonic()
    with alarm(signal.default_int_handler, 0.2), pytest.raises(KeyboardInterrupt):
        so.masked_matmul(x[:256], x.T, a)
    assert time.monotonic() - start < PATIENCE
    assert (so.masked_matmul(x[:256, :70], x[:, :70].T, a).data == 70).all()

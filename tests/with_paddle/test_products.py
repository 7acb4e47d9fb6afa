"""sparseops.paddle, against Paddle's dense functions."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import paddle
import pytest
import scipy.sparse
from paddle.sparse import sparse_coo_tensor, sparse_csr_tensor

import sparseops as so
import sparseops.paddle as sp

pytestmark = pytest.mark.paddle
each_format = pytest.mark.parametrize("format", ["csr", "coo"])
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_rank = pytest.mark.parametrize("leading", [(), (1,), (3,)], ids=["2-D", "one item", "3-D"])


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=False)


def holed(rng, shape, dtype="float64"):
    """About half zeros. Of three items, the second is empty."""
    array = (rng.random(shape) + 0.5) * (rng.random(shape) < 0.5)
    if shape[:-2] == (3,):
        array[1] = 0
    return array.astype(dtype)


def sparse(array, format, index_dtype="int64", stop_gradient=False):
    """The non-zeros, as a leaf."""
    places, values = np.array(np.nonzero(array), index_dtype), array[array != 0]
    if format == "csr":
        crows = np.insert((array != 0).sum(-1).cumsum(-1), 0, 0, axis=-1).ravel().astype(index_dtype)
        result = sparse_csr_tensor(crows, places[-1], values, array.shape)
    elif values.size:
        result = sparse_coo_tensor(places, values, array.shape).detach()
    else:
        result = paddle.to_tensor(array).to_sparse_coo(array.ndim)
    result.stop_gradient = stop_gradient
    return result


def times(x, y):
    """The gradient of `paddle.matmul` fails for some shapes that broadcast."""
    leading = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return paddle.matmul(*(each.expand([*leading, *each.shape[-2:]]) for each in (x, y)))


def densified(a):
    """Paddle has no gradient for `to_dense` of CSR, so this goes through a product with the identity."""
    return sp.matmul(a, paddle.eye(a.shape[-1], dtype=a.dtype)) if a.is_sparse_csr() else a.to_dense()


def assert_agree(rng, ours, reference, *arguments):
    """Each is an array, or a pair of one and a sparse format. The gradients are for a random one of the result."""
    arrays, formats = zip(*(each if isinstance(each, tuple) else (each, None) for each in arguments), strict=True)
    given = [sparse(array, format) if format else leaf(array) for array, format in zip(arrays, formats, strict=True)]
    twins = list(map(leaf, arrays))
    result, expected = ours(*given), reference(*twins)
    whole = densified(result) if result.is_sparse() else result
    assert (whole.dtype, whole.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(whole.numpy(), expected.numpy(), rtol=1e-5, atol=1e-5)
    weights = paddle.to_tensor(rng.random(expected.shape)).astype(expected.dtype)
    for each in (whole, expected):
        (each * weights).sum().backward()
    for array, format, tensor, twin in zip(arrays, formats, given, twins, strict=True):
        grad, right = tensor.grad, twin.grad.numpy()
        assert (grad.dtype, grad.is_sparse_csr(), grad.is_sparse_coo()) == (
            tensor.dtype,
            format == "csr",
            format == "coo",
        )
        grad, right = (grad.values(), right[array != 0]) if format else (grad, right)
        np.testing.assert_allclose(grad.numpy(), right, rtol=1e-5, atol=1e-5)
    return result


@each_format
@each_dtype
def test_mv(rng, format, dtype):
    assert_agree(rng, sp.mv, paddle.mv, (holed(rng, (4, 5), dtype), format), rng.random(5).astype(dtype))


@each_format
@each_dtype
@each_rank
def test_matmul_and_addmm_on_either_side(rng, format, dtype, leading):
    a = holed(rng, (*leading, 4, 5), dtype), format
    for others in (leading, (), (2, 3)):
        x, y, input = (rng.random(shape).astype(dtype) for shape in ((*others, 2, 4), (*others, 5, 2), (4, 2)))
        assert_agree(rng, sp.matmul, times, a, y)
        assert_agree(rng, sp.matmul, times, x, a)
        assert_agree(rng, lambda *t: sp.addmm(*t, 0.5, -2), lambda i, a, y: 0.5 * i - 2 * times(a, y), input, a, y)
        assert_agree(rng, sp.addmm, lambda i, x, a: i + times(x, a), rng.random(5).astype(dtype), x, a)
    assert_agree(rng, sp.matmul, paddle.matmul, a, rng.random(5).astype(dtype))


@each_format
@each_dtype
@each_rank
def test_masked_matmul(rng, format, dtype, leading):
    x, y = (rng.random((*leading, *shape)).astype(dtype) for shape in ((4, 3), (3, 5)))
    for shape in {(4, 5), (*leading, 4, 5)}:
        mask = sparse(array := holed(rng, shape, "float32"), format)
        ones = paddle.to_tensor((array != 0).astype(dtype))
        for right in (y, y.reshape(-1, 3, 5)[0]):
            result = assert_agree(
                rng, lambda x, y, m=mask: sp.masked_matmul(x, y, m), lambda x, y, m=ones: x @ y * m, x, right
            )
            assert (result.is_sparse_csr(), mask.grad) == (format == "csr", None)


@each_format
@each_dtype
@each_rank
def test_sparse_times_sparse(rng, format, dtype, leading):
    x, y, input = ((holed(rng, (*leading, *shape), dtype), format) for shape in ((4, 3), (3, 5), (4, 5)))
    product = assert_agree(rng, sp.matmul, paddle.matmul, x, y)
    total = assert_agree(rng, lambda *t: sp.addmm(*t, 2, 3), lambda i, x, y: 2 * i + 3 * (x @ y), input, x, y)
    assert product.is_sparse_csr() == total.is_sparse_csr() == (format == "csr")
    assert (product.nnz(), total.nnz()) == (np.count_nonzero(x[0] @ y[0]), np.count_nonzero(input[0] + x[0] @ y[0]))
    with paddle.no_grad():
        np.testing.assert_allclose(sp.matmul(sparse(*x), sparse(y[0], "coo")).to_dense(), x[0] @ y[0], rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 4), (2, 1, 1), (4,)])
def test_input_broadcasts_over_several_batch_axes_beside_a_vector(rng, shape):
    arguments = rng.random(shape), (holed(rng, (2, 3, 4, 5)), "coo"), rng.random(5)
    assert_agree(rng, sp.addmm, lambda input, a, x: input + (a * x).sum(-1), *arguments)


def test_coo_with_several_batch_axes(rng):
    a, mask = (holed(rng, (2, 3, 4, 5)), "coo"), holed(rng, (2, 3, 4, 4))
    for leading in ((2, 3), (3,), ()):
        x, y = rng.random((*leading, 4, 5)), rng.random((*leading, 5, 4))
        assert_agree(rng, sp.addmm, lambda i, a, y: i + times(a, y), rng.random((2, 1, 1, 4)), a, y)
        ones = paddle.to_tensor(1.0 * (mask != 0))
        assert_agree(
            rng, lambda x, y: sp.masked_matmul(x, y, sparse(mask, "coo")), lambda x, y, m=ones: times(x, y) * m, x, y
        )


@each_format
@pytest.mark.parametrize("shape", [(4, 5), (2, 4, 5)])
def test_no_entries(rng, format, shape):
    zeros, y = np.zeros(shape), rng.random((*shape[:-2], 5, 2))
    assert_agree(rng, sp.matmul, paddle.matmul, (zeros, format), y)
    mask = paddle.zeros(shape).to_sparse_csr() if format == "csr" else sparse(zeros, format)
    assert_agree(rng, lambda x, y: sp.masked_matmul(x, y, mask), lambda x, y: x @ y * 0, rng.random((4, 2)), y.mT)


@each_format
def test_mixed_dtypes_promote_and_each_gradient_has_its_operands(rng, format):
    a, y = (holed(rng, (3, 4, 5), "float32"), format), rng.random((3, 5, 2))
    assert_agree(rng, sp.matmul, lambda a, y: a.astype("float64") @ y, a, y)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int64", "complex64"])
def test_other_dtypes(dtype):
    values = paddle.to_tensor([5, 6, 7]).astype(dtype.replace("bfloat16", "int8"))  # Sparse tensors lack bfloat16.
    a = sparse_csr_tensor([0, 1, 3], [2, 0, 1], values, [2, 3])
    x = paddle.ones([3, 1]).astype(dtype)
    x.stop_gradient = dtype == "int64"
    result = sp.matmul(a, x)
    assert (result.dtype, result.astype("complex64").tolist()) == (x.dtype, [[5], [13]])
    if dtype != "int64":
        result.backward()
        assert x.grad.astype("complex64").tolist() == [[6], [7], [5]]


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("leading", [(), (3,)])
def test_uncoalesced_coo_keeps_its_order_and_passes_gradients_to_its_values(rng, leading, index_dtype):
    shape = (*leading, 2, 3)
    places, values = np.array([rng.integers(size, size=20) for size in shape], index_dtype), leaf(rng.random(20))
    a, y = sparse_coo_tensor(places, values, shape, stop_gradient=False), rng.random((*leading, 3, 4))
    dense = np.zeros(shape)
    np.add.at(dense, tuple(places), values.numpy())
    result = sp.matmul(a, paddle.to_tensor(y))
    result.sum().backward()
    np.testing.assert_allclose(result.numpy(), dense @ y)
    np.testing.assert_allclose(values.grad.numpy(), y.sum(-1)[(*places[:-2], places[-1])])
    masked = sp.masked_matmul(result, paddle.to_tensor(y.mT), a)
    assert (masked.indices().dtype, masked.indices().tolist()) == (a.indices().dtype, places.tolist())
    np.testing.assert_allclose(masked.values().numpy(), (dense @ y @ y.mT)[tuple(places)])


@each_rank
def test_int32_csr_and_strided_operands(rng, leading):
    array, wide = holed(rng, (*leading, 4, 5)), leaf(rng.random((*leading, 6, 5)))
    result = sp.matmul(sparse(array, "csr", "int32"), wide.mT[..., ::2])
    result.sum().backward()
    np.testing.assert_allclose(result.numpy(), array @ wide.numpy().mT[..., ::2])
    np.testing.assert_allclose(wide.grad.numpy(), np.arange(1, 7)[:, None] % 2 * array.sum(-2, keepdims=True))


@each_format
@each_rank
def test_only_what_needs_a_gradient_gets_one(rng, format, leading):
    array, y = holed(rng, (*leading, 4, 5)), rng.random((*leading, 5, 2))
    for stops in ((True, False), (False, True)):
        operands = sparse(array, format, stop_gradient=stops[0]), paddle.to_tensor(y, stop_gradient=stops[1])
        with paddle.no_grad():
            assert sp.matmul(*operands).stop_gradient
        sp.matmul(*operands).sum().backward()
        assert tuple(each.grad is None for each in operands) == tuple(each.stop_gradient for each in operands) == stops
    assert sp.matmul(sparse(array, format, stop_gradient=True), paddle.to_tensor(y)).stop_gradient


@each_format
def test_paddle_grad_may_ask_for_any_of_the_operands_again_and_again(rng, format):
    array, y = holed(rng, (4, 5)), rng.random((5, 2))
    a, dense = sparse(array, format), leaf(y)
    loss = sp.matmul(a, dense).sum()
    np.testing.assert_allclose(paddle.grad(loss, dense, retain_graph=True)[0][:, 0], array.sum(0))
    np.testing.assert_allclose(paddle.grad(loss, a, retain_graph=True)[0].to_dense(), y.sum(1) * (array != 0))
    assert a.grad is dense.grad is None


@each_format
@each_rank
def test_a_sparse_tensor_may_be_read_twice(rng, format, leading):
    a, x = (holed(rng, (*leading, 4, 4)), format), rng.random((*leading, 4, 4))
    assert_agree(rng, lambda a, x: sp.matmul(a, sp.matmul(a, x)), lambda a, x: a @ (a @ x), a, x)
    mask, ones = sparse(*a), paddle.to_tensor(1.0 * (a[0] != 0))

    def ours(x):
        scores = sp.masked_matmul(x, x, mask)
        return sp.matmul(scores, sp.matmul(scores, x))

    assert_agree(rng, ours, lambda x: (x @ x * ones) @ ((x @ x * ones) @ x), x)


@each_format
def test_gradients_accumulate_over_steps_and_values_are_read_afresh(format):
    a, x = sparse(np.eye(2), format), leaf(np.array([1.0, 2.0]))
    for step in (1, 2, 3):
        sp.mv(a, x)  # Its gradient is never asked for.
        a.detach().values().fill_(step)
        result = sp.mv(a, x)
        result.sum().backward()
        assert result.tolist() == a.grad.values().tolist() == [step, 2 * step]
    assert (x.grad.tolist(), a.grad.is_sparse_csr()) == ([6, 6], format == "csr")


def test_input_may_be_used_again(rng):
    a, x = (holed(rng, (4, 4)), "csr"), rng.random((4, 4))
    assert_agree(rng, lambda a, x: sp.addmm(x, a, x) + x, lambda a, x: 2 * x + a @ x, a, x)


@each_format
def test_a_sparse_results_gradient_may_be_dense_or_have_other_entries(rng, format):
    array, x = holed(rng, (4, 4)), rng.random((4, 4))
    for grad in (rng.random((4, 4)), holed(rng, (4, 4)), np.zeros((4, 4))):
        for given in (paddle.to_tensor(grad), sparse(grad, "csr"), sparse(grad, "coo")):
            result = sp.masked_matmul(left := leaf(x), paddle.to_tensor(x), sparse(array, format))
            paddle.autograd.backward([result], [given])
            np.testing.assert_allclose(left.grad.numpy(), grad * (array != 0) @ x.T)


@each_rank
def test_second_derivatives_of_dense_operands(rng, leading):
    array, y, found = holed(rng, (*leading, 4, 5)), rng.random((*leading, 5, 2)), []
    for product, a in ((sp.matmul, sparse(array, "csr", stop_gradient=True)), (paddle.matmul, paddle.to_tensor(array))):
        (first,) = paddle.grad((product(a, dense := leaf(y)) ** 3).sum(), dense, create_graph=True)
        found.append(paddle.grad((first**2).sum(), dense)[0].numpy())
    np.testing.assert_allclose(*found)


@each_format
def test_what_paddle_cannot_do_is_an_error_and_not_a_crash_or_a_wrong_gradient(format):
    a, x = sparse(np.eye(2), format), leaf(np.ones(2)) * 1
    for loss in (sp.mv(a, x).sum(), densified(sp.masked_matmul(x[:, None], x[None], a)).sum()):
        loss.backward(retain_graph=True)
        with pytest.raises(OSError, match="only once"):
            loss.backward()
    loss = sp.mv(a, x := leaf(np.ones(2)) * 1).sum()
    x.add_(paddle.ones_like(x))
    with pytest.raises(OSError, match="changed in place"):
        loss.backward()
    x = leaf(np.ones((2, 2)))
    with pytest.raises((OSError, RuntimeError), match="create_graph"):
        paddle.grad(sp.matmul(sp.masked_matmul(x, x, a), x).sum(), x, create_graph=True)


@each_format
@pytest.mark.parametrize("leading", [(), (2,)])
def test_sparse_attention_trains_as_dense_attention_does(rng, format, leading):
    window = np.abs(np.subtract.outer(range(12), range(12))) < 3
    mask = sparse(np.broadcast_to(window, (*leading, 12, 12)).astype("float32"), format, stop_gradient=True)
    bias, x = paddle.to_tensor(np.where(window, 0, -np.inf), "float32"), rng.normal(size=(*leading, 12, 4))
    x, target = (paddle.to_tensor(each, "float32") for each in (x, window @ x / 5))

    def losses(attend):
        paddle.seed(0)
        layer = paddle.nn.Linear(4, 12)
        optimizer = paddle.optimizer.SGD(1.0, parameters=layer.parameters())
        for _ in range(30):
            loss = ((attend(*layer(x).split(3, axis=-1)) - target) ** 2).mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            yield loss.item()

    softmax = paddle.sparse.nn.functional.softmax
    ours = list(losses(lambda q, k, v: sp.matmul(softmax(sp.masked_matmul(q, k.mT, mask)), v)))
    expected = list(losses(lambda q, k, v: paddle.nn.functional.softmax(q @ k.mT + bias) @ v))
    np.testing.assert_allclose(ours, expected, rtol=1e-3)
    assert ours[-1] < ours[0] / 5


def test_dense_tensors_are_not_copied_and_nothing_outlives_its_graph(monkeypatch):
    a, x = sparse(np.eye(2, 10_000), "csr"), leaf(np.ones((10_000, 100)))
    addresses, copy = [], paddle.Tensor.__dlpack__
    monkeypatch.setattr(paddle.Tensor, "__dlpack__", lambda t, **k: addresses.append(t.data_ptr()) or copy(t, **k))
    gc.disable()
    tracemalloc.start()
    try:
        sp.matmul(a, x)
        assert tracemalloc.get_traced_memory()[1] < 1e6
        assert x.data_ptr() in addresses
        for _ in range(2):  # Each of these products has 8 MB, from NumPy.
            product = sp.matmul(x[:, :2], sparse(np.ones((2, 100)), "csr"))
            sp.matmul(a, product)
            sp.matmul(a, product).sum().backward()
            del product
        assert tracemalloc.get_traced_memory()[0] < 1e6
    finally:
        tracemalloc.stop()
        gc.enable()


CSR, ONES = sparse(np.eye(2, 3), "csr"), paddle.ones
BATCH = sparse(np.ones((4, 2, 3)), "coo")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sp.matmul(CSR, np.ones(3)), TypeError, "y must be a Paddle tensor"),
        (lambda: sp.matmul(ONES([2, 2]), ONES([2, 2])), TypeError, "one of x and y must be sparse"),
        (lambda: sp.matmul(CSR, ONES([2, 2])), ValueError, "y must have 3 rows"),
        (lambda: sp.matmul(BATCH, ONES([3, 3, 2])), ValueError, "y must have 1 or 4 items"),
        (lambda: sp.matmul(BATCH, CSR), ValueError, "x and y must have shapes"),
        (lambda: sp.matmul(ONES([2, 3]).to_sparse_coo(1), ONES([3])), ValueError, "x must have .* all sparse"),
        (lambda: sp.mv(BATCH, ONES([3])), ValueError, "x must be a 2-D sparse tensor"),
        (lambda: sp.mv(ONES([2, 3]), ONES([3])), TypeError, "x must be a sparse tensor"),
        (lambda: sp.addmm(CSR, CSR, ONES([3, 3])), TypeError, "input must be a dense tensor"),
        (lambda: sp.addmm(ONES([2]), CSR, ONES([3]), "1"), TypeError, "beta must be a number"),
        (lambda: sp.addmm(CSR, CSR, sparse(np.eye(3, 2), "csr")), ValueError, "input must have the shape"),
        (lambda: sp.masked_matmul(ONES([2, 1]), ONES([1, 2]), CSR), ValueError, "mask must have the shape"),
        (lambda: sp.masked_matmul(ONES([3, 2, 1]), ONES([1, 3]), BATCH), ValueError, "x must have 1 or 4 items"),
        (lambda: sp.mv(sparse_csr_tensor([0, 1], [3], [1.0], [1, 3]), ONES([3])), ValueError, r"x.indices\[0\] is 3"),
        (
            lambda: sp.matmul(sparse_csr_tensor([0, 1, 0, 2], [0, 0], [1.0, 1.0], [2, 1, 3]), ONES([3])),
            ValueError,
            "x.indptr counts 3 entries",
        ),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_sparseops_itself_points_here_and_loses_no_gradient():
    ours, trainable = so.asparse(np.eye(3)), leaf(np.ones(3))
    calls = [
        lambda: so.matmul(CSR, np.ones(3)),
        lambda: so.matmul(ours, CSR),
        lambda: so.asparse(BATCH),
        lambda: so.stack([CSR]),
        lambda: so.masked_matmul(np.ones((2, 1)), np.ones((1, 3)), CSR),
        lambda: so.edge_softmax(CSR, np.ones(2)),
        lambda: so.maximum(CSR, 1),
    ]
    reads = [
        lambda: ours @ trainable,
        lambda: so.matmul(trainable, scipy.sparse.eye_array(3)),
        lambda: ours.with_data(trainable).data,
        lambda: ours @ [[each] for each in trainable],
        lambda: so.maximum(trainable, 0),
    ]
    for call in (*calls, *reads):
        with pytest.raises(TypeError, match=r"sparseops\.paddle"):
            call()
    with paddle.no_grad():
        results = [call() for call in reads]
    for result in (*results, ours @ trainable.detach()):
        assert (type(result), result.ravel().tolist()) == (np.ndarray, [1, 1, 1])


def test_sparseops_alone_does_not_import_paddle():
    subprocess.run([sys.executable, "-c", "import sparseops, sys; assert 'paddle' not in sys.modules"], check=True)

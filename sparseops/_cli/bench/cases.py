"""The sparse and elementwise jobs that suites share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench.checking import Expected, widened
from sparseops._cli.bench.generated import Csr, with_values
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.peers import with_numpy
from sparseops._cli.bench.timing import Call
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import FLOAT32, FLOATS, DType, promote


def product_dtypes(bench: Bench, a: Csr) -> list[DType]:
    """The chosen dtypes, or else the matrix's own. A complex matrix stays complex."""
    chosen = (promote(dtype, np.dtype(np.complex64)) if a.dtype.kind == "c" else dtype for dtype in bench.dtypes)
    return list(dict.fromkeys(chosen)) or [a.dtype]


def graph_dtypes(bench: Bench) -> list[DType]:
    """The chosen dtypes that graph operations take, which are the real floats; or else float32."""
    return [dtype for dtype in bench.dtypes if dtype.name in FLOATS] or [FLOAT32]


def rounded(a: Csr, dtype: DType) -> Csr:
    """The matrix with values that `dtype` holds exactly. For half precision, which SciPy lacks, they are float32."""
    return with_values(a, widened(a.data.astype(dtype, copy=False)))


def _detail(width: int | None, dtype: DType) -> str:
    return f"{dtype}" if width is None else f"width {width}, {dtype}"


def pattern_bytes(a: Csr) -> int:
    return a.indptr.nbytes + a.indices.nbytes


def prepared(bench: Bench, a: Csr, values: Any = None) -> Any:
    """Our matrix with that pattern and those values, on the device."""
    return so.CSR(a.indptr, a.indices, values, shape=a.shape).to(bench.device.name)


def product(bench: Bench, name: str, a: Csr, width: int | None, dtype: DType) -> Case:
    """The case a @ x, with a vector x if `width` is None.

    Its `ours` may be given a function that makes the same matrix in another form.
    """
    a, x = rounded(a, dtype), bench.random((a.shape[1],) if width is None else (a.shape[1], width), dtype)
    values, wide = a.data.astype(dtype, copy=False), widened(x)
    precise = rounded(a, np.result_type(a.dtype, np.int64)) @ wide
    cancels = a.dtype.kind == "c" or (a.dtype.kind == "f" and not np.all(a.data >= 0))
    expected = Expected(precise, dtype, abs(a) @ abs(wide) if cancels else None)
    function, operand = so.mv if width is None else so.matmul, bench.put(x)

    def ours(form: Call = lambda: prepared(bench, a, values)) -> Call:
        return partial(function, form(), operand)

    rows_read = np.count_nonzero(np.bincount(a.indices) if a.format == "csr" else np.diff(a.indptr))
    return Case(
        function.__name__,
        name,
        _detail(width, dtype),
        expected,
        ours,
        bench.peers.offers("product", a, x),
        prepares=True,
        traffic=pattern_bytes(a) + (a.nnz + (int(rows_read) + a.shape[0]) * (width or 1)) * dtype.itemsize,
    )


def masked_product(bench: Bench, name: str, a: Csr, width: int, dtype: DType) -> Case:
    """The case x @ y.T at the entries of `a`. Its `ours` may be given another form, as for `product`."""
    x, y = (bench.random((size, width), dtype) for size in a.shape)
    entries, left, right = a.tocoo(), bench.put(x), bench.put(y).T

    def ours(form: Call = lambda: prepared(bench, a)) -> Call:
        mask = form()
        return lambda: so.masked_matmul(left, right, mask).data

    rows_read = sum(int(np.count_nonzero(np.bincount(ids))) for ids in (entries.row, entries.col))
    return Case(
        "masked_matmul",
        name,
        _detail(width, dtype),
        Expected(with_numpy.masked_product(a, x, y)(), dtype),
        ours,
        bench.peers.offers("masked_product", a, x, y),
        prepares=True,
        traffic=entries.col.nbytes + (a.nnz + rows_read * width) * dtype.itemsize,
    )


def products(bench: Bench, name: str, a: Csr, dtype: DType) -> list[Call]:
    """Functions that make the cases of mv, matmul and masked_matmul at each chosen width.

    A case holds its operands, so make one at a time.
    """
    widths = bench.widths or [WIDTH]
    return [
        *(partial(product, bench, name, a, width, dtype) for width in (None, *widths)),
        *(partial(masked_product, bench, name, a, width, dtype) for width in widths),
    ]


def _attention_steps(ops: Any, g: Any, query: Any, key: Any, value: Any) -> Any:
    if ops is so:
        return so.attention(g, query, key, value)
    weights = ops.edge_softmax(g, ops.gsddmm(g, "dot", key, query) * query.shape[-1] ** -0.5)
    return ops.gspmm(g, "mul", "sum", value, weights)


# Each job's operation, its call on any namespace with DGL's functions, and its operands' axes. Those are the
# sources (u), destinations (v), edges (e), width (w), heads (h), the width of a head (d), or a number.
GRAPH_JOBS: dict[str, tuple[str, Callable[..., Any], str]] = {
    "u_add_v": ("gsddmm", lambda ops, g, x, y: ops.gsddmm(g, "add", x, y), "u8 v8"),
    "u_dot_v": ("gsddmm", lambda ops, g, x, y: ops.gsddmm(g, "dot", x, y), "uhd vhd"),
    "copy_u_sum": ("gspmm", lambda ops, g, x: ops.gspmm(g, "copy_lhs", "sum", x, None), "uw"),
    "copy_u_max": ("gspmm", lambda ops, g, x: ops.gspmm(g, "copy_lhs", "max", x, None), "uw"),
    "u_mul_e_sum": ("gspmm", lambda ops, g, x, w: ops.gspmm(g, "mul", "sum", x, w), "uhd eh1"),
    "logits": ("edge_softmax", lambda ops, g, logits: ops.edge_softmax(g, logits), "eh"),
    "heads": ("attention", _attention_steps, "vhd uhd uhd"),
}


def graph_operands(bench: Bench, a: Csr, label: str, width: int, dtype: DType) -> list[HostArray]:
    """Random operands for one of `GRAPH_JOBS`, with four heads if the width divides by four."""
    heads = 1 if width % 4 else 4
    sizes = dict(zip("uvewhd18", (*a.shape, a.nnz, width, heads, width // heads, 1, 8), strict=True))
    return [bench.random(tuple(sizes[axis] for axis in axes), dtype) for axes in GRAPH_JOBS[label][2].split()]


def graph_job(bench: Bench, name: str, a: Csr, label: str, width: int, dtype: DType) -> Case:
    """The case of one of `GRAPH_JOBS`, on new operands."""
    return graph_job_on(bench, name, a, label, graph_operands(bench, a, label, width, dtype))


def graph_job_on(bench: Bench, name: str, a: Csr, label: str, arrays: list[HostArray]) -> Case:
    (operation, job, _), dtype = GRAPH_JOBS[label], arrays[0].dtype
    expected, on_device = with_numpy.graph(a, job, *arrays)(), [bench.put(array) for array in arrays]
    return Case(
        operation,
        name,
        f"{label} {'x'.join(map(str, arrays[0].shape[1:]))}, {dtype}",
        Expected(expected, dtype),
        lambda: partial(job, so, prepared(bench, a), *on_device),
        bench.peers.offers("graph", a, job, *arrays),
        prepares=True,
        traffic=pattern_bytes(a) + sum(array.size for array in (*arrays, expected)) * dtype.itemsize,
    )


def elementwise(bench: Bench, function: str, dtype: DType, x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> Case:
    """The case of an elementwise function that has the same name in NumPy."""
    x, y = bench.rng.uniform(1, 20, x_shape).astype(dtype), bench.rng.uniform(1, 7, y_shape).astype(dtype)
    expected = getattr(np, function)(widened(x), widened(y)).astype(dtype, copy=False)
    return Case(
        "elementwise",
        ", ".join(dict.fromkeys("x".join(map(str, shape)) for shape in (x_shape, y_shape))),
        f"{function}, {dtype}",
        Expected(expected, dtype, exact=function != "pow"),
        lambda: partial(getattr(so, function), bench.put(x), bench.put(y)),
        bench.peers.offers("elementwise", function, x, y),
        traffic=x.nbytes + y.nbytes + expected.nbytes,
    )

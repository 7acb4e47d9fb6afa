"""Batches of small matrices and of large ones times a dense stack, against torch.bmm."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected, widened
from sparseops._cli.bench.generated import Csr, canonical, with_values
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.machine import require_memory
from sparseops._cli.bench.results import Table
from sparseops._core.dtypes import FLOAT32, DType

CUDA = True

_ENTRIES_PER_ROW = 8


def run(bench: Bench) -> Iterator[Table]:
    many, large, rows = max(2, round(1000 * bench.scale)), max(2, round(20_000 * bench.scale)), []
    for count, size, shares_pattern in ((many, 50, False), (many, 50, True), (16, large, True)):
        require_memory(f"--scale {bench.scale:g}", entries=count * size * _ENTRIES_PER_ROW)
        patterns = [_uniform(bench, size)] * count if shares_pattern else [_uniform(bench, size) for _ in range(count)]
        for dtype in bench.dtypes or [FLOAT32]:
            for width in bench.widths or [WIDTH]:
                require_memory(f"--width {width}", items=2 * count * size * width)
                rows.append(bench.compare(_product(bench, patterns, shares_pattern, width, dtype)))
    yield Table("A batch of sparse matrices times a stack of dense ones", rows)


def _uniform(bench: Bench, size: int) -> Csr:
    import scipy.sparse

    rows, columns = bench.rng.integers(size, size=(2, size * _ENTRIES_PER_ROW))
    return canonical(scipy.sparse.coo_array((np.ones(rows.size, np.float32), (rows, columns)), shape=(size, size)))


def _product(bench: Bench, patterns: list[Csr], shares_pattern: bool, width: int, dtype: DType) -> Case:
    values, size = [bench.random((each.nnz,), dtype) for each in patterns], patterns[0].shape[0]
    pairs, x = list(zip(patterns, values, strict=True)), bench.random((len(patterns), size, width), dtype)
    items = [with_values(a, widened(data)) for a, data in pairs]
    expected, operand = np.stack([a @ dense for a, dense in zip(items, widened(x), strict=True)]), bench.put(x)
    rows = np.stack(values) if shares_pattern else None

    def prepare() -> Any:
        if shares_pattern:
            return so.CSR(patterns[0].indptr, patterns[0].indices, shape=(size, size)).with_data(rows)
        return so.stack(so.CSR(a.indptr, a.indices, data, shape=a.shape) for a, data in pairs)

    stored = patterns[:1] if shares_pattern else patterns
    return Case(
        "batch matmul",
        f"{len(patterns)}x{size}x{size}",
        f"{'one pattern' if shares_pattern else 'different patterns'}, width {width}, {dtype}",
        Expected(expected, dtype),
        lambda: partial(so.matmul, prepare().to(bench.device.name), operand),
        bench.peers.offers("batch_product", items, x),
        prepares=True,
        traffic=sum(map(cases.pattern_bytes, stored)) + sum(each.nbytes for each in values) + 2 * x.nbytes,
    )

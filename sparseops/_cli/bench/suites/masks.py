"""The forward pass of sparseops.nn's attention in a sliding window, against PyTorch's with the same mask."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.generated import canonical
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench, Case
from sparseops._cli.bench.peers import with_numpy
from sparseops._cli.bench.results import Table
from sparseops._cli.bench.timing import Call
from sparseops._core.dtypes import DType
from sparseops._ops.call import call
from sparseops._ops.masked_attention import MASKED_ATTENTION

CUDA = True

_TOKENS, _HEADS, _REACH = 2048, 4, 64


def run(bench: Bench) -> Iterator[Table]:
    jobs = product(bench.widths or [GRAPH_WIDTH], cases.graph_dtypes(bench))
    yield Table("Attention in a sliding window", [bench.compare(_case(bench, *job)) for job in jobs])


def _case(bench: Bench, width: int, dtype: DType) -> Case:
    """The case of attention in a window. It calls the operation's record, so that it needs no PyTorch."""
    import scipy.sparse

    tokens = max(round(_TOKENS * bench.scale), 2)
    offsets = np.arange(-min(_REACH, tokens - 1), min(_REACH, tokens - 1) + 1)
    mask = canonical(scipy.sparse.diags_array(np.ones(offsets.size), offsets=offsets, shape=(tokens, tokens)))
    arrays = bench.random((3, _HEADS, tokens, width), dtype)
    expected = with_numpy.graph(canonical(mask.T), cases.GRAPH_JOBS["heads"][1], *arrays.swapaxes(1, 2).copy())()
    operands = *map(bench.put, arrays), None

    def ours() -> Call:
        patterns = (cases.prepared(bench, mask)._pattern,)
        return lambda: call(MASKED_ATTENTION.sparse, patterns, operands, (None, 0.0))[0]

    labels = "masked attention", f"{tokens:,} tokens", f"{_HEADS} heads of {width}, {dtype}"
    peers = bench.peers.offers("masked_attention", mask, *arrays)
    return Case(*labels, Expected(expected.swapaxes(0, 1), dtype), ours, peers, prepares=True)

from typing import Protocol

from sparseops._backends.interface import ElementwiseKernels, FusedArgmaxKernels, GnnKernels, GraphKernels, RowGroups
from sparseops._core.arrays import HostArray

class _Graph(GraphKernels[HostArray], Protocol):
    def softmax(self, groups: RowGroups[HostArray], ids: HostArray, logits: HostArray, out: HostArray, /) -> None:
        """`edge_softmax`, for entries that are grouped by their `ids`."""

    def streamed_softmax(self, ids: HostArray, nodes: int, logits: HostArray, out: HostArray, /) -> bool:
        """`edge_softmax` without grouping the entries. False, having written nothing, if they should be grouped."""

    def read_rows(self, operand: HostArray, ids: HostArray | None, /) -> int:
        """The exclusive or of the 16-bit words of operand[ids], or of all rows. It is the benchmark's floor."""

class _Elementwise(ElementwiseKernels, Protocol):
    def promote(self, source: HostArray, target: HostArray, /) -> None:
        """Copy into another dtype that `source` promotes to. Both are contiguous, native, apart and of one shape."""

    def transpose_into(self, source: HostArray, target: HostArray, /) -> None:
        """Copy between matrices of one dtype: `source` has its smallest stride along axis 0, `target` along axis 1."""

class _Gnn(GnnKernels[HostArray], FusedArgmaxKernels[HostArray], Protocol): ...

# These compiled modules hold the functions of the interface, with which tests/test_layers.py compares them.
elementwise: _Elementwise
gnn: _Gnn
graph: _Graph

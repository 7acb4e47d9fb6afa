from typing import Protocol

from sparseops._backends.interface import ElementwiseKernels, GnnKernels, GraphKernels, RowGroups
from sparseops._core.arrays import HostArray

class _Graph(GraphKernels[HostArray], Protocol):
    def softmax(self, groups: RowGroups[HostArray], ids: HostArray, logits: HostArray, out: HostArray, /) -> None:
        """`edge_softmax`, for entries that are grouped by their `ids`."""

    def read_rows(self, operand: HostArray, ids: HostArray | None, /) -> int:
        """The exclusive or of the 16-bit words of operand[ids], or of all rows. It is the benchmark's floor."""

# These compiled modules hold the functions of the interface, with which tests/test_layers.py compares them.
elementwise: ElementwiseKernels
gnn: GnnKernels[HostArray]
graph: _Graph

from sparseops._backends.interface import ElementwiseKernels, GnnKernels, GraphKernels
from sparseops._core.arrays import HostArray

# These compiled modules hold just the functions of the interface, with which tests/test_layers.py compares them.
elementwise: ElementwiseKernels
gnn: GnnKernels[HostArray]
graph: GraphKernels[HostArray]

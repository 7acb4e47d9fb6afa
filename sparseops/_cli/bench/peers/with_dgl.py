"""DGL's kernels."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

from numpy.typing import NDArray

from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call


def start(device: str, threads: int) -> str:
    if "dgl" not in sys.modules and find_spec("dgl"):
        os.environ["DGLBACKEND"] = "pytorch"
        # Its data loaders are tied to one version of PyTorch. Its kernels are not, so load it without the loaders.
        parts = ("", ".datapipes", ".datapipes.iter", ".dataloader2", ".dataloader2.graph")
        sys.modules.update({name: MagicMock() for name in ("dgl.graphbolt", *(f"torchdata{part}" for part in parts))})
        import_module("packaging.version")  # It expects the copy that setuptools once bundled.
        sys.modules["setuptools.extern.packaging"] = sys.modules["packaging"]
    dgl = import_module("dgl")
    import_module("sparseops._cli.bench.peers.with_torch").start(device, threads)
    dgl.utils.set_num_threads(threads)
    return dgl.__version__


def graph(a: Csr, job: Callable[..., Any], *arrays: NDArray[Any]) -> Call:
    from sparseops._cli.bench.peers.with_torch import tensor

    dgl, operands = sys.modules["dgl"], [tensor(array) for array in arrays]
    edges = tuple(map(tensor, a.tocoo().coords))
    g = dgl.heterograph({("u", "e", "v"): edges}, {"u": a.shape[0], "v": a.shape[1]})
    g.create_formats_()
    return lambda: job(dgl.ops, g, *operands)


def masked_product(a: Csr, x: NDArray[Any], y: NDArray[Any]) -> Call:
    if x.dtype.kind in "ic":
        raise TypeError("it takes real floats")
    return graph(a, lambda ops, g, left, right: ops.u_dot_v(g, left, right)[:, 0], x, y)

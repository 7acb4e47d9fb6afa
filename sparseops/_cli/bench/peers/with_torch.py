"""PyTorch, whose sparse kernels are MKL's on x86 and cuSPARSE's on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray

from sparseops._cli.bench.checking import widened
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.peers.with_numpy import Edges
from sparseops._cli.bench.timing import Call

_device = "cpu"


def start(device: str, threads: int) -> str:
    global _device
    if device != "cpu":
        if not torch.cuda.is_available():
            raise RuntimeError(f"version {torch.__version__} finds no CUDA device")
        torch.cuda.set_device(device)
    _device = device
    torch.set_num_threads(threads)
    return str(torch.__version__)


def tensor(array: NDArray[Any]) -> Any:
    """The same values and dtype, on the run's device."""
    return torch.from_numpy(widened(array)).to(_device, getattr(torch, array.dtype.name))


def _csr(a: Csr, dtype: Any) -> Any:
    return torch.sparse_csr_tensor(tensor(a.indptr), tensor(a.indices), tensor(a.data).to(dtype), size=a.shape)


def product(a: Csr, x: NDArray[Any]) -> Call:
    dense = tensor(x)
    matrix = _csr(a, dense.dtype)
    return lambda: matrix @ dense


def batch_product(items: list[Csr], x: NDArray[Any]) -> Call:
    """`torch.bmm` on a COO tensor, the only sparse layout that it takes."""
    dense = tensor(x)
    batch = torch.stack([_csr(a, dense.dtype).to_sparse_coo() for a in items]).coalesce()
    return lambda: torch.bmm(batch, dense)


def masked_product(a: Csr, x: NDArray[Any], y: NDArray[Any]) -> Call:
    left, right = tensor(x), tensor(y).T
    mask = _csr(a.astype(bool), left.dtype)
    return lambda: torch.sparse.sampled_addmm(mask, left, right, beta=0).values()


def addmm(a: Csr, x: NDArray[Any], addend: NDArray[Any]) -> Call:
    dense, input = tensor(x), tensor(addend)
    matrix = _csr(a, dense.dtype)
    return lambda: torch.addmm(input, matrix, dense)


def spgemm(a: Csr, b: Csr) -> Call:
    left, right = (_csr(each, getattr(torch, a.dtype.name)) for each in (a, b))
    return lambda: left @ right


def scatter(src: NDArray[Any], index: NDArray[Any], size: int, reduce: str) -> Call:
    """Scatter into zeros, which suits a maximum too, since the rows are positive."""
    rows, shape = tensor(src), (size, src.shape[1])
    ids = tensor(index)[:, None].expand_as(rows)
    return lambda: rows.new_zeros(shape).scatter_reduce_(0, ids, rows, "sum" if reduce == "sum" else "amax")


def segment(src: NDArray[Any], indptr: NDArray[Any], reduce: str) -> Call:
    rows, offsets = tensor(src), tensor(indptr)
    return lambda: torch.segment_reduce(rows, reduce, offsets=offsets)


def masked_attention(mask: Csr, *arrays: NDArray[Any]) -> Call:
    """PyTorch's attention under a dense mask, with the batch axis that its fused kernels need."""
    operands, allowed = [tensor(each)[None] for each in arrays], tensor(mask.astype(bool).toarray())
    return lambda: torch.nn.functional.scaled_dot_product_attention(*operands, allowed)[0]


def elementwise(name: str, x: NDArray[Any], y: NDArray[Any]) -> Call:
    function, left, right = getattr(torch, name), tensor(x), tensor(y)
    return lambda: function(left, right)


def graph(a: Csr, job: Callable[..., Any], *arrays: NDArray[Any]) -> Call:
    operands = [tensor(array) for array in arrays]
    g = _Graph(a, operands[0].dtype)
    return lambda: job(_Graph, g, *operands)


class _Graph:
    """DGL's functions on sparse kernels where there are any, which beats gathering a row for each edge."""

    def __init__(self, a: Csr, dtype: Any) -> None:
        edges = Edges(a)
        self.sources, self.destinations, self.order = (
            tensor(ids).long() for ids in (edges.sources, edges.destinations, edges.order)
        )
        self.outgoing, self.incoming = _csr(a.astype(bool), dtype), _csr(edges.incoming, dtype)

    def gsddmm(self, op: str, x: Any, y: Any) -> Any:
        if op == "add":
            return x.index_select(0, self.sources).add_(y.index_select(0, self.destinations))
        heads = zip(x.unbind(1), y.unbind(1), strict=True)
        dots = [torch.sparse.sampled_addmm(self.outgoing, u, v.contiguous().T, beta=0).values() for u, v in heads]
        return torch.stack(dots, 1)[..., None]

    def gspmm(self, op: str, reduce_op: str, x: Any, weights: Any) -> Any:
        a = self.incoming
        if op == "copy_lhs":
            return a @ x if reduce_op == "sum" else torch.sparse.mm(a, x, "amax")
        heads = zip(weights.index_select(0, self.order)[..., 0].T.contiguous(), x.unbind(1), strict=True)
        return torch.stack(
            [torch.sparse_csr_tensor(a.crow_indices(), a.col_indices(), w, a.shape) @ u for w, u in heads], 1
        )

    def edge_softmax(self, logits: Any) -> Any:
        flat, nodes = logits.flatten(1), self.destinations
        index, zeros = nodes[:, None].expand_as(flat), flat.new_zeros((self.incoming.shape[0], flat.shape[1]))
        powers = (flat - zeros.scatter_reduce(0, index, flat, "amax", include_self=False).index_select(0, nodes)).exp_()
        return powers.div_(zeros.scatter_add_(0, index, powers).index_select(0, nodes)).view_as(logits)

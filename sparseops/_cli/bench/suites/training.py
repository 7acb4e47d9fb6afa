"""Forward plus backward in PyTorch: matmul, a GAT layer, windowed attention and a tiny gspmm, and their memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import sparseops as so
from sparseops._backends.cpu.quota import memory_limit
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.generated import Csr, canonical, with_values
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench, Case
from sparseops._cli.bench.machine import peak_memory
from sparseops._cli.bench.peers import with_numpy
from sparseops._cli.bench.results import OURS, SPEEDUP, Column, Row, Table
from sparseops._cli.bench.suites.memory import PEAK
from sparseops._cli.console import cause
from sparseops._core.dtypes import FLOAT32

NEEDS = ("torch",)

SHARE = Column("peak_share", "peak share", "our peak memory over that of the most frugal peer", worst=max)

# A forward and a backward pass. It returns the result, and then the gradients.
_Step: TypeAlias = Callable[[], Sequence[Any]]

# A size at which PyTorch's own sparse gradients have been reported to need a dense matrix, of 45 GB.
_NODES, _EDGES, _WIDE = 110_000, 860_000, 200
# About how many arrays with all the features of each edge GATConv holds at once.
_GATCONV_COPIES = 6
# A sequence, how far a token attends each way, and its heads.
_TOKENS, _REACH, _HEADS = 2048, 128, 8
# Nodes, edges and a width at which a call is nearly all overhead.
_TINY = 30, 100, 8


def run(bench: Bench) -> Iterator[Table]:
    products, layers = [], []
    for name, matrix in bench.inputs("power-law"):
        a = with_values(matrix, bench.random((matrix.nnz,), FLOAT32))
        for width in bench.widths or [GRAPH_WIDTH]:
            products.append(_matmul(bench, name, a, width, with_peers=a.nnz > 0))
            if a.shape[0] == a.shape[1] and a.nnz:
                layers.append(_gat(bench, name, a, width))
    large = f"{round(_NODES * bench.scale):,} nodes"
    products.append(_matmul(bench, large, _uniform(bench), _WIDE, with_peers=False))
    yield Table("matmul, forward and backward, with gradients for both operands", products)
    if layers:
        yield Table("A GAT layer, forward and backward", layers)
    windows = [_window(bench, width) for width in bench.widths or [GRAPH_WIDTH]]
    yield Table("Attention in a sliding window, forward and backward, against PyTorch's with the same mask", windows)
    yield Table(
        "A tiny gspmm, forward and backward, against index_add", [_tiny(bench, op) for op in ("copy_lhs", "mul")]
    )


def _uniform(bench: Bench) -> Csr:
    import scipy.sparse

    nodes, edges = (max(round(size * bench.scale), 1) for size in (_NODES, _EDGES))
    entries = bench.random((edges,), FLOAT32), bench.rng.integers(nodes, size=(2, edges))
    return canonical(scipy.sparse.coo_array(entries, shape=(nodes, nodes)))


def _step(forward: Callable[[], Any], leaves: Sequence[Any], seed: Any) -> Sequence[Any]:
    import torch

    result = forward()
    return result, *(
        each.values() if each.is_sparse_csr else each for each in torch.autograd.grad(result, leaves, seed)
    )


def _matmul(bench: Bench, name: str, a: Csr, width: int, *, with_peers: bool) -> Row:
    import torch

    x, seed = (bench.random((size, width), FLOAT32) for size in a.shape[::-1])
    expected = [a @ x.astype(float), with_numpy.masked_product(a, seed, x)(), a.T @ seed.astype(float)]
    values, dense = (torch.tensor(array, requires_grad=True) for array in (a.data, x))
    matrix, grad = so.asparse(a).with_data(values), torch.from_numpy(seed)
    steps: dict[str, _Step] = {OURS: partial(_step, lambda: matrix @ dense, (values, dense), grad)}
    if with_peers:  # Naming the reduction selects other kernels, which are often the faster ones.
        sparse = torch.sparse_csr_tensor(a.indptr, a.indices, a.data, a.shape, requires_grad=True)
        for label, reduce in {"sparse.mm": (), 'sparse.mm "sum"': ("sum",)}.items():
            steps[label] = partial(_step, partial(torch.sparse.mm, sparse, dense, *reduce), (sparse, dense), grad)
    return _compare(bench, ("train matmul", name, f"width {width}, float32"), steps, expected)


def _gat_layer(ops: Any, g: Any, x: Any, weight: Any, as_source: Any, as_destination: Any, bias: Any) -> Any:
    """The layer of docs/examples/gat.py, on tensors with our functions, or on NumPy arrays with the reference's."""
    import torch

    h = (x @ weight.T).reshape(len(x), *as_source.shape[1:])
    logits = ops.gsddmm(g, "add", (h * as_source).sum(-1), (h * as_destination).sum(-1))
    logits = torch.nn.functional.leaky_relu(logits, 0.2) if ops is so else np.maximum(logits, 0.2 * logits)
    return ops.gspmm(g, "mul", "sum", h, ops.edge_softmax(g, logits)[..., None]).reshape(len(x), -1) + bias


def _gat(bench: Bench, name: str, a: Csr, width: int) -> Row:
    import torch

    heads = 1 if width % 8 else 8
    x, weight, bias, seed = (
        bench.random(shape, FLOAT32) for shape in [(a.shape[0], width), (width, width), (width,), (a.shape[0], width)]
    )
    arrays = [x, weight / width, *(bench.random((2, 1, heads, width // heads), FLOAT32) - 1), bias]
    leaves, grad = [torch.nn.Parameter(torch.tensor(array)) for array in arrays], torch.from_numpy(seed)
    steps: dict[str, _Step] = {OURS: partial(_step, partial(_gat_layer, so, so.asparse(a), *leaves), leaves, grad)}
    if forward := _gatconv(bench, a, leaves):
        steps["GATConv"] = partial(_step, forward, leaves, grad)
    detail = f"{heads} heads of {width // heads}, float32"
    return _compare(bench, ("train GAT", name, detail), steps, [with_numpy.graph(a, _gat_layer, *arrays)()])


def _gatconv(bench: Bench, a: Csr, leaves: Sequence[Any]) -> Callable[[], Any] | None:
    """PyTorch Geometric's layer on the same parameters, if it can run."""
    import torch

    x, *parameters = leaves
    if _GATCONV_COPIES * a.nnz * x[0].nbytes > memory_limit():
        bench.note(f"GATConv is left out for {a.nnz:,} edges, as it would run out of memory")
        return None
    try:
        import torch_geometric
    except ImportError as error:
        bench.note(f"GATConv is left out: {cause(error)}")
        return None
    bench.peers.versions["torch_geometric"] = torch_geometric.__version__
    _, heads, width = parameters[1].shape
    layer = torch_geometric.nn.GATConv(x.shape[1], width, heads, add_self_loops=False)
    layer.lin.weight, layer.att_src, layer.att_dst, layer.bias = parameters
    return partial(layer, x, torch.tensor(np.stack(a.tocoo().coords)).long())


def _window(bench: Bench, width: int) -> Row:
    import scipy.sparse
    import torch

    from sparseops.nn import scaled_dot_product_attention as ours

    theirs, at = torch.nn.functional.scaled_dot_product_attention, torch.arange(max(round(_TOKENS * bench.scale), 1))
    mask = (at[:, None] - at).abs() <= _REACH
    grad, *operands = torch.tensor(bench.random((4, 1, _HEADS, len(at), width), FLOAT32))
    expected = theirs(*(each.double() for each in operands), mask).numpy()
    query, key, value = leaves = [each.clone().requires_grad_() for each in operands]
    sparse = so.asparse(scipy.sparse.csr_array(mask.numpy()))
    forwards = {OURS: partial(ours, query, key, value, sparse), "torch": partial(theirs, *leaves, mask)}
    steps: dict[str, _Step] = {who: partial(_step, forward, leaves, grad) for who, forward in forwards.items()}
    labels = "train attention", f"{len(at):,} tokens", f"{_HEADS} heads of {width}, float32"
    return _compare(bench, labels, steps, [expected])


def _tiny(bench: Bench, op: str) -> Row:
    import torch

    nodes, edges, width = _TINY
    sources, destinations = torch.tensor(bench.rng.integers(nodes, size=(2, edges)))
    x, weights, grad = (
        torch.tensor(bench.random(shape, FLOAT32)) for shape in [(nodes, width), (edges, 1), (nodes, width)]
    )
    leaves = [each.requires_grad_() for each in ((x, weights) if op == "mul" else (x,))]

    def theirs() -> Any:
        messages = x[sources] * weights if op == "mul" else x[sources]
        return torch.zeros(nodes, width).index_add(0, destinations, messages)

    ours = partial(so.gspmm, so.COO(sources, destinations, shape=(nodes, nodes)), op, "sum", x, weights)
    steps: dict[str, _Step] = {OURS: partial(_step, ours, leaves, grad), "torch": partial(_step, theirs, leaves, grad)}
    expected = [each.detach().double().numpy() for each in steps["torch"]()]
    return _compare(bench, ("train gspmm", f"{edges} edges", f"{op}, width {width}, float32"), steps, expected)


def _compare(bench: Bench, labels: tuple[str, str, str], steps: dict[str, _Step], expected: Sequence[Any]) -> Row:
    """Check the first outputs of each step against `expected`, and measure the steps that get them right."""
    outputs = {who: step() for who, step in steps.items()}
    for position, values in enumerate(expected):
        case = Case(*labels, Expected(values, FLOAT32), partial(partial, outputs[OURS].__getitem__, position))
        bench.checked(case)
        for who in [who for who in steps if who != OURS]:
            if fault := case.expected.fault(outputs[who][position], peer=True):
                bench.note(f"{who} gets {case} wrong, and is not timed: {fault}")
                del steps[who]
    del outputs
    row, peaks = Row(*labels, bench.time(steps)), {who: peak_memory(step) for who, step in steps.items()}
    row.figures[PEAK] = peaks.pop(OURS)
    if peaks:
        row.figures[SPEEDUP] = min(row.seconds[who] for who in peaks) / row.seconds[OURS]
        row.figures[SHARE] = row.figures[PEAK] / max(min(peaks.values()), 1)
    return row

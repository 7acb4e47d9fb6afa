"""Whole jobs with and without their one changed line: SciPy and scikit-learn, a pruned model, and PyG's layers."""

import copy
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench.checking import Expected, on_host
from sparseops._cli.bench.generated import stencil_system
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import Row, Table
from sparseops._cli.bench.timing import Call
from sparseops._cli.console import cause
from sparseops._core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, bfloat16, has_bfloat16

# The widths of BERT's feed-forward block.
_MODEL, _HIDDEN = 768, 3072
# Each layer's heads, and the widths of a graph network's input and layers.
_LAYERS = {"GCNConv": 0, "SAGEConv": 0, "GATConv": 4, "GATv2Conv": 4, "TransformerConv": 4}
_FEATURES, _CHANNELS = 128, 64


def run(bench: Bench) -> Iterator[Table]:
    yield Table("SciPy and scikit-learn under so.accelerate() (mean times)", list(_with_scipy(bench)))
    if bench.peers.load("torch"):
        yield Table("Inference through a pruned block, after sparseops.nn.sparsify", list(_pruned(bench)))
        if layers := _optional(bench, "torch_geometric.nn"):
            yield Table("A training step of two layers, after sparseops.pyg.accelerate", list(_networks(bench, layers)))


def _optional(bench: Bench, name: str) -> ModuleType | None:
    library = name.partition(".")[0]
    try:
        module = import_module(name)
    except ImportError as error:
        bench.note(f"the jobs of {library} are left out: {cause(error)}")
        return None
    bench.peers.versions[library] = import_module(library).__version__
    return module


def _compare(
    bench: Bench, labels: tuple[str, str, str], peer: str, usual: Call, ours: Call, dtype: DType = FLOAT32
) -> Row:
    """Check and time a job against its `usual` form.

    Rounding grows over a job's steps, so the tolerance is relative to ten times its largest number.
    """
    values = on_host(usual()).astype(FLOAT64)
    case = Case(*labels, Expected(values, dtype, np.full_like(values, 10 * abs(values).max())), lambda: ours)
    return bench.compare_job(case, {peer: usual})


def _accelerated(job: Call) -> Any:
    with so.accelerate():
        return job()


def _with_scipy(bench: Bench) -> Iterator[Row]:
    for name, detail, job in _scipy_jobs(bench):
        yield _compare(bench, ("accelerate", name, detail), "scipy", job, partial(_accelerated, job))


def _scipy_jobs(bench: Bench) -> Iterator[tuple[str, str, Call]]:
    from scipy.sparse.linalg import cg

    name, pattern = bench.generated("stencil")
    system = stencil_system(pattern)
    yield name, "cg", lambda: cg(system, np.ones(system.shape[0]), rtol=1e-8)[0]
    name, links = bench.generated("rmat")
    yield name, "PageRank, 50 steps", partial(_pagerank, links.astype(FLOAT64))
    name, table = bench.generated("uniform")
    if decomposition := _optional(bench, "sklearn.decomposition"):
        svd = decomposition.TruncatedSVD(min(20, *table.shape), random_state=0)
        yield name, "TruncatedSVD", lambda: svd.fit(table).singular_values_
        model = import_module("sklearn.linear_model").LogisticRegression(C=0.01)
        rows, labels = table.astype(FLOAT64), np.arange(table.shape[0]) % 10
        yield name, "LogisticRegression", lambda: model.fit(rows, labels).predict_proba(rows)


def _pagerank(links: Any) -> Any:
    ranks, shares = np.ones(links.shape[0]), 0.85 / np.maximum(links.sum(1), 1)
    for _ in range(50):
        ranks = 0.15 + (ranks * shares) @ links
    return ranks


def _pruned(bench: Bench) -> Iterator[Row]:
    import torch
    from torch.nn.utils import prune

    from sparseops.nn import sparsify

    torch.manual_seed(0)
    width, hidden = (max(round(size * bench.scale**0.5), 1) for size in (_MODEL, _HIDDEN))
    halves = [FLOAT16, bfloat16()] if has_bfloat16() else [FLOAT16]
    for sparsity, dtype in ((0.7, FLOAT32), (0.9, FLOAT32), *((0.8, each) for each in halves)):
        dense = torch.nn.Sequential(torch.nn.Linear(width, hidden), torch.nn.GELU(), torch.nn.Linear(hidden, width))
        for layer in dense[::2]:
            prune.remove(prune.l1_unstructured(layer, "weight", sparsity), "weight")
        dense.to(narrow := getattr(torch, dtype.name))
        usual, ours = (torch.no_grad()(each) for each in (dense, sparsify(copy.deepcopy(dense))))
        operation = "sparsify" if dtype == FLOAT32 else f"sparsify, {dtype.name}"
        for tokens in (1, 16, 512):
            x = torch.randn(tokens, width).to(narrow)
            labels = operation, f"{sparsity:.0%} zeros", f"batch of {tokens}"
            yield _compare(bench, labels, "torch", partial(usual, x), partial(ours, x), dtype)


def _networks(bench: Bench, layers: ModuleType) -> Iterator[Row]:
    import torch

    from sparseops.pyg import accelerate

    torch.manual_seed(0)
    for operation, name, edge_index, nodes in _graphs(bench):
        x, edges = torch.tensor(bench.random((nodes, _FEATURES), FLOAT32) - 1), torch.tensor(edge_index).long()
        for kind, heads in _LAYERS.items():
            sizes = (_CHANNELS // heads, heads) if heads else (_CHANNELS,)
            plain = torch.nn.ModuleList([getattr(layers, kind)(width, *sizes) for width in (_FEATURES, _CHANNELS)])
            models, is_new = (plain, accelerate(copy.deepcopy(plain))), operation.endswith("batches")
            usual, ours = (partial(_training_step, model, x, edges, is_new) for model in models)
            yield _compare(bench, (operation, name, kind), "PyG", usual, ours)


def _graphs(bench: Bench) -> Iterator[tuple[str, str, Any, int]]:
    """A whole graph, and a batch in which each of the first nodes has ten sampled neighbours."""
    for name, a in bench.inputs("power-law", scale=0.5):
        yield "pyg, whole graph", name, np.stack(a.tocoo().coords), max(a.shape)
    seeds = max(round(2500 * bench.scale), 1)
    sampled = np.stack([bench.rng.integers(4 * seeds, size=10 * seeds), np.arange(seeds).repeat(10)])
    yield "pyg, sampled batches", f"{4 * seeds:,} nodes", sampled, 4 * seeds


def _training_step(model: Any, x: Any, edges: Any, is_new: bool) -> Any:
    """The first layer's gradients. A copy of the edges stands for a batch that the model has not seen."""
    import torch

    edges = edges.clone() if is_new else edges
    model.zero_grad()
    model[1](model[0](x, edges).relu(), edges).square().sum().backward()
    return torch.nn.utils.parameters_to_vector(each.grad for each in model[0].parameters())

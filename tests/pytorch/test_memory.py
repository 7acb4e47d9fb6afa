"""A dense matrix of this size would take 48 GB."""

import pytest
import torch

import sparseops as so
from sparseops._cli.bench.machine import peak_memory

NODES, EDGES, WIDTH = 110_000, 860_000, 200


def through_a_sparse_tensor(g, values, x):
    indptr, indices = torch.tensor(g.indptr), torch.tensor(g.indices)
    mask = torch.sparse_csr_tensor(indptr, indices, values.detach(), g.shape, check_invariants=False)
    return so.masked_matmul(x, x.T, mask).values()


JOBS = {
    "matmul": lambda g, values, x: g.with_data(values) @ x,
    "masked_matmul": through_a_sparse_tensor,
    "gspmm": lambda g, values, x: so.gspmm(g, "mul", "mean", x, values),
    "gsddmm": lambda g, values, x: so.gsddmm(g, "dot", x, x),
    "attention": lambda g, values, x: so.attention(g, *[x.view(NODES, 4, -1)] * 3, bias=values),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_large_graph_trains_in_under_a_gigabyte(rng, job):
    g = so.COO(*rng.integers(NODES, size=(2, EDGES)), shape=(NODES, NODES)).tocsr()
    values, x = torch.rand(EDGES, requires_grad=True), torch.rand(NODES, WIDTH, requires_grad=True)
    assert peak_memory(lambda: JOBS[job](g, values, x).sum().backward()) < 1e9
    assert x.grad.any()


def test_attention_saves_nothing_for_each_edge(rng):
    g, saved = so.COO(*rng.integers(10, size=(2, 500)), shape=(10, 10)), []
    operands = [torch.rand(10, 2, 3, requires_grad=True) for _ in range(3)]
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape), lambda _: None):
        so.attention(g, *operands)
    assert saved == [(10, 2, 3)] * 3

import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, graph, leaf
from torch.autograd import gradgradcheck

import sparseops as so


@pytest.mark.parametrize(("beta", "alpha"), [(1.0, 1.0), (0, 2), (0.5 - 1j, 2j)])
@pytest.mark.parametrize(("columns", "bias"), [((), (4,)), ((), ()), ((3,), (4, 3)), ((3,), (4, 1))])
def test_gradients_on_either_side(on, columns, bias, beta, alpha):
    g, inputs = graph(on), (leaf(*bias, on=on), leaf(7, on=on), leaf(5, *columns, on=on))

    def reference(input, p, x):
        return beta * input + alpha * (cases.dense(g, p) @ x)

    def left(input, p, x):
        return so.addmm(input, g.with_data(p), x, beta, alpha)

    def right(input, p, x):
        return so.addmm(input.t(), x.t(), g.with_data(p).T, beta, alpha).t()

    for ours in (left, right):
        assert_same_gradients(ours, reference, inputs)
        assert gradgradcheck(ours, inputs, fast_mode=True)


def test_a_compiled_layer():
    g = graph(form="csr")

    def layer(bias, p, x):
        return so.addmm(bias, x, g.with_data(p).T, alpha=0.5) + so.addmm(2.0, g, x[0])

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_same_gradients(compiled, layer, (leaf(4), leaf(7), leaf(3, 5)))


def test_accumulating_into_a_tensor():
    total, x = torch.ones(4, 2), torch.ones(5, 2)
    assert so.addmm(total, graph(), x, out=total) is total
    assert total[:, 0].tolist() == [3, 3, 1, 4]

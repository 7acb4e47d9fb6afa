"""Every layer that PyG ships gives PyG's results, and the manual says which of them store no messages."""

import copy
import random
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch_geometric
from pyg.catalogue import METADATA, SHIPPED, UNAVAILABLE, shipped_call
from pyg_layers import largest_allocation, tensors_in

import sparseops as so
from sparseops.pyg import accelerate

MANUAL = Path(__file__).parents[2] / "docs" / "pyg.md"


@pytest.fixture(autouse=True)
def _in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def results_of(layer, use, inputs):
    torch.manual_seed(1)
    random.seed(1)
    outputs = tensors_in(use(layer))
    loss = sum((each * torch.randn(each.shape)).sum() for each in outputs)
    leaves = [each for each in (*layer.parameters(), *tensors_in(inputs)) if each.requires_grad]
    if not loss.requires_grad:
        return outputs
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True, retain_graph=True)


def test_the_list_of_layers_is_whole():
    sources = (path.read_text("utf-8") for path in Path(torch_geometric.nn.__file__).parent.rglob("*.py"))
    declared = {name for text in sources for name in re.findall(r"(?m)^class (\w+)\(MessagePassing\)", text)}
    assert len(declared) > 60
    assert declared - UNAVAILABLE <= SHIPPED.keys()


@pytest.mark.parametrize("name", SHIPPED)
def test_a_layer_agrees_when_accelerated_and_under_the_switch(name):
    if name == "PPFConv" and torch.func.grad(torch.atan2)(torch.zeros(()), torch.zeros(())).isnan():
        pytest.skip("this PyTorch gives PyG's own layer a NaN gradient, from the angle of a self-loop")
    layer, use, inputs = shipped_call(name, 6, 60)
    expected = results_of(copy.deepcopy(layer), use, inputs)
    for ours in (accelerate(copy.deepcopy(layer)), layer):
        before = so.info()["accelerate"]["taken"]
        with so.accelerate() if ours is layer else nullcontext():
            found = results_of(ours, use, inputs)
        torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-9)
        assert so.info()["accelerate"]["taken"] > before


@pytest.mark.skipif(not MANUAL.exists(), reason="the manual is not here")
def test_the_manual_lists_the_layers_that_store_no_messages():
    width, edges, found = 64, 3000, set()
    for name in SHIPPED.keys() - {"NNConv", "FastRGCNConv", "RGATConv"}:  # These have a whole matrix for each edge.
        layer, use, _ = shipped_call(name, width, edges)
        accelerate(layer)

        def step(layer=layer, use=use):
            loss = sum(each.sum() for each in tensors_in(use(layer)))
            if loss.requires_grad:
                loss.backward(retain_graph=True)

        step()
        relations = len(METADATA[1]) if name == "HGTConv" else 1  # It sends all their messages at once.
        if largest_allocation(step) < relations * edges * width * 8 / 3:
            found.add(name)
    listed = re.search(r"(?s)These layers of PyG's store no messages(.*?)\n\n(.*?)\n\n", MANUAL.read_text("utf-8"))[2]
    assert sorted(found) == re.findall(r"`(\w+)`", listed), ", ".join(f"`{name}`" for name in sorted(found))

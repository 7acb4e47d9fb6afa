"""What earlier releases stored of `sparseops.nn` opens whole. tests/stored/modules/record.py made the files."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import scipy.sparse as sp
import torch
from stored.modules.record import new_network, new_tied_network, operator_schemas
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import SparseLinear, SparseMatrix, sparsify

FOLDER = Path(__file__).parents[1] / "stored" / "modules" / "70d2180"
EMPTY = sp.coo_array((4, 5), dtype="f4")
NEW_MODULES = {
    "csr": lambda: SparseMatrix(EMPTY.tocsr()),
    "csc": lambda: SparseMatrix(EMPTY.tocsc(), trainable=True),
    "coo": lambda: SparseMatrix(EMPTY),
    "pattern": lambda: SparseMatrix(so.asparse(EMPTY).with_data(None)),
    "linear": lambda: SparseLinear(EMPTY, torch.zeros(4)),
    "network": lambda: sparsify(new_network(), min_sparsity=0),
    "tied": lambda: sparsify(new_tied_network(), min_sparsity=0),
}


@pytest.mark.parametrize("name", [*NEW_MODULES, "masked", "holder"])
def test_a_pickled_module_has_its_state_and_computes_the_same(name):
    module, x, expected = torch.load(FOLDER / "whole.pt", weights_only=False)[name]
    stored, state = torch.load(FOLDER / "states.pt")[name][0], module.state_dict()
    assert_close(module(x), expected)
    assert_close({key: state[key] for key in stored}, dict(stored))
    if name == "holder":
        module[0].values.mul_(2)
        assert_close(module.matrix @ x, 2 * expected)
    if list(module.parameters()):
        module(x).sum().backward()
        assert all(each.grad is not None for each in module.parameters())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("name", NEW_MODULES)
def test_a_checkpoint_loads_by_the_recipe_of_its_release(name, assign):
    stored, x, expected = torch.load(FOLDER / "states.pt")[name]
    with torch.device("meta" if assign and name in ("network", "tied") else "cpu"):
        module = NEW_MODULES[name]()
    module.load_state_dict(stored, strict=True, assign=assign)
    assert_close(module(x), expected)
    state, sparse_keys = module.state_dict(), [key for key in stored if not key.endswith("weight")]
    assert_close({key: state[key] for key in sparse_keys}, {key: stored[key] for key in sparse_keys})


@pytest.mark.filterwarnings("ignore:.*(deprecated|not writable)")
@pytest.mark.parametrize(
    "load",
    [
        pytest.param(
            lambda: torch.export.load(FOLDER / "exported.pt2").module(),
            marks=pytest.mark.skipif(
                not find_spec("torch.export.pt2_archive"), reason="this PyTorch has an earlier format"
            ),
        ),
        lambda: torch.jit.load(FOLDER / "traced.pt"),
    ],
    ids=["exported", "traced"],
)
def test_a_saved_program_finds_its_operators(load):
    x, expected = torch.load(FOLDER / "results.pt")
    assert_close(load()(x), expected)


def test_every_operator_that_a_saved_program_may_call_has_its_schema():
    recorded = (FOLDER / "operators.txt").read_text().splitlines()
    assert len(recorded) == 56
    assert set(recorded) - set(operator_schemas()) == set()

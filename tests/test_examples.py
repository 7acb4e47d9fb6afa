"""The programs in docs/examples, run as a user would run them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

EXAMPLES = Path(__file__).resolve().parents[1] / "docs" / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def output(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output


@pytest.fixture
def accuracy(run):
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, PyTorch's threads spend most of such small steps waiting.
    yield lambda *arguments: float(re.search(r"mean test accuracy: (.*)%", run(*arguments))[1])
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", ["gcn.py", "gat.py"])
def test_the_networks_learn_the_generated_graph(accuracy, name):
    assert accuracy(name, "--epochs", 40) > 70  # There are five classes.


@pytest.mark.parametrize(("name", "least"), [("gcn.py", 80.5), ("gat.py", 82.0)])
def test_the_networks_come_near_their_papers_on_cora(accuracy, shared, name, least):
    assert accuracy(name, shared / "data" / "cora.npz", "--seeds", 5) >= least


@pytest.mark.parametrize(("file", "save"), [("a.npz", scipy.sparse.save_npz), ("a.mtx", scipy.io.mmwrite)])
def test_pagerank_solves_its_linear_system(run, rng, tmp_path, file, save):
    links = rng.random((50, 50)) < 0.05
    save(tmp_path / file, scipy.sparse.csr_array(links * rng.random((50, 50))))
    steps = np.where(links.any(1, keepdims=True), links, True)
    ranks = np.linalg.solve(np.eye(50) - 0.85 * (steps / steps.sum(1, keepdims=True)).T, np.full(50, 0.15 / 50))
    printed = re.findall(r"node (\d+): (.*)", run("pagerank.py", tmp_path / file))
    assert [int(node) for node, _ in printed] == np.argsort(-ranks)[:5].tolist()
    np.testing.assert_allclose([float(rank) for _, rank in printed], np.sort(ranks)[:-6:-1], atol=1e-8)


def test_pagerank_puts_the_most_linked_generated_node_first(run):
    assert run("pagerank.py").startswith("node 0:")


def test_conjugate_gradient_finds_the_solution(run):
    assert float(run("conjugate_gradient.py", "--side", 12).split()[-1]) < 1e-8

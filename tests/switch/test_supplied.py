"""`import torch_scatter` under the switch."""

import sys
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import spawn
from types import ModuleType

import pytest

import sparseops as so

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _not_installed():
    if find_spec("torch_scatter") is not None:
        pytest.skip("the real torch_scatter is installed")


def test_the_import_gives_ours_until_the_switch_is_off():
    ours, finders = import_module("sparseops.torch_scatter"), list(sys.meta_path)
    with so.accelerate(blas_threads=None):
        import torch_scatter
        from torch_scatter.composite import scatter_softmax
        from torch_scatter.composite.std import scatter_std
        from torch_scatter.scatter import scatter_add
        from torch_scatter.utils import broadcast

        assert torch_scatter is ours
        assert callable(torch_scatter.scatter)
        assert (scatter_softmax, scatter_std, scatter_add) == (ours.scatter_softmax, ours.scatter_std, ours.scatter_add)
        assert broadcast is ours.utils.broadcast
    assert ours.__spec__.name == "sparseops.torch_scatter"
    assert sys.meta_path == finders
    assert not [name for name in sys.modules if name.startswith("torch_scatter")]
    assert find_spec("torch_scatter") is None


def test_an_installed_package_is_preferred(tmp_path, monkeypatch):
    (tmp_path / "torch_scatter.py").write_text("is_real = True")
    with so.accelerate(blas_threads=None):
        monkeypatch.syspath_prepend(tmp_path)
        assert import_module("torch_scatter").is_real
    assert sys.modules.pop("torch_scatter").is_real


def test_a_program_that_is_run_gets_it_and_pyg_does_not(tmp_path, python):
    pytest.importorskip("torch_geometric")
    (tmp_path / "program.py").write_text("""
from torch_scatter import scatter_max
import torch, torch_geometric
from torch_geometric.utils import _scatter, _segment

assert not torch_geometric.typing.WITH_TORCH_SCATTER
assert _scatter.torch_scatter is _segment.torch_scatter is object

class Layer(torch_geometric.nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def aggregate(self, inputs, index, dim_size):
        return scatter_max(inputs, index, 0, dim_size=dim_size)[0]

print(Layer()(torch.tensor([[1.0], [2], [3]]), torch.tensor([[0, 1, 2], [1, 0, 0]])).tolist())
""")
    code = "from sparseops._cli import main; main(['run', 'program.py'])"
    assert python(code) == "[[3.0], [1.0], [0.0]]"


def test_workers_can_load_a_task_whose_module_imports_it(tmp_path, python):
    pytest.importorskip("joblib")
    (tmp_path / "tasks.py").write_text("import torch_scatter\n\ndef name():\n    return torch_scatter.__name__")
    code = """
import joblib, sparseops as so
so.accelerate()
import tasks
print(*joblib.Parallel(2)([joblib.delayed(tasks.name)()]))
"""
    assert python(code) == "sparseops.torch_scatter"


def test_the_fork_server_is_not_asked_to_preload_a_program_that_imports_it(monkeypatch):
    """Its workers have the switch on, but it has not."""
    import_module("multiprocessing.popen_fork")
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    main.__file__ = "program.py"
    with so.accelerate(blas_threads=None):
        assert "init_main_from_path" in spawn.get_preparation_data("ignore")
        import_module("torch_scatter")
        assert "init_main_from_path" not in spawn.get_preparation_data("ignore")
        assert "init_main_from_path" in spawn.get_preparation_data("ForkServerProcess-1")

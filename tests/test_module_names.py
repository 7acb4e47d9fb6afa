"""The tests' folder is on the path, so no name in it may be that of an installed package: one would hide the other."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

TESTS = Path(__file__).resolve().parent
# Packages that machines with a GPU commonly have and this one may lack, whose names would suit a folder of tests.
ELSEWHERE = (
    "accelerate benchmarks build coverage cuda cupy dask datasets einops evaluate flax jax kernels lightning numba "
    "nvidia onnx paddle pycuda scipy sklearn sparse test testing torch torch_scatter transformers triton"
)


def clashes(folder, path):
    names = {each.stem for each in folder.iterdir() if each.suffix == ".py" or any(each.glob("**/*.py"))}
    others = [each for each in path if Path(each).resolve() != folder]
    taken = {*sys.stdlib_module_names, *ELSEWHERE.split()}
    return sorted(name for name in names - {"conftest"} if name in taken or PathFinder.find_spec(name, others))


def test_no_test_module_has_the_name_of_another_package():
    assert clashes(TESTS, sys.path) == []


def test_each_kind_of_clash_is_found(tmp_path):
    ours = ["accelerate/a.py", "json.py", "module/deep/a.py", "namespace/a.py", "package.py", "unique.py"]
    theirs = ["module.py", "namespace/part/__init__.py", "package/__init__.py"]
    for file in [*(tmp_path / "tests" / each for each in ours), *(tmp_path / "site" / each for each in theirs)]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    found = clashes(tmp_path / "tests", [str(tmp_path / "tests"), str(tmp_path / "site")])
    assert found == ["accelerate", "json", "module", "namespace", "package"]

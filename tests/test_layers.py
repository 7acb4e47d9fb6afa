"""What no compiler compares: the back ends with their interface, and the tables that Python, C and CUDA share."""

import inspect
import re
import tomllib
from pathlib import Path
from typing import get_type_hints

import pytest

from sparseops._backends import interface
from sparseops._backends.cpu.backend import CPU
from sparseops._core.dtypes import NUMBERS
from sparseops._ops.elementwise import ELEMENTWISE

ROOT = Path(__file__).parents[1]
FAMILIES = {
    family: getattr(interface, protocol[0])
    for family, kind in get_type_hints(interface.HostBackend).items()
    if (protocol := re.search(r"\w+Kernels|FastPath", str(kind)))
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cpu_has_each_function_of_the_interface(family):
    """mypy checks this only for modules that are not compiled."""
    for name, declared in vars(FAMILIES[family]).items():
        if not name.startswith("_"):
            function = getattr(getattr(CPU, family), name)
            if getattr(function, "__module__", "").startswith("sparseops"):
                inspect.signature(function).bind(*list(inspect.signature(declared).parameters)[1:])


def imports_of(path):
    return re.findall(r"^ *(?:from|c?import) ([\w.]+)", path.read_text(encoding="utf-8"), re.MULTILINE)


def test_compiled_modules_keep_to_the_layers():
    """import-linter reads no Cython."""
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"][
        "contracts"
    ][0]
    depths = {name: depth for depth, layer in enumerate(contract["layers"]) for name in re.findall(r"\w+", layer)}
    for path in (ROOT / "sparseops").rglob("*.p[xy][dx]"):
        own = path.relative_to(ROOT).parts[1]
        used = [name.split(".")[1] for name in imports_of(path) if name.startswith("sparseops")]
        assert [name for name in used if depths[name] < depths[own]] == [], path


@pytest.mark.parametrize("layer", ["_api", "_ops", "_sparse", "_backends", "_cuda", "_core"])
def test_only_adapters_and_integrations_import_pytorch(layer):
    paths = list((ROOT / "sparseops" / layer).rglob("*.py"))
    assert paths
    assert [path for path in paths if "torch" in {name.split(".")[0] for name in imports_of(path)}] == []


def enumerators(path, name):
    """The names of a C or C++ enum, in lower case and without their prefix."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", (ROOT / path).read_text(encoding="utf-8"), flags=re.DOTALL)
    body = re.search(rf"enum {name} : \w+ {{([^}}]*)}}|{{([^{{}}]*)}} {name};", text)
    return [each.lower().removeprefix("so_") for each in re.findall(r"\w+", body[1] or body[2])]


@pytest.mark.parametrize(
    ("table", "path", "name"),
    [
        (interface.ELEMENTWISE, "src_c/elementwise/operations.h", "so_operation"),
        (interface.MESSAGES, "src_c/graph/graph.h", "so_message"),
        (interface.MESSAGES[:-1], "src_cuda/graph/message.cuh", "Operation"),
        (interface.REDUCTIONS, "src_c/products/products.h", "so_reduce"),
        (interface.REDUCTIONS, "src_cuda/graph/gspmm.cu", "Reducer"),
        ([f"group_{each}" for each in interface.GROUP_REDUCTIONS], "src_c/groups/groups.h", "so_group_reduce"),
        (NUMBERS, "src_cuda/common/items.cuh", "Dtype"),
        (interface.ARITHMETIC, "src_cuda/entries/entries.cu", "Arithmetic"),
    ],
)
def test_kernels_number_things_as_python_does(table, path, name):
    """A kernel may spell a name out, as `subtract` for `sub`."""
    names = [each.removeprefix("bitwise_") for each in table]
    spelt = [each for each in enumerators(path, name) if each != "operations"]
    assert [long[: len(short)] for short, long in zip(names, spelt, strict=True)] == names


def test_c_numbers_dtypes_as_python_does():
    defined = dict(
        re.findall(r"#define SO_(\w+) (\d+)", (ROOT / "src_c/common/variants.h").read_text(encoding="utf-8"))
    )
    assert [int(defined[name.upper()]) for name in (*NUMBERS, "dtypes")] == list(range(len(NUMBERS) + 1))


def test_every_elementwise_kernel_has_a_record():
    assert tuple(ELEMENTWISE) == interface.ELEMENTWISE

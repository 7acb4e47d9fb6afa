"""The CUDA build: its choices, its messages, and what ptxas says of the result."""

import re
import runpy
import zlib
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src_cuda" / "build.py"
CUBINS = Path(__file__).parents[2] / "sparseops" / "_cuda" / "cubins"
KERNEL = '#include "value.h"\nextern "C" __global__ void put(int *to) { *to = VALUE; }\n'


@pytest.fixture
def build(monkeypatch):
    """The globals of src_cuda/build.py, in an environment that asks for nothing special."""
    for name in ("SPARSEOPS_CUDA_ARCHS", "SPARSEOPS_REQUIRE_CUDA"):
        monkeypatch.delenv(name, raising=False)
    return runpy.run_path(str(SOURCE))["build"].__globals__


@pytest.mark.parametrize(
    ("text", "chosen"), [("", (75, 80, 90, 100, 120)), ("90", (90,)), ("sm_80, sm_120", (80, 120)), ("none", ())]
)
def test_architectures_can_be_chosen(build, monkeypatch, text, chosen):
    monkeypatch.setenv("SPARSEOPS_CUDA_ARCHS", text)
    assert build["chosen_architectures"]() == chosen


def test_without_nvcc_the_build_says_that_it_is_for_the_cpu(build, capsys):
    build["find_nvcc"] = lambda: None
    assert build["build"]() == []
    assert "for the CPU only" in capsys.readouterr().err


@pytest.mark.parametrize(("architectures", "message"), [("", "nvcc 13 was not found"), ("90", "every architecture")])
def test_release_build_fails_without_all_cubins(build, monkeypatch, architectures, message):
    monkeypatch.setenv("SPARSEOPS_REQUIRE_CUDA", "1")
    monkeypatch.setenv("SPARSEOPS_CUDA_ARCHS", architectures)
    build["find_nvcc"] = lambda: None
    with pytest.raises(build["BuildError"], match=message):
        build["build"]()


@pytest.mark.cuda
def test_module_is_compiled_again_only_when_it_or_a_header_changes(build, tmp_path):
    (tmp_path / "put.cu").write_text(KERNEL)
    output = tmp_path / "out"
    output.mkdir()

    def built_with(value):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        build["compile_module"](build["find_nvcc"](), tmp_path / "put.cu", output, (90,))
        return (output / "put.sm_90.cubin").stat().st_mtime_ns

    assert built_with(1) == built_with(1) != built_with(2)


@pytest.mark.cuda
def test_float32_kernels_spill_no_registers():
    reports = "".join(log.read_text() for log in CUBINS.glob("*.log"))
    spills = re.findall(r"properties for (\w+_float32\w*)\n.* (\d+) bytes spill stores", reports)
    assert "matmul_float32_vector" in dict(spills)
    assert [kernel for kernel, size in spills if size != "0"] == []


@pytest.mark.cuda
def test_cubins_for_five_architectures_fit_in_15_megabytes():
    cubins = list(CUBINS.glob("*.cubin"))
    architectures = len({path.suffixes[0] for path in cubins})
    assert sum(len(zlib.compress(path.read_bytes())) for path in cubins) / architectures * 5 < 15e6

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


def sm_90_report(pattern):
    """For each kernel, and each function that it calls, the figure that the pattern finds in what ptxas said."""
    reports = "".join(log.read_text() for log in CUBINS.glob("*.sm_90.log"))
    if not reports:
        pytest.skip("sm_90 was not built")
    return [(name, int(figure)) for name, figure in re.findall(rf"properties for (\w+)\n{pattern}", reports)]


@pytest.mark.cuda
def test_no_kernel_spills_registers():
    spills = sm_90_report(r".* (\d+) bytes spill stores")
    kernels = {name for ptx in CUBINS.glob("*.ptx") for name in re.findall(r"\.entry (\w+)", ptx.read_text())}
    assert "matmul_float32_vector" in kernels <= dict(spills).keys()
    assert [name for name, size in spills if size] == []


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kernel", "most"), [("gspmm_extreme_copied_float32_vector", 72), ("attention_forward_bfloat16_vector", 96)]
)
def test_common_kernels_stay_within_their_registers(kernel, most):
    assert dict(sm_90_report(r".*\n.*Used (\d+) registers"))[kernel] <= most


@pytest.mark.cuda
def test_cubins_for_five_architectures_fit_in_15_megabytes():
    cubins = list(CUBINS.glob("*.cubin"))
    architectures = len({path.suffixes[0] for path in cubins})
    assert sum(len(zlib.compress(path.read_bytes())) for path in cubins) / architectures * 5 < 15e6

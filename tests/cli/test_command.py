import json
import math
import os
import re
import resource
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import scipy

import sparseops as so
from sparseops._backends.cpu import graph, runtime
from sparseops._cli.bench import suites
from sparseops._cli.bench.checking import ExpectedMatrix
from sparseops._cli.bench.generated import GENERATORS, generate
from sparseops._cli.bench.peers import with_scipy

DEFAULT_OPERATIONS = {
    "mv",
    "matmul",
    "masked_matmul",
    "direct",
    "gsddmm",
    "gspmm",
    "edge_softmax",
    "attention",
    "elementwise",
}
OWN_SUITES = [
    "addmm",
    "alternating",
    "batches",
    "broadcast",
    "floor",
    "formats",
    "half",
    "masks",
    "jobs",
    "memory",
    "overhead",
    "scaling",
    "scatter",
    "serial",
    "shapes",
    "solver",
    "spgemm",
    "switch",
    "threads",
    "training",
    "widths",
]


def test_info_prints_what_the_library_reports(command):
    assert json.loads(command("info").out) == so.info()


def test_default_run_prints_tables_and_shows_progress(bench):
    done = bench()
    assert done.status == 0
    assert {
        line.split()[0] for line in done.out.splitlines() if " power-law " in line or "32x32 " in line
    } == DEFAULT_OPERATIONS
    for text in ("speed-up", "prepare", "bandwidth", "geometric mean", f"scipy {scipy.__version__}", "1 thread"):
        assert text in done.out
    assert done.err.startswith("[")
    assert not done.errors


def test_ratios_and_summaries_follow_from_the_times(results):
    found = results("--suite", "products", "--generate", "rmat,stencil,uniform", "--width", "3,8", peers="torch")
    for row in found["results"]:
        ours = row["seconds"].pop("sparseops")
        assert row["speedup"] == min(row["seconds"].values()) / ours
    ratios = [row["speedup"] for row in found["results"] if row["operation"] == "matmul"]
    (summary,) = (each for each in found["summary"] if each["operation"] == "matmul")
    assert (summary["cases"], summary["worst"]) == (6, min(ratios))
    assert summary["geometric_mean"] == pytest.approx(math.prod(ratios) ** (1 / 6))
    assert list(found["peers"]) == ["scipy", "numpy", "torch"]
    assert found["machine"]["isa"] == so.info()["isa"]


def test_installed_peers_all_take_part_on_the_chosen_threads():
    script = (
        "import sys, torch, sparseops as so, sparseops._cli as cli; status = cli.main(sys.argv[1:]);"
        "assert torch.get_num_threads() == so.get_num_threads() == 1; sys.exit(status)"
    )
    flags = ["bench", "--scale", "0.001", "--rounds", "1", "--threads", "1", "--json"]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {name for name in ("torch", "dgl", "paddle") if find_spec(name)} <= set(found["peers"])
    assert {who for row in found["results"] for who in row["seconds"]} == {"sparseops", *found["peers"]}
    assert not [note for note in found["notes"] if "wrong" in note]


def test_module_ends_quietly_when_its_reader_leaves():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "sparseops", "info"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64"])
def test_each_dtype_is_checked_and_timed(results, dtype):
    rows = results("--dtype", dtype, "--width", 7)["results"]
    wanted = {"mv", "matmul", "masked_matmul", "elementwise"} | ({"attention"} if dtype != "complex64" else set())
    assert wanted <= {row["operation"] for row in rows if row["case"].endswith(dtype) and row["speedup"] > 0}


@pytest.mark.parametrize("suite", OWN_SUITES)
def test_each_suite_gives_a_summary(results, suite):
    found = results("--suite", suite, "--width", 12, peers="torch")
    assert {row["suite"] for row in found["results"]} == {suite}
    assert found["summary"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_floor_reads_every_item_of_its_rows(rng, dtype):
    for width in (1, 3, 8, 16, 32, 64, 100):
        rows, ids = rng.standard_normal((9000, width)).astype(dtype), rng.integers(9000, size=5001, dtype="i4")
        for chosen in (ids, ids.astype("i8"), None):
            words = (rows if chosen is None else rows[chosen]).view("u2")
            assert graph.read_rows(rows, chosen) == np.bitwise_xor.reduce(words, axis=None)


def test_only_the_tasks_of_several_threads_count_as_overlapping(same_bits_with_any_threads):
    x, out, overlaps = np.arange(1 << 20), np.zeros(1 << 20, int), []

    def recorded():
        out[:] = 0
        overlaps.append(runtime.overlap_of(lambda: so.maximum(x, 7, out=out)))
        return out.copy()

    assert np.array_equal(same_bits_with_any_threads(recorded), np.maximum(x, 7))
    assert overlaps[0] == 0 < min(overlaps[1:])
    assert runtime.overlap_of(lambda: so.maximum(x[:9], 7)) == 0


def test_memory_suite_sees_a_temporary(results, monkeypatch):
    attention = so.attention
    monkeypatch.setattr(so, "attention", lambda *operands: (np.ones(1 << 20), attention(*operands))[1])
    (row,) = (row for row in results("--suite", "memory")["results"] if row["operation"] == "attention")
    assert row["peak_bytes"] >= row["result_bytes"] + (8 << 20)


def test_help_lists_every_suite(command):
    text = command("bench", "--help").out
    assert set(OWN_SUITES) < set(suites.names())
    assert all(suites.load(name).__doc__ in text for name in suites.names())


@pytest.mark.parametrize("spoil", [lambda y: y * 1.001, lambda y: y * np.nan, lambda y: y + np.inf, lambda y: y[1:]])
def test_wrong_result_of_ours_stops_the_run(bench, monkeypatch, spoil):
    def mv(a, x, right=so.mv):
        return spoil(right(a, x))

    monkeypatch.setattr(so, "mv", mv)
    done = bench()
    assert done.status == 1
    assert "mv on power-law, float32: sparseops disagrees" in done.errors[0]


@pytest.mark.parametrize(("spoil", "fault"), [(lambda c: c * 2, "item 0 is"), (lambda c: c.T, "right .* places")])
def test_a_wrong_sparse_result_is_noticed(spoil, fault):
    right = scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]])
    expected = ExpectedMatrix(right, right.dtype)
    assert expected.fault(so.COO([1, 1, 0, 0], [1, 0, 1, 0], [3.0, 0.0, 2.0, 1.0], shape=(2, 2))) is None
    assert re.search(fault, expected.fault(spoil(right)))


def test_wrong_peer_is_named_and_not_timed(results, monkeypatch):
    monkeypatch.setattr(with_scipy, "product", lambda a, x: lambda: 2 * (a @ x))
    found = results("--suite", "products")
    assert not any("scipy" in row["seconds"] for row in found["results"])
    assert found["notes"][0].startswith("scipy gets mv on power-law, float32 wrong")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--width", "0"], "'0' is not a whole number"),
        (["--width", "8,x"], "'x' is not a whole number"),
        (["--threads", "-1"], "--threads"),
        (["--scale", "nan"], "--scale"),
        (["--dtype", "int8"], "float32"),
        (["--suite", "spmv"], "products"),
        (["--generate", "grid"], "stencil"),
        (["--device", "tpu"], '"cuda:N"'),
        (["--peers", "cupy"], "cupy is not a peer on cpu"),
        (["--plot", "chart.txt"], ".png"),
        (["--plot", "missing/chart.png"], "cannot write missing/chart.png: No such file"),
        (["--json", "missing/out.json"], "cannot write missing/out.json: No such file"),
        (["--json", "out.json", "missing.mtx"], "cannot read missing.mtx: No such file"),
    ],
)
def test_bad_flags_fail_before_any_work(bench, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    done = bench(*flags)
    assert done.status != 0
    assert message in done.errors[-1]
    assert (done.out, os.listdir()) == ("", [])


@pytest.mark.parametrize("flags", [("--scale", 1000), ("--scale", 0.1, "--width", 65536)])
def test_generated_work_that_outgrows_memory_is_refused(bench, monkeypatch, flags):
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 10**6}.get)
    (line,) = bench(*flags).errors
    assert f"{flags[-2]} {flags[-1]} needs about" in line


def test_work_is_refused_by_the_limit_on_the_process_too(bench, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**6, 10**6))
    (line,) = bench("--scale", 0.1).errors
    assert "--scale 0.1 needs about" in line


def test_plot_without_matplotlib_says_what_to_install(bench, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert bench("--plot", tmp_path / "chart.png").errors == [
        "sparseops: --plot needs matplotlib: pip install matplotlib"
    ]


def test_json_and_chart_are_saved_beside_the_tables(bench, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    done = bench("--suite", "products", "--json", tmp_path / "out.json", "--plot", tmp_path / "out.png")
    assert "geometric mean" in done.out
    assert len(json.loads((tmp_path / "out.json").read_text())["summary"]) == 4
    assert image.imread(tmp_path / "out.png")[..., :3].std() > 0


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_matrices_repeat(name):
    first, second = generate(name, 0.01), generate(name, 0.01)
    assert first.nnz > 0
    assert (first != second).nnz == 0


def test_stencil_has_27_points():
    a = generate("stencil", (5 / 56) ** 3)
    assert (a.shape, a.nnz, np.diff(a.indptr).max()) == ((125, 125), 13**3, 27)


@pytest.mark.cuda
def test_cuda_run_is_checked_and_timed_on_the_device(results, tmp_path):
    file = tmp_path / "tiny.mtx"
    file.write_text("%%MatrixMarket matrix coordinate real general\n3 4 3\n1 1 1.5\n2 4 -2\n3 1 4\n")
    found = results(file, "--device", "cuda", "--scale", "0.0001", "--width", 8)
    assert found["machine"]["gpu"] == so.info()["cuda"]["devices"]["cuda:0"]
    more = {"addmm", "spgemm", "dense_spgemm", "masked_spgemm", "scatter", "segment", "masked attention"}
    assert {row["operation"] for row in found["results"]} == DEFAULT_OPERATIONS - {"direct"} | more
    assert {each["operation"] for each in found["summary"]} >= DEFAULT_OPERATIONS - {"direct"}
    assert all(list(row["seconds"]) == ["sparseops"] and row.get("bandwidth_share", 1) > 0 for row in found["results"])


@pytest.mark.parametrize(("place", "peers"), [("cpu", "torch"), pytest.param("cuda", "none", marks=pytest.mark.cuda)])
def test_batches_are_timed_on_each_device(results, place, peers):
    rows = results("--suite", "batches", "--device", place, "--width", 4, peers=peers)["results"]
    assert [row["input"] for row in rows] == ["2x50x50", "2x50x50", "16x20x20"]
    assert all(set(row["seconds"]) == {"sparseops", peers} - {"none"} for row in rows)


@pytest.mark.cuda
def test_cpu_suite_is_refused_on_cuda(bench):
    assert bench("--device", "cuda", "--suite", "threads").errors == [
        "sparseops: the suite threads runs only on the CPU"
    ]

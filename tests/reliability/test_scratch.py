"""Scratch space is at most the result's size plus 1 MB for each thread, as the operating system counts it."""

import platform

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and glibc's allocator")

MEASURING = """
    import numpy as np, scipy.sparse as sp
    import sparseops as so

    def status(name):
        return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(name))

    def ones(*shape, dtype="f4"):
        return np.ones(shape, dtype)

    def full(rows, columns):
        return so.asparse(sp.csr_array(ones(rows, columns)))
"""
# The first call prepares the matrix, and starts the threads.
SCRATCH = """
    so.set_num_threads(2)
    rng = np.random.default_rng(0)
    {setup}
    {call}
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before = status("VmRSS")
    result = {call}
    print(result.nbytes, status("VmHWM") - before - result.nbytes)
"""
# Memory that is freed leaves the process at once, and NumPy asks for no huge pages.
UNCACHED = {"MALLOC_MMAP_THRESHOLD_": "65536", "SPARSEOPS_CPU_POOL": "0", "NUMPY_MADVISE_HUGEPAGE": "0"}
COO = "m = sp.coo_array((ones({0}, dtype='i1'), rng.integers({1}, size=({0}, 2), dtype='i4').T), shape={1})"

CASES = {
    "wide matmul": ("a, x = full(8, 300), ones(300, 60_000)", "a @ x"),
    "tiles": ("a, x = full(256, 20_000), ones(20_000, 64)", "a @ x"),
    "masked tiles in half precision": (
        "a, x = full(1024, 4000), ones(4000, 100, dtype='f2')",
        "so.masked_matmul(x[:1024], x.T, a).data",
    ),
    "wide copy": ("g, x = full(300, 8), ones(300, 600, 100)", "so.gspmm(g, 'copy_lhs', 'max', x, None)"),
    "wide message": ("g, x, w = full(300, 8), ones(300, 40_000), ones(2400, 1)", "so.gspmm(g, 'add', 'max', x, w)"),
    "wide attention": (
        "g, q, k, v = full(300, 8), ones(8, 4), ones(300, 4), ones(300, 60_000)",
        "so.attention(g, q, k, v)",
    ),
    "softmax with few edges": (
        "g, s = so.COO(*rng.integers(400_000, size=(2, 100_000)), shape=(400_000,) * 2), ones(100_000, 8)",
        "so.edge_softmax(g, s)",
    ),
    "scatter of a vector": (
        "m, x = sp.csc_array(ones(100_000, 120)), ones(120)",
        "so.mv(m, x)",
    ),
    "transposed operand": ("a, x = full(8, 300), ones(60_000, 300)", "a @ x.T"),
    "operand on the left": ("a, x = full(300, 8), ones(600, 100, 300)", "x @ a"),
    "stack": ("a, x = full(8, 300), ones(60_000, 300, 1)", "a @ x"),
    "stack of long items": ("a, x = so.asparse(sp.eye_array(100_000, dtype='f4')), ones(20, 100_000, 1)", "a @ x"),
    "wide addmm": ("a, x = full(8, 300), ones(300, 60_000)", "so.addmm(x[0], a, x)"),
    "narrow integers": ("m, x = sp.csr_array(ones(300, 5000, dtype='i1')), ones(5000, dtype='i1')", "so.mv(m, x)"),
    "diagonals": ("m, x = sp.dia_array((ones(99, 20_000), range(99)), (20_000,) * 2), ones(20_000)", "so.mv(m, x)"),
    "scatter in half precision": (
        COO.format(1000, (4000, 10)) + "; x = ones(10, 1000, dtype='f2')",
        "so.matmul(m, x)",
    ),
    "wide scatter in half precision": (
        COO.format(20, (1, 2)) + "; x = ones(2, 4_000_000, dtype='f2')",
        "so.matmul(m, x)",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scratch_is_no_larger_than_the_result(python, case):
    setup, call = CASES[case]
    result, scratch = map(int, python(MEASURING + SCRATCH.format(setup=setup, call=call), **UNCACHED).split())
    assert scratch <= result + (2 << 20)


def test_a_wide_product_reserves_little_address_space(python):
    script = """
    import resource
    so.set_num_threads(2)
    a, x = full(8, 300), np.broadcast_to(ones(500_000), (300, 500_000))
    a @ x[:, :1000]
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (64 << 20),) * 2)
    print(np.unique(a @ x))
    """
    assert python(MEASURING + script) == "[300.]"


@pytest.mark.parametrize(("setting", "kept"), [("0", False), ("1", True)])
def test_the_pool_of_dropped_results_can_be_turned_off(python, setting, kept):
    script = """
    x = np.broadcast_to(np.float32(1), 16 << 20)
    so.maximum(x[: 1 << 20], 0)
    before = status("VmSize")
    so.maximum(x, 0)
    print(status("VmSize") - before > 32 << 20)
    """
    assert python(MEASURING + script, SPARSEOPS_CPU_POOL=setting) == str(kept)


RANDOM = "sp.random_array({}, density={}, format='csr', dtype='f4', random_state=rng)"
SPARSE_PRODUCTS = {
    "ours": f"a = b = so.asparse({RANDOM.format((40_000, 40_000), 3e-4)})",
    "SciPy's": f"a = b = {RANDOM.format((40_000, 40_000), 3e-4)}",
    "very wide": f"a, b = {RANDOM.format((4000, 4000), 0.01)}, {RANDOM.format((4000, 2 * 10**9), 2e-8)}",
}


@pytest.mark.parametrize("case", SPARSE_PRODUCTS)
def test_a_sparse_product_peaks_below_one_and_a_half_times_its_result(python, case):
    script = SCRATCH.format(setup=SPARSE_PRODUCTS[case], call="so.matmul(a, b)").replace(
        "result.nbytes", "8 * result.nnz"
    )
    result, scratch = map(int, python(MEASURING + script, **UNCACHED).split())
    assert result > 30 << 20
    assert scratch <= result // 2

"""Too little memory, and leaks. Each test has a process of its own."""

import platform
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and glibc's allocator")

UNDER_A_CAP = """
    import resource, time
    import numpy as np, scipy.sparse
    import sparseops as so

    def ones(*shape):
        return np.broadcast_to(np.float16(1), shape)

    def corner(rows, columns):
        return so.COO([rows - 1], [columns - 1], [2.0], shape=(rows, columns))

    so.set_num_threads(2)
    so.maximum(np.ones(1 << 20), 0)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20),) * 2)
    for n in {sizes}:
        for call in {calls}:
            start = time.process_time()
            try:
                eval(call)
                print(n, call, "returned")
            except (MemoryError, ValueError):
                pass
            except Exception as error:
                print(n, call, repr(error))
            if time.process_time() - start > 2:
                print(n, call, "was slow")
    assert so.mv(corner(2, 2), [1.0, 3.0]).tolist() == [0, 6]
"""


@pytest.mark.parametrize(
    ("operand", "entries"),
    [
        ("so.COO(np.arange(400_000), np.zeros(400_000, int), shape=(400_000, 1))", 400_000**2),
        ("so.COO(np.arange(800_000) // 2, np.zeros(800_000, int), shape=(400_000, 1))", 400_000**2),
        ("so.COO(np.arange(8000), np.zeros(8000, int), shape=(8000, 1))", 8000**2),
    ],
)
def test_a_sparse_product_that_cannot_fit_is_refused_with_its_size(python, operand, entries):
    script = f"""
    a, start = {operand}, time.process_time()
    try:
        a @ a.T
    except MemoryError as error:
        print(error)
    assert time.process_time() - start < 10
    """
    assert f" {entries} entries" in python(UNDER_A_CAP.format(sizes=(), calls=()) + script)


def test_huge_shapes_are_refused_quickly(python):
    calls = [
        "so.CSR([0], [], shape=(n, n))",
        "so.CSC(np.broadcast_to(np.int8(0), n + 1), [], shape=(n, n))",
        "so.COO(*[np.broadcast_to(np.int8(0), n)] * 2, shape=(1, 1))",
        "corner(n, n).tocsr()",
        "corner(n, n).T.tocsr()",
        "corner(n, n).toarray()",
        "so.asparse(corner(n, n).to_scipy()).tocsr()",
        "corner(n, 1) @ [1.0]",
        "corner(n, 1) @ corner(1, n)",
        "so.matmul_topk(corner(n, 1), corner(1, n), n)",
        "so.mv(corner(n, 1).to_scipy(), [1.0])",
        "[[1.0], [2.0]] @ corner(1, n)",
        "corner(n, n) @ np.broadcast_to(True, n)",
        "so.gspmm(corner(1, n), 'copy_rhs', 'sum', None, [1.0])",
    ]
    assert (
        python(UNDER_A_CAP.format(sizes=(2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 2, 2**63 - 1, 2**64), calls=calls))
        == ""
    )


def test_huge_results_are_refused_quickly(python):
    calls = [
        "so.maximum(ones(n, 1), ones(n))",
        "so.pow(ones(n, 1, 1), ones(n, 2))",
        "so.bitwise_not(np.broadcast_to(True, (n, n)))",
        "corner(n, 1) @ ones(1, n)",
        "corner(n, 1) @ ones(n, 1, 1)",
        "ones(n, 1) @ corner(1, n)",
        "so.matmul(corner(n, 1).to_scipy(), ones(1, n))",
        "so.masked_matmul(ones(n, n), ones(n, n), corner(n, n))",
        "so.gsddmm(corner(1, 1), 'mul', ones(1, n, 1), ones(1, 1, n))",
        "so.gsddmm(corner(1, 1), 'dot', ones(1, n, 1, 2), ones(1, 1, n, 2))",
        "so.gspmm(corner(1, n), 'add', 'max', ones(1, n), ones(1, 1))",
        "so.edge_softmax(corner(1, 1), ones(1, n, n))",
        "so.attention(corner(1, n), ones(n, 1), ones(1, 1), ones(1, n))",
    ]
    assert python(UNDER_A_CAP.format(sizes=(2**16, 2**20, 2**30, 2**32), calls=calls)) == ""


def test_failed_allocation_in_c_leaks_nothing_and_spoils_no_cache(python, tmp_path):
    library = tmp_path / "failing_allocator.so"
    source = Path(__file__).with_name("failing_allocator.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    script = """
        import ctypes, itertools
        import numpy as np
        import sparseops as so
        from reliability.workload import CALLS, Workload

        countdown, held = (ctypes.c_int.in_dll(ctypes.CDLL(None), name) for name in ("countdown", "held"))
        so.set_num_threads(2)
        work, failures = Workload(), 0
        out = np.empty_like(work.features)
        calls = list(CALLS.items())
        calls += [("matmul", lambda a, w: so.matmul(a, w.features, out=out))]
        calls += [("mv", lambda a, w: so.mv(a, w.vector, out=out.ravel()[: len(out)]))]
        for (name, call), make in itertools.product(calls, (work.matrix, work.scipy_matrix)):
            for nth in itertools.count(1):
                matrix, out[:], countdown.value = make(), 7, nth
                try:
                    work.check(name, call(matrix, work))
                except MemoryError:
                    failures += 1
                    assert (out == 7).all(), name
                    work.check(name, call(matrix, work))
                assert held.value == 0, name
                if countdown.value > 0:
                    break
        print(failures)
    """
    assert int(python(script, LD_PRELOAD=str(library))) >= 20


def test_memory_stays_flat_over_100_000_calls(python):
    script = """
        import contextlib, ctypes, gc, itertools, pickle, sys
        import numpy as np
        import sparseops as so
        from reliability.workload import CALLS, Workload

        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_int * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo
        mallinfo.restype = Heap
        work = Workload(nodes=8, nnz=20)
        matrix, foreign, integers = work.matrix(), work.scipy_matrix().tocsc(), np.arange(4)

        def refused(call, *arguments):
            with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):
                call(*arguments)
                raise AssertionError(call)

        calls = [lambda name=name: work.run(name, matrix) for name in CALLS] + [
            lambda: work.run("mv", work.matrix()),
            lambda: work.run("matmul", foreign),
            lambda: pickle.loads(pickle.dumps(matrix)),
            lambda: so.pow(integers, 2, out=np.empty_like(integers)),
            lambda: refused(so.floor_divide, integers, integers),
            lambda: refused(so.mv, matrix, integers),
        ]

        def usage_after(count):
            for call in itertools.islice(itertools.cycle(calls), count):
                call()
            gc.collect()
            counts = mallinfo().counts
            references = sum(map(sys.getrefcount, (matrix, integers, integers.dtype, work.features, work.vector.dtype)))
            return np.array([counts[4] + counts[7], sys.getallocatedblocks(), references])

        before = usage_after(5_000)
        print(*usage_after(100_000) - before)
    """
    # Each of the 16 calls runs 6,250 times, and malloc's smallest block is 32 bytes.
    heap_bytes, objects, references = map(int, python(script).split())
    assert heap_bytes < 100_000
    assert objects < 1000
    assert abs(references) < 100

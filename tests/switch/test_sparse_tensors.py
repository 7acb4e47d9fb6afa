"""PyTorch's sparse tensors under the switch, against PyTorch's own kernels."""

import sys
from collections import Counter
from contextlib import contextmanager

import pytest

import sparseops as so

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support", "ignore::DeprecationWarning")

LAYOUTS = ("coo", "uncoalesced", "csr", "csr int32", "csc", "coo.t", "csr.t")
DTYPES = (torch.float32, torch.float64, torch.complex128, torch.bfloat16, torch.float16, torch.int64, torch.int32)


@pytest.fixture(autouse=True)
def _few_elements_are_many(monkeypatch):
    monkeypatch.setattr("sparseops._integrations.torch.sparse_tensors.speed.MANY_ELEMENTS", 4)


@pytest.fixture(autouse=True)
def _kernels_can_be_replaced(request):
    if not hasattr(torch.library, "get_kernel") and "older_pytorch" not in request.node.name:
        pytest.skip("PyTorch lets its kernels be replaced from 2.9")


@contextmanager
def accelerated():
    """Gives a counter, which after the block holds its calls by operation and outcome."""

    def tally():
        return Counter(
            {(row.operation, row.outcome): row.calls for row in so.report().rows if row.library == "PyTorch"}
        )

    before, calls = tally(), Counter()
    with so.accelerate(blas_threads=None):
        yield calls
    calls.update(tally() - before)


def outcomes(calls):
    return {outcome for _, outcome in calls}


class Operands:
    """Seeded tensors of small whole numbers, so that every order of summing gives the same bits in every dtype."""

    def __init__(self, seed, layout, dtype, sizes=None):
        self.generator, self.layout, self.dtype, self.leaves = torch.Generator().manual_seed(seed), layout, dtype, []
        self.m, self.k, self.n = sizes or [1 + self.pick(6) for _ in range(3)]

    def pick(self, count):
        return int(torch.randint(count, (), generator=self.generator))

    def numbers(self, *shape):
        real, imaginary = torch.randint(-2, 3, (2, *shape), generator=self.generator)
        return (real + 1j * imaginary if self.dtype.is_complex else real).to(self.dtype)

    def leaf(self, tensor):
        if (self.dtype.is_floating_point or self.dtype.is_complex) and self.pick(4):
            self.leaves.append(tensor.requires_grad_())
        return tensor

    def dense(self, *shape):
        kind = self.pick(5)
        if kind == 0:
            return self.leaf(self.numbers(*shape[::-1]).permute(tuple(reversed(range(len(shape))))))
        if kind == 1 and shape:
            return self.leaf(self.numbers(*shape, 2)[..., 0])
        return self.leaf(self.numbers(*shape))

    def sparse(self, *shape, layout=None):
        layout = layout or self.layout
        shape, nnz = shape[::-1] if layout.endswith(".t") else shape, 1 + shape[0] * shape[1] // (1 + self.pick(4))
        indices = torch.stack([torch.randint(size, (nnz,), generator=self.generator) for size in shape])
        a = torch.sparse_coo_tensor(indices, self.numbers(nnz), shape, check_invariants=True)
        if layout.startswith("cs"):
            a = a.to_sparse_csc() if layout == "csc" else a.to_sparse_csr()
        if layout == "csr int32":
            parts = a.crow_indices().int(), a.col_indices().int(), a.values()
            a = torch.sparse_csr_tensor(*parts, shape, check_invariants=True)
        a = self.leaf(a.coalesce() if layout == "coo" else a)
        return a.t() if layout.endswith(".t") else a

    def factors(self):
        return {"beta": (1, 0, 2, -1.0)[self.pick(4)], "alpha": (1, 2, -1.0)[self.pick(3)]}

    def term(self):
        return self.dense(*[(self.m, self.n), (self.n,), (self.m, 1), ()][self.pick(4)])

    def left(self):
        return self.sparse(self.m, self.k), self.dense(self.k, self.n)

    def right(self):
        return self.dense(self.m, self.k), self.sparse(self.k, self.n)

    def both(self, others=LAYOUTS):
        other = self.layout if self.pick(2) and self.layout in others else others[self.pick(len(others))]
        return self.sparse(self.m, self.k), self.sparse(self.k, self.n, layout=other)

    def vector(self):
        return self.sparse(self.m, self.k), self.dense(self.k)


def reducing(reduce):
    return lambda o: torch.sparse.mm(*o.left(), reduce)


CALLS = {
    "mm": lambda o: torch.mm(*o.left()),
    "spmm": lambda o: torch.spmm(*o.left()),
    "dense @ sparse": lambda o: torch.matmul(*o.right()),
    "sparse.mm": lambda o: torch.sparse.mm(*o.left()),
    "sparse.mm, reflected": lambda o: torch.sparse.mm(*o.right()),
    "addmm": lambda o: torch.addmm(o.term(), *o.left(), **o.factors()),
    "addmm, reflected": lambda o: torch.addmm(o.term(), *o.right(), **o.factors()),
    "sparse.addmm": lambda o: torch.sparse.addmm(o.term(), *o.left(), **o.factors()),
    "addmm_": lambda o: o.numbers(o.m, o.n).addmm_(*o.left(), **o.factors()),
    "mm with out": lambda o: torch.mm(*(each.detach() for each in o.left()), out=o.numbers(o.m, o.n)),
    "linear": lambda o: torch.nn.functional.linear(o.dense(o.m, o.k), o.sparse(o.n, o.k), o.dense(o.n)),
    "mv": lambda o: torch.mv(*o.vector()),
    "vector @ sparse": lambda o: o.dense(o.m) @ o.sparse(o.m, o.k),
    "addmv": lambda o: torch.addmv(o.dense(o.m), *o.vector(), **o.factors()),
    "sparse @ sparse": lambda o: torch.mm(*o.both()),
    # PyTorch's own result for two CSC tensors is malformed: it has pointers, but no entries.
    "sparse.mm of two": lambda o: torch.sparse.mm(*o.both(("coo", "uncoalesced", "csr", "csr int32", "coo.t"))),
    "sampled_addmm": lambda o: torch.sparse.sampled_addmm(
        o.sparse(o.m, o.n), o.dense(o.m, o.k), o.dense(o.k, o.n), **o.factors()
    ),
    **{f"reduce {reduce}": reducing(reduce) for reduce in ("sum", "mean", "amax", "amin")},
}


def described(tensor):
    """All that a caller can see of a tensor, but for the order within a sparse row."""
    if tensor is None:
        return None
    tensor = tensor.detach()
    if tensor.layout == torch.strided:
        strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
        return tensor, (strides, tensor.untyped_storage().resizable())
    if tensor.is_sparse:
        ones = torch.sparse_coo_tensor(
            tensor._indices(), torch.ones(tensor._nnz()), tensor.shape, check_invariants=True
        )
        return tensor.to_dense(), (tensor.layout, tensor.is_coalesced(), ones.to_dense().tolist())
    indptr = tensor.crow_indices() if tensor.layout == torch.sparse_csr else tensor.ccol_indices()
    return tensor.to_dense(), (tensor.layout, indptr.dtype, indptr.tolist())


def observed(call, operands):
    """The result and the gradients, as far as they come before an exception."""
    seen = []
    try:
        result = call(operands)
        seen.append(described(result))
        if result.requires_grad:
            grad = operands.numbers(*result.shape) if result.layout == torch.strided else result.detach().clone()
            seen += map(described, torch.autograd.grad(result, operands.leaves, grad, allow_unused=True))
    except (RuntimeError, IndexError) as error:
        seen.append((None, (type(error), str(error).splitlines()[0])))
    return seen


def assert_same(found, expected, label=""):
    assert [each and each[1] for each in found] == [each and each[1] for each in expected], label
    for ours, theirs in zip(filter(None, found), filter(None, expected), strict=True):
        tolerance = {"atol": 0.07, "rtol": 0.02} if ours[0] is not None and ours[0].itemsize == 2 else {}
        torch.testing.assert_close(ours[0], theirs[0], equal_nan=True, msg=lambda text: f"{label}: {text}", **tolerance)


@pytest.mark.parametrize("name", CALLS)
def test_results_gradients_and_exceptions_are_pytorchs(name):
    cases = [(layout, dtype) for layout in LAYOUTS for dtype in DTYPES for _ in range(6 if dtype.itemsize > 2 else 2)]
    expected = [observed(CALLS[name], Operands(seed, *case)) for seed, case in enumerate(cases)]
    with accelerated() as calls:
        found = [observed(CALLS[name], Operands(seed, *case)) for seed, case in enumerate(cases)]
    for seed, case in enumerate(cases):
        assert_same(found[seed], expected[seed], (seed, *case))
    assert sum(count for (_, outcome), count in calls.items() if outcome == "taken") >= 24


@pytest.mark.parametrize("name", ["sparse.mm", "dense @ sparse", "mv", "sampled_addmm", "reduce mean", "reduce amax"])
@pytest.mark.parametrize("layout", ["uncoalesced", "csr"])
def test_larger_operands_are_taken_by_default_in_both_passes(monkeypatch, name, layout):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    monkeypatch.setattr(Operands, "leaf", lambda o, tensor: o.leaves.append(tensor.requires_grad_()) or tensor)
    case = 3, layout, torch.float64, (700, 24, 700) if name == "sampled_addmm" else (700, 700, 24)
    expected = observed(CALLS[name], Operands(*case))
    with accelerated() as calls:
        assert_same(observed(CALLS[name], Operands(*case)), expected)
    if (name, layout) == ("mv", "csr") and torch.backends.mkl.is_available():
        assert "taken" in outcomes(calls)  # The backward pass. In the forward one MKL is as fast.
    else:
        assert outcomes(calls) == (set() if expected[0][0] is None else {"taken"})


def test_an_extreme_with_no_gradient_is_left_by_default(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    with accelerated() as calls:
        torch.sparse.mm(ring(torch.sparse_csr, 100_000), torch.ones(100_000, 2), "amax")
    assert calls == {("mm with reduce", "PyTorch is as fast at amax and amin with no gradient"): 1}


def ring(layout, size=1000):
    """The matrix that moves each row up by one."""
    rows = torch.arange(size)
    a = torch.sparse_coo_tensor(torch.stack([rows, (rows + 1) % size]), torch.ones(size), check_invariants=True)
    return a.to_sparse(layout=layout)


def minor_indices(a):
    return a._indices()[1] if a.is_sparse else a.col_indices() if a.layout == torch.sparse_csr else a.row_indices()


EVERY_LAYOUT = pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])


@EVERY_LAYOUT
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_uncounted_edits_between_calls_are_followed(rng, layout, mode):
    with mode(), accelerated() as calls:
        a, x = ring(layout), torch.rand(1000, 3)
        values = a._values() if a.is_sparse else a.values()
        for step in range(12):
            assert (a @ x).allclose(a.to_dense() @ x)
            assert (x.T @ a).allclose(x.T @ a.to_dense())
            (minor_indices(a), values, x)[step % 3].numpy()[rng.integers(1000)] = rng.integers(1000)
    assert calls == {("mm", "taken"): 24}


@pytest.mark.parametrize("layout", ["coo", "uncoalesced"])
def test_a_transpose_is_pytorchs_and_shares_no_memory(layout):
    a = Operands(0, layout, torch.float32, (5, 6, 1)).left()[0]
    expected = a.t()
    with accelerated():
        found = a.t()
    assert a._nnz() > 4
    assert (found.shape, found.is_coalesced(), found.requires_grad) == ((6, 5), False, expected.requires_grad)
    for part in (torch.Tensor._indices, torch.Tensor._values):
        assert part(found).equal(part(expected))
        assert part(found).stride() == part(expected).stride()
        assert part(found).untyped_storage().data_ptr() != part(a).untyped_storage().data_ptr()


@pytest.mark.parametrize("call", [torch.mm, torch.sparse.mm, lambda a, x: x.T @ a, lambda a, x: a @ x[:, 0]])
def test_a_bad_index_in_a_coo_tensor_gives_pytorchs_error(call):
    a, x = ring(torch.sparse_coo), torch.ones(1000, 3)
    minor_indices(a)[500] = 1000
    with accelerated(), pytest.raises(RuntimeError, match=r"addmm: index out of \w+ bound"):
        call(a, x)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_a_bad_index_that_pytorch_would_follow_is_a_value_error(layout):
    a = ring(layout)
    minor_indices(a)[500] = 10**9
    with accelerated(), pytest.raises(ValueError, match=r"indices\[500\] is 1000000000"):
        a @ torch.ones(1000, 3)


@EVERY_LAYOUT
@pytest.mark.parametrize(
    "call",
    [
        lambda a: a @ torch.ones(5, 2),
        lambda a: torch.mm(a, torch.ones(4)),
        lambda a: a @ torch.ones(4, 2).double(),
        lambda a: a @ torch.ones(4, 0),
        lambda a: (a * 0).to_dense().to_sparse(layout=a.layout) @ torch.ones(4, 2),
        lambda a: torch.addmm(torch.ones(3, 2), a, torch.ones(4, 2)),
        lambda a: torch.addmm(torch.ones(1, 4, 2), a, torch.ones(4, 2)),
        lambda a: torch.addmm(torch.ones(4, 2).double(), a, torch.ones(4, 2)),
        lambda a: torch.addmm(a, torch.ones(4, 4), torch.ones(4, 4)),
        lambda a: torch.addmm(torch.ones(4, 4), a, a),
        lambda a: torch.addmm(torch.full((4, 2), torch.nan), a, torch.ones(4, 2), beta=0),
        lambda a: torch.addmm(torch.ones(4, 2), a, torch.full((4, 2), torch.inf), alpha=0),
        lambda a: torch.addmm(torch.ones(4, 2), a, torch.ones(4, 2), alpha=1j),
        lambda a: (a * 0) @ torch.full((4, 2), torch.inf),
        lambda a: torch.mm(a, torch.ones(4, 2), out=torch.empty(0)),
        lambda a: torch.mm(a, torch.arange(8.0).view(4, 2), out=torch.empty(2, 4).T),
        lambda a: torch.mm(a, torch.ones(4, 2), out=torch.empty(4, 2).double()),
        lambda a: torch.sparse.mm(a, torch.ones(4, 2), "prod"),
        lambda a: torch.sparse.mm(a, torch.ones(5, 2)),
        lambda a: torch.sparse.mm(a, torch.ones(4, 2).double()),
        lambda a: torch.sparse.mm(torch.eye(4).to_sparse_bsr(2), torch.ones(4, 2)),
        lambda a: torch.sparse.sampled_addmm(a * torch.nan, torch.ones(4, 2), torch.ones(2, 4), beta=0),
        lambda a: torch.sparse.sampled_addmm(a, torch.ones(3, 4, 2), torch.ones(3, 2, 4)),
        lambda a: torch.ones(4, 4, 2).to_sparse(layout=a.layout, dense_dim=1) @ torch.ones(4, 2),
        lambda a: torch.eye(4).to_sparse_bsr(2) @ torch.ones(4, 2),
        lambda a: a.to(torch.complex64) @ torch.full((4, 2), 1 + 2j).conj(),
    ],
)
def test_unusual_operands_give_what_pytorch_gives(layout, call):
    expected = observed(call, ring(layout, 4))
    with accelerated():
        assert_same(observed(call, ring(layout, 4)), expected)


@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_extremes_that_are_not_finite_have_pytorchs_gradient(special, reduce, mode):
    def call(o):
        o.leaves.append(x := torch.full((o.k, o.n), special, requires_grad=True))
        with mode():
            return torch.sparse.mm(o.sparse(o.m, o.k), x, reduce)

    expected = observed(call, Operands(1, "csr", torch.float32, (5, 6, 3)))
    with accelerated():
        assert_same(observed(call, Operands(1, "csr", torch.float32, (5, 6, 3))), expected)


def test_the_gradient_of_a_coo_tensor_needs_nothing_of_its_whole_shape():
    size = 1_000_000  # PyTorch's own formula would take 4 TB.
    a, x = ring(torch.sparse_coo, size).requires_grad_(), torch.arange(float(size))[:, None]
    with accelerated() as calls:
        torch.sparse.mm(a, x).sum().backward()
    assert a.grad._values().equal(x.roll(-1)[:, 0])
    assert calls["gradient of a COO tensor", "taken"] == 1


def test_the_gradient_of_a_coo_tensor_can_be_differentiated_again():
    def call(o):
        a, x = (each.requires_grad_() for each in o.left())
        o.leaves = [x]
        return torch.autograd.grad(torch.sparse.mm(a, x).square().sum(), a, create_graph=True)[0].to_dense()

    expected = observed(call, Operands(0, "uncoalesced", torch.float64))
    with accelerated():
        assert_same(observed(call, Operands(0, "uncoalesced", torch.float64)), expected)
    assert len(expected) == 2


def test_a_gradient_that_was_not_asked_for_is_not_computed():
    a, x = ring(torch.sparse_coo, 5).requires_grad_(), torch.ones(5, 1)
    with accelerated() as calls:
        jacobian = torch.autograd.functional.jacobian(lambda x: torch.sparse.mm(a, x), x, vectorize=True)
    assert jacobian.squeeze().equal(a.to_dense())
    assert not any(operation == "gradient of a COO tensor" for operation, _ in calls)


def layer(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.sparse.mm(a, x.relu()) + torch.mm(a, x)


def under_autocast(a, x):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(a, x) + (a @ x[:, 0])[:, None]


def under_another_default_device(a, x):
    with torch.device("meta"):
        return torch.jit.script(layer)(a, x)


@pytest.mark.parametrize("layout", ["uncoalesced", "csr"])
@pytest.mark.parametrize(
    "run",
    [
        lambda *inputs: torch.jit.script(layer)(*inputs),
        lambda a, x: torch.jit.trace(lambda x: layer(a.detach(), x), torch.zeros_like(x), check_trace=False)(x),
        lambda *inputs: torch.compile(layer, backend="aot_eager")(*inputs),
        torch.inference_mode()(layer),
        under_autocast,
        under_another_default_device,
        lambda a, x: torch.func.vmap(lambda x: torch.mm(a.detach(), x))(x.expand(2, -1, -1)),
        lambda a, x: torch.func.jvp(lambda x: torch.mm(a.detach(), x), (x,), (x,))[1],
    ],
    ids=["script", "trace", "compile", "inference", "autocast", "device", "vmap", "jvp"],
)
def test_pytorchs_other_modes_give_what_they_gave(layout, run):
    def observe():
        torch.compiler.reset()
        return observed(lambda o: run(*o.left()), Operands(2, layout, torch.float32))

    expected = observe()
    with accelerated() as calls:
        assert_same(observe(), expected)
    assert expected[0][0] is None or "taken" in outcomes(calls)


def test_the_compiler_never_reads_our_kernels():
    @torch.compiler.disable(recursive=False)
    def product(a, x):
        return torch.sparse.mm(a, x)

    def frames_read():
        torch.compiler.reset()
        before = torch._dynamo.utils.counters["frames"]["total"]
        torch.compile(lambda x: product(a, x + 1), backend="eager")(torch.ones(1000, 2))
        return torch._dynamo.utils.counters["frames"]["total"] - before

    a = ring(torch.sparse_coo)
    expected = frames_read()
    with accelerated() as calls:
        assert frames_read() == expected
    assert outcomes(calls) == {"taken"}


def test_the_switch_may_be_turned_while_other_threads_multiply(python):
    python("""
    import threading, time, torch, sparseops as so
    from concurrent.futures import ThreadPoolExecutor

    a, x, done = torch.eye(50).to_sparse(), torch.ones(50, 4), threading.Event()

    def multiply():
        while not done.is_set():
            assert torch.sparse.mm(a, x).equal(x)

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(multiply) for _ in range(3)]
        try:
            for _ in range(150):
                with so.accelerate(blas_threads=None):
                    time.sleep(0.001)
        finally:
            done.set()
    for each in futures:
        each.result()
    """)


def test_the_report_says_why_a_call_was_left(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    a, x = ring(torch.sparse_coo, 4000), torch.ones(4000, 64)
    with accelerated() as calls:
        ring(torch.sparse_coo, 4) @ x[:4]
        a.int() @ x.int()
        ring(torch.sparse_csr, 4000).to_sparse_bsr(1) @ x
        x.T @ x
    assert sorted(calls.values()) == [1, 1, 1]
    for word, outcome in zip(("small", "int32", "sparse_bsr"), sorted(outcomes(calls)), strict=True):
        assert word in outcome


def test_bfloat16_is_left_to_pytorch_without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with accelerated() as calls:
        assert (ring(torch.sparse_coo).bfloat16() @ torch.ones(1000, 2).bfloat16()).eq(1).all()
    assert outcomes(calls) == {"bfloat16 needs the ml_dtypes package"}


def test_no_dense_kernel_is_replaced_and_turning_off_restores_the_others():
    def kernels():
        operators = ("mm", "addmm", "addmm.out", "addmv.out", "_sparse_mm_reduce_impl", "sparse_sampled_addmm")
        return {(name, line) for name in operators for line in torch._C._dispatch_dump(f"aten::{name}").splitlines()}

    before = kernels()
    with accelerated():
        changed = {line.split()[0].rstrip(":") for _, line in kernels() ^ before}
    assert changed == {"SparseCPU", "SparseCsrCPU"}
    assert kernels() == before


def test_pytorch_may_be_imported_later_and_warns_of_nothing(python):
    code = """
import sys, warnings, sparseops as so
warnings.simplefilter("error")
so.accelerate()
assert "torch" not in sys.modules
import torch
a = torch.eye(3).to_sparse()
assert (a @ torch.ones(3, 2)).tolist() == [[1, 1]] * 3
assert [row.outcome for row in so.report().rows] == ["taken"]
"""
    python(code)


def test_an_older_pytorch_is_left_alone_and_the_report_says_so(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel", raising=False)
    with accelerated() as calls:
        ring(torch.sparse_coo) @ torch.ones(1000, 2)
    assert not calls
    assert "need PyTorch 2.9" in str(so.report())

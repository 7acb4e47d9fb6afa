"""Whatever SciPy's operators give or raise, they give or raise with the acceleration on."""

import itertools
import operator
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from switch.counting import counted

import sparseops as so

TAKEN_KINDS = [getattr(sp, f"{form}_{kind}") for form in ("csr", "csc", "coo") for kind in ("array", "matrix")]
KINDS = TAKEN_KINDS + [
    getattr(sp, f"{form}_{kind}") for form in ("bsr", "dia", "lil", "dok") for kind in ("array", "matrix")
]
DTYPES = list(map(np.dtype, "?bBhHiIlLqfdgFDG"))
TAKEN_DTYPES = ["float32", "float64", "complex64", "complex128", "int64"]
OPERATORS = {"@": operator.matmul, "*": operator.mul, "dot": lambda x, y: x.dot(y), "@=": operator.imatmul}
LAYOUTS = [
    lambda x: x,
    lambda x: np.asfortranarray(x),
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: np.stack([x, x], axis=-1)[..., 0],
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: np.broadcast_to(x, x.shape),
    lambda x: np.frombuffer(b"-" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
]
OTHER_DENSE = [np.ndarray.tolist, np.asmatrix, np.ma.masked_array, lambda x: x.astype(object), lambda x: x.astype(str)]


def pick(rng, options):
    return options[rng.integers(len(options))]


def numbers(rng, shape, dtype, beside=float):
    """They are small and whole, so that every order of summing gives the same, unless the sums are integers."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu" and np.promote_types(dtype, beside).kind in "iu" and rng.random() < 0.5:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.name).view(dtype)
    values = rng.integers(-2, 3, shape) + (1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else 0)
    values = np.array(abs(values) if dtype.kind == "u" else values).astype(dtype)
    if dtype.kind in "fc" and values.size and rng.random() < 0.2:
        values.flat[rng.integers(values.size)] = pick(rng, [np.inf, -np.inf, np.nan])
    return values


def matrix(rng, kind, shape, dtype, beside=float):
    """With duplicates, unsorted rows, stored zeros and either width of index, where the format allows."""
    nnz, index = rng.integers(2 * shape[0] * shape[1] // 3 + 1), pick(rng, [np.int32, np.int64])
    places, values = (
        [rng.integers(max(size, 1), size=nnz, dtype=index) for size in shape],
        numbers(rng, nnz, dtype, beside),
    )
    if kind.__name__[:3] not in ("csr", "csc"):
        return kind(sp.coo_array((values, places), shape))
    axis = kind.__name__.startswith("csc")
    indptr = np.append(0, np.bincount(places[axis], minlength=shape[axis]).cumsum()).astype(index)
    return kind((values, places[1 - axis], indptr), shape)


def outcome(function, *operands):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*operands)
        except Exception as error:
            result = error
    return result, [(each.category, str(each.message)) for each in caught]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, Exception):
        assert ours.args == theirs.args
    elif sp.issparse(theirs):
        assert (ours.shape, ours.dtype, ours.nnz) == (theirs.shape, theirs.dtype, theirs.nnz)
        if theirs.format in ("csr", "csc"):
            ours, theirs = ours.sorted_indices(), theirs.sorted_indices()
            for name in ("indptr", "indices", "data"):
                np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    elif isinstance(theirs, np.ndarray) and theirs.dtype == object:
        assert ours.shape == theirs.shape
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)
        if isinstance(theirs, np.ndarray):
            assert ours.flags.writeable >= theirs.flags.writeable
            assert ours.flags.owndata >= theirs.flags.owndata


def compare(function, *operands):
    """Returns whether the product was taken."""
    theirs, their_warnings = outcome(function, *operands)
    with so.accelerate(blas_threads=None), counted() as counts:
        ours, our_warnings = outcome(function, *operands)
    assert_same(ours, theirs)
    assert our_warnings == their_warnings
    return counts["taken"] > 0


@pytest.fixture(autouse=True)
def _quiet_set_up():
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", OPERATORS)
def test_any_operand_on_either_side(kind, name):
    rng, taken = np.random.default_rng(list(f"{kind.__name__} {name}".encode())), 0
    for _ in range(250 if kind in TAKEN_KINDS else 10 if kind.__name__[:3] in ("lil", "dok") else 60):
        m, n, k = (pick(rng, [0, 1, 2, 3, 5, 9, 17, 17, 40]) for _ in range(3))
        dtype, others = (pick(rng, pick(rng, [DTYPES, TAKEN_DTYPES])) for _ in range(2))
        a, on_left = matrix(rng, kind, (m, n), dtype, others), rng.random() < 0.6
        inner = (n if on_left else m) + (rng.random() < 0.1)
        shape = (inner, k) if on_left else (k, inner)
        if rng.random() < 0.3:
            other = matrix(rng, pick(rng, pick(rng, [KINDS, TAKEN_KINDS])), shape, others, dtype)
        else:
            shape = pick(rng, [shape] * 4 + [(inner,)] * 3 + [(), (2, *shape)])
            other = numbers(rng, shape, others, dtype)
            other = pick(rng, OTHER_DENSE if rng.random() < 0.1 and len(shape) < 3 else LAYOUTS)(other)
        if on_left or name != "dot" or sp.issparse(other):  # NumPy's dot would make an array of matrices.
            taken += compare(OPERATORS[name], *((a, other) if on_left else (other, a)))
    if kind in TAKEN_KINDS and (name in ("@", "dot") or (name == "*" and issubclass(kind, sp.spmatrix))):
        assert taken > 10


def test_every_pair_of_dtypes(rng):
    for first, second in itertools.product(DTYPES, [*DTYPES, np.dtype("e")]):
        a = matrix(rng, pick(rng, TAKEN_KINDS), (7, 6), first, second)
        taken = compare(operator.matmul, a, numbers(rng, 6, second, first))
        assert taken == (np.promote_types(first, second) in TAKEN_DTYPES)
        compare(operator.matmul, numbers(rng, (3, 7), second, first), a)
        if second != "e":
            compare(operator.matmul, a, matrix(rng, pick(rng, TAKEN_KINDS), (6, 5), second, first))


@pytest.mark.parametrize("kind", TAKEN_KINDS)
@pytest.mark.parametrize("dtype", TAKEN_DTYPES)
@pytest.mark.usefixtures("two_threads")
def test_large_dense_results_own_their_memory(kind, dtype, rng):
    a = matrix(rng, kind, (500, 200), dtype)
    a.eliminate_zeros()
    for x, y in ((a, numbers(rng, (200, 20), dtype)), (numbers(rng, (50, 500), dtype), a)):
        assert compare(operator.matmul, x, y)
        with so.accelerate():
            result = x @ y
        assert result.flags.owndata
        assert result.flags.c_contiguous if x is a else result.flags.f_contiguous


def test_one_dimensional_sparse_arrays(rng):
    v, a = sp.coo_array(numbers(rng, 6, float)), matrix(rng, sp.csr_array, (6, 6), float)
    for operands in ((v, a), (a, v), (v, v), (v, np.ones(6)), (np.ones(6), v), (v, np.ones((6, 2)))):
        assert not compare(operator.matmul, *operands)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
def test_spare_room_after_the_last_entry(kind, rng):
    a = kind(rng.integers(1, 4, (5, 5)) * 1.0)
    a.indptr[-1] -= 2
    for other in (np.ones(5), np.ones((5, 3)), a):
        compare(operator.matmul, a, other)


@pytest.mark.parametrize("kind", TAKEN_KINDS)
@pytest.mark.parametrize("dtype", ["float16", ">f8"])
def test_values_that_scipy_does_not_support_are_left_to_it(kind, dtype):
    a, b = kind(np.eye(3)), kind(np.eye(3))
    a.data = a.data.astype(dtype)
    for operands in ((a, np.ones(3)), (np.ones((2, 3)), a), (a, b), (b, a)):
        assert not compare(operator.matmul, *operands)


def test_a_subclass_keeps_its_own_rules():
    class Doubling(sp.csr_array):
        def _matmul_vector(self, other):
            return 2 * super()._matmul_vector(other)

    with so.accelerate():
        assert (Doubling(np.eye(2)) @ np.ones(2)).tolist() == [2, 2]


EDITS = {
    "a value": lambda a: a.data.put(3, 7),
    "scaling": lambda a: a.__imul__(2),
    "an index": lambda a: (a.col if a.format == "coo" else a.indices).put(0, 3),
    "new values": lambda a: setattr(a, "data", a.data[::-1] * 1j),
    "zeros": lambda a: (a.data.put(range(0, a.nnz, 2), 0), a.eliminate_zeros()),
    "duplicates": lambda a: a.sum_duplicates(),
    "diagonal": lambda a: a.setdiag(5),
    "size": lambda a: a.resize(20, 30),
}


@pytest.mark.parametrize("kind", TAKEN_KINDS)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_shows_in_the_next_product(kind, edit, rng):
    a, x = kind(rng.integers(3, size=(30, 30)) * 1.0), np.arange(30.0)
    with so.accelerate():
        for _ in range(3):
            a @ x, a.T @ x, a @ a.T
        EDITS[edit](a)
        dense = a.toarray()
        np.testing.assert_array_equal(a @ x, dense @ x)
        np.testing.assert_array_equal(x[: len(dense)] @ a, x[: len(dense)] @ dense)
        np.testing.assert_array_equal((a @ a.T).toarray(), dense @ dense.T)


@pytest.mark.parametrize("kind", [*TAKEN_KINDS, sp.bsr_array])
@pytest.mark.parametrize("index", [-1, 6])
def test_an_index_out_of_range_is_named(kind, index):
    good, bad = kind(np.ones((6, 6))), kind(np.ones((6, 6)))
    (bad.col if bad.format == "coo" else bad.indices)[-1] = index
    pairs = [(bad, np.ones(6)), (np.ones(6), bad), (bad, np.ones((6, 3))), (np.ones((3, 6)), bad)]
    pairs += [(good, bad), (bad, good)] * (bad.format != "bsr") + [(good.T.tocsr(), bad), (good.T.tocsc(), bad)]
    with so.accelerate():
        for x, y in pairs:
            with pytest.raises(ValueError, match=rf"is {index}|ind\w+ .*must be"):
                x @ y


def test_a_sparse_products_indices_have_scipys_dtype():
    for left, right, widths in itertools.product(TAKEN_KINDS, TAKEN_KINDS, ["ii", "il", "li", "ll"]):
        operands = left(np.ones((5, 5))), right(np.ones((5, 5)))
        for each, width in zip(operands, widths, strict=True):
            if each.format == "coo":
                each.coords = tuple(ids.astype(width) for ids in each.coords)
            else:
                each.indices, each.indptr = each.indices.astype(width), each.indptr.astype(width)
        assert compare(operator.matmul, *operands)


@pytest.mark.parametrize("kind", [*TAKEN_KINDS, sp.dia_array, sp.dia_matrix, sp.bsr_array, sp.bsr_matrix])
def test_np_matrix_and_subclasses_that_override_no_step_are_taken(kind, rng):
    class View(kind):
        def __setitem__(self, *_):
            raise NotImplementedError

    values = rng.integers(1, 4, (6, 6)) * 1.0
    for a in (kind(values), View(values)):
        for x in (values, values[:, :1], np.asmatrix(values), np.asmatrix(values[:, :1])):
            assert compare(operator.matmul, a, x)
            assert compare(operator.matmul, x.T, a)
        assert compare(operator.matmul, a, sp.csr_array(values)) == (a.format != "bsr")
        assert compare(a.sum, int(a.format == "csc")) or a.format == "dia"  # It sums its diagonals itself.


@pytest.mark.parametrize("widths", ["ii", "il", "li"])
def test_a_large_right_operand_of_the_other_format_is_not_regrouped(widths, rng, monkeypatch):
    for left, right in itertools.product(TAKEN_KINDS[:4], repeat=2):
        a, b = left(rng.integers(2, size=(2, 60)) * 1.0), right(rng.integers(-1, 3, (60, 9)) * 1.0)
        for each, width in zip((a, b), widths, strict=True):
            each.indices, each.indptr = each.indices.astype(width), each.indptr.astype(width)
        expected = a @ b
        if a.format != b.format:
            monkeypatch.setattr(b, f"to{a.format}", None)
        with so.accelerate():
            assert_same(a @ b, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float32"])
@pytest.mark.usefixtures("two_threads")
def test_many_values_of_a_narrower_dtype(dtype, rng):
    a = sp.csr_array(rng.integers(-3, 4, (301, 257)).astype(dtype))
    for others in TAKEN_DTYPES:
        for shape in ((257,), (257, 3)):
            assert compare(operator.matmul, a, numbers(rng, shape, others))


@pytest.mark.parametrize("kind", [*TAKEN_KINDS, sp.dia_array, sp.bsr_array])
def test_an_infinite_part_of_a_complex_operand_spreads_to_the_other(kind):
    a, x = kind(np.arange(1.0, 10).reshape(3, 3)), np.array([1, complex(2, np.inf), 3])
    with so.accelerate():
        assert np.isnan((a @ x).real).all()
        assert np.isnan((x @ a).real).all()


def test_a_zero_on_a_diagonal_times_infinity():
    a, x = sp.dia_array((np.array([[1.0, 0, 1], [0, 0, 2]]), [0, 1]), (3, 3)), np.array([1, np.inf, 1])
    for operands in ((a, x), (x, a), (a, np.stack([x, x], 1)), (np.stack([x, x]), a)):
        compare(operator.matmul, *operands)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_an_index_beyond_32_bits_does_not_wrap_into_range(kind):
    a = kind(np.ones((6, 6)))
    if a.format == "coo":
        a.coords = tuple(ids.astype(np.int64) for ids in a.coords)
    else:
        a.indices, a.indptr = a.indices.astype(np.int64), a.indptr.astype(np.int64)
    assert compare(operator.matmul, a, np.ones((6, 40)))
    (a.col if a.format == "coo" else a.indices)[-1] += 2**32
    with so.accelerate(), pytest.raises(ValueError, match=str(2**32 + 5)):
        a @ np.ones((6, 40))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.__name__[:3] not in ("lil", "dok")])
def test_memory_maps_are_taken_as_joblibs_workers_get_them(kind, rng, tmp_path):
    joblib = pytest.importorskip("joblib")
    a, b = kind(rng.integers(1, 4, (6, 6)) * np.tri(6)), sp.csc_array(np.eye(6))
    joblib.dump((a, b, rng.integers(4, size=(6, 6)) * 1.0), tmp_path / "operands")
    a, b, x = joblib.load(tmp_path / "operands", mmap_mode="r")
    assert type(a.data) is type(b.indices) is type(x) is np.memmap
    for pair in ((a, x), (x, a), (a, x[0]), (x[0], a), (a, x[:, :1]), (a, np.asarray(x) * 1j), (b, a)):
        assert compare(operator.matmul, *pair)

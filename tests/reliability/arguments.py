"""Hypothesis strategies for arguments: good ones in awkward layouts, and spoilt ones."""

import contextlib
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import scipy.sparse
from hypothesis import strategies as st

import sparseops as so

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64", "float16", ml_dtypes.bfloat16]
NUMBERS = [*FLOATS, *INTEGERS, "bool", "complex64", "complex128"]
NOT_FOR_KERNELS = ["longdouble", "clongdouble", "U2", "S2", "O", "M8[s]", "m8[s]", "V4", "i4,f4", ml_dtypes.float8_e5m2]

sizes = st.sampled_from([3, 2, 1, 0, 5, 17])


class Producer:
    """An array that has DLPack and no other interface."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


def swapped(array):
    return array.astype(array.dtype.newbyteorder()) if array.dtype.kind in "iufc" else array


def read_only(array):
    return np.broadcast_to(array, array.shape)


WRITABLE_LAYOUTS = [
    lambda a: a,
    lambda a: a.copy(order="F"),
    lambda a: np.flip(np.flip(a).copy()) if a.ndim else a,
    lambda a: np.stack([a] * 3, axis=-1)[..., 1],
    lambda a: np.repeat(a, 2, axis=0)[::2] if a.ndim else a,
    unaligned,
    swapped,
]
LAYOUTS = [*WRITABLE_LAYOUTS, read_only]


@st.composite
def arrays(draw, shape, dtypes):
    """Arrays of 1, 2 or 3, which every dtype holds, and by which one can divide."""
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    array = rng.integers(1, 4, shape).astype(draw(st.sampled_from(dtypes)))
    if array.ndim and draw(st.integers(0, 7)) == 7:
        return np.broadcast_to(array[:1], shape)
    return draw(st.sampled_from(LAYOUTS))(array)


@st.composite
def parts(draw, shape=None):
    """A format, and the arguments of its constructor."""
    shape = shape or (draw(sizes), draw(sizes))
    kind, rng = draw(st.sampled_from(["csr", "csc", "coo"])), np.random.default_rng(draw(st.integers(0, 9)))
    nnz = draw(st.sampled_from([6, 1, 0, 40])) if all(shape) else 0
    major, minor = shape[::-1] if kind == "csc" else shape
    first, second = rng.integers(major or 1, size=nnz), rng.integers(minor or 1, size=nnz)
    if kind != "coo":
        first = np.searchsorted(np.sort(first), np.arange(major + 1))
    first, second = (
        draw(st.sampled_from(LAYOUTS))(a.astype(draw(st.sampled_from(["int32", *INTEGERS])))) for a in (first, second)
    )
    return kind, {"first": first, "second": second, "data": draw(arrays(nnz, NUMBERS) | st.none()), "shape": shape}


@st.composite
def matrices(draw, shape):
    kind, given = draw(parts(shape))
    matrix = getattr(so, kind.upper())(given["first"], given["second"], given["data"], shape=shape)
    return draw(st.sampled_from([matrix, matrix.with_data(given["data"]), matrix.to_scipy()]))


ODD_OBJECTS = [
    *(None, ..., object(), np.ndarray, len, "sum", "", b"12", {}, {1: 2}, {1}, range(3), slice(2)),
    *(0, 1, -1, 3, True, 2.5, 1j, 2**63, -(2**70), 10**400, 10**5000, float("nan"), Fraction(1, 2), Decimal(2)),
    *([], [[]], [None], [[1], [2, 3]], ["a"], [2**70], (2, 3), (2.0, 3), (-1, 2), (2, 2**64), [1, 2, 3]),
    *(np.float32(2), np.int8(1), np.str_("u"), np.datetime64("2020"), np.dtype(float), np.ones(2, int)),
    *(bytearray(b"123"), memoryview(b"123"), np.ma.ones(3), np.ones((3, 3)).view(np.matrix), np.ones((1,) * 64)),
    *(scipy.sparse.eye_array(3), scipy.sparse.coo_array(np.ones(3)), so.COO([0], [0], shape=(3, 3))),
    [so.COO([0], [0], shape=(1, 1))],
]
with contextlib.suppress(ImportError):  # Wheels are tested without PyTorch.
    import torch

    ODD_OBJECTS += [torch.ones(3), torch.ones(3, device="meta"), torch.ones(3).to_sparse(), torch.Tensor]
    ODD_OBJECTS += [torch.ones(3).to(torch.float8_e5m2), [torch.ones(1, requires_grad=True)]]


@st.composite
def spoilt_array(draw, array):
    clean = np.array(array.real, order="C").astype(np.float64)
    changes = [
        lambda: clean.astype(np.int8).astype(draw(st.sampled_from(NUMBERS))),
        lambda: np.zeros(array.shape, draw(st.sampled_from(NOT_FOR_KERNELS))),
        lambda: array[None],
        lambda: array[..., None],
        lambda: array.reshape(-1)[1:],
        lambda: np.atleast_1d(array)[..., 1:],
        lambda: np.atleast_1d(array)[1:],
        lambda: np.concatenate([np.atleast_1d(array)] * 2),
        lambda: array.T,
        lambda: np.flip(array),
        lambda: read_only(array),
        lambda: np.ma.array(clean),
        lambda: clean.tolist(),
        lambda: Producer(clean),
        lambda: clean.astype(np.int64) + draw(st.sampled_from([-1, -2, 1, 17])),
    ]
    return draw(st.sampled_from(changes))()


@st.composite
def spoilt_indices(draw, indices):
    """The indices with one replaced. Some replacements wrap round to a valid index if narrowed before the check."""
    value = draw(st.sampled_from([-1, -(2**31), -(2**63), 17, 18, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**64 - 1]))
    changed = indices.astype(np.promote_types(np.min_scalar_type(value), np.int32) if value < 2**32 else np.uint64)
    if changed.size:
        changed[draw(st.integers(0, changed.size - 1))] = value
    return changed


@st.composite
def spoilt_scipy(draw, matrix):
    """A SciPy matrix with a spoilt attribute. SciPy checks nothing that is assigned to one."""
    changed = matrix.to_scipy() if isinstance(matrix, (so.CSR, so.CSC, so.COO)) else matrix.copy()
    name = draw(st.sampled_from(["data", *((0, 1) if changed.format == "coo" else ("indices", "indptr"))]))
    old = changed.coords[name] if name in (0, 1) else getattr(changed, name)
    new = draw(spoilt_array(old) if name == "data" else spoilt_indices(old) | spoilt_array(old))
    if name in (0, 1):
        changed.coords = (changed.coords[0], new) if name else (new, changed.coords[1])
    else:
        setattr(changed, name, new)
    return changed


def spoilt(value):
    """Something like a good argument, which may happen to be good as well."""
    if isinstance(value, np.ndarray):
        return spoilt_array(value)
    return spoilt_scipy(value) | st.just(value.T) if hasattr(value, "nnz") else st.integers(-3, 4)

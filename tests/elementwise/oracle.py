"""What the elementwise functions should give, worked out with NumPy, and operands that are likely to show a fault."""

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]

EXTREMES = ["maximum", "minimum"]
DIVISIONS = ["floor_divide", "remainder"]
LOGIC = ["bitwise_and", "bitwise_or", "bitwise_xor"]
SHIFTS = ["bitwise_left_shift", "bitwise_right_shift", "logical_right_shift"]
ON_INTEGERS = [*EXTREMES, *DIVISIONS, "pow", *LOGIC, *SHIFTS]
ORDERED = [*DIVISIONS, "pow", *SHIFTS]


def call(library, name, x, y, **options):
    """Call the function `name` of `library`, which is sparseops or a device.

    The logical right shift has its own name.
    """
    if name == "logical_right_shift":
        return library.bitwise_right_shift(x, y, is_arithmetic=False, **options)
    return getattr(library, name)(x, y, **options)


def expected(name, x, y):
    """The right result for operands of one dtype. A float power is NumPy's, so it is no reference for the last bit."""
    x, y = np.asarray(x), np.asarray(y)
    unsigned = f"u{x.itemsize}"
    with np.errstate(all="ignore"):
        if x.dtype.name in ("float16", "bfloat16"):
            return expected(name, x.astype("float32"), y.astype("float32")).astype(x.dtype)
        if name in EXTREMES:  # NumPy's choice between 0.0 and -0.0 depends on the processor.
            return np.where((x > y if name == "maximum" else x < y) | (x != x), x, y)
        if name == "logical_right_shift":
            return (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype)
        if name == "pow" and x.dtype.kind == "i":
            return np.where(y >= 0, x ** np.maximum(y, 0), np.where(abs(x) == 1, x ** (y & 1), 0))
        return np.asarray(getattr(np, name)(x, y))


def assert_same(result, wanted, *operands):
    """Assert equal bits, except that any NaN equals any other."""
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    if result.dtype.kind == "c":
        assert_same(result.real, wanted.real, *operands)
        assert_same(result.imag, wanted.imag, *operands)
        return
    with np.errstate(invalid="ignore"):
        both_nan = (result != result) & (wanted != wanted)
    wrong = (result.view(f"u{result.itemsize}") != wanted.view(f"u{result.itemsize}")) & ~both_nan
    if wrong.any():
        given, got, want = (
            [np.broadcast_to(each, wrong.shape)[wrong][0] for each in group] for group in (operands, [result], [wanted])
        )
        raise AssertionError(f"{wrong.sum()} of {wrong.size} differ: {given} gives {got[0]!r}, not {want[0]!r}")


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def random_bits(rng, count, dtype):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def of_every_size(rng, count, dtype):
    """Integers whose bit lengths are spread evenly."""
    values = random_bits(rng, count, dtype)
    return values >> rng.integers(0, 8 * values.itemsize, count).astype(dtype)


def edge_values(dtype):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        powers = (0, 1, 3, 4, 5, 6, 7, 8, 15, 16, 21, 22, 24, 31, 32, 50, 51, 53, 63, 64)
        near = {sign * (2**power + step) for power in powers for step in (-1, 0, 1) for sign in (1, -1)}
        return np.array(sorted(value for value in near if limits.min <= value <= limits.max), dtype)
    limits = ml_dtypes.finfo(dtype)
    least, normal, most, step = map(float, (limits.smallest_subnormal, limits.smallest_normal, limits.max, limits.eps))
    tiny = [0, least, 3 * least, normal - least, normal, step]
    modest = [0.1, 1 / 3, 0.5, 1 - step / 2, 1, 1 + step, 1.5, 2, 3, 7, 10]
    huge = [0.5 / step + 0.5, 1 / step + 1, 2 / step - 1, 2 / step, 2 / step + 2, most / 2, most, np.inf, np.nan]
    return cast([sign * size for size in tiny + modest + huge for sign in (1, -1)], dtype)


def without_zeros(values):
    return np.where(values == 0, values.dtype.type(1), values)


def small_numbers(rng, shape, dtype):
    """Numbers from 1 to 7, which every function takes and every dtype holds."""
    return rng.integers(1, 8, shape).astype(dtype)

"""The pickled form: a version and plain arrays, checked on loading."""

import base64
import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from reliability.workload import Workload

import sparseops as so

# A CSR, a CSC and a COO matrix in format version 1. Never write these again: every release must open them.
VERSION_1 = base64.b64decode(
    "gASVIgMAAAAAAABdlCiMCXNwYXJzZW9wc5SMA0NTUpSTlCmBlH2UKIwHdmVyc2lvbpRLAYwFc2hhcGWUSwJLA4aUjAZkZXZpY2WUjANjcHWUjAZp"
    "bmRwdHKUjBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFL"
    "A4WUaA+MBWR0eXBllJOUjAJpNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMMAAAAAAIAAAADAAAAlHSUYowHaW5kaWNlc5RoDmgR"
    "SwCFlGgTh5RSlChLAUsDhZRoG4lDDAIAAAAAAAAAAQAAAJR0lGKMBGRhdGGUaA5oEUsAhZRoE4eUUpQoSwFLA4WUaBiMAmY0lImIh5RSlChLA2gc"
    "Tk5OSv////9K/////0sAdJRiiUMMAACgQAAAwEAAAOBAlHSUYnViaAGMA0NTQ5STlCmBlH2UKGgGSwFoB0sCSwOGlGgJjANjcHWUaAtoDmgRSwCF"
    "lGgTh5RSlChLAUsEhZRoGIwCaTiUiYiHlFKUKEsDaBxOTk5K/////0r/////SwB0lGKJQyAAAAAAAAAAAAEAAAAAAAAAAQAAAAAAAAACAAAAAAAA"
    "AJR0lGJoIGgOaBFLAIWUaBOHlFKUKEsBSwKFlGg+iUMQAQAAAAAAAAAAAAAAAAAAAJR0lGJoJ051YmgBjANDT0+Uk5QpgZR9lChoBksBaAdLAksD"
    "hpRoCYwDY3B1lIwDcm93lGgOaBFLAIWUaBOHlFKUKEsBSwOFlGgbiUMMAQAAAAAAAAABAAAAlHSUYowDY29slGgOaBFLAIWUaBOHlFKUKEsBSwOF"
    "lGgbiUMMAAAAAAIAAAAAAAAAlHSUYmgnaA5oEUsAhZRoE4eUUpQoSwFLA4WUaBiMA2MxNpSJiIeUUpQoSwNoHE5OTkr/////Sv////9LAHSUYolD"
    "MAAAAAAAAAAAAAAAAAAA8D8AAAAAAAAAQAAAAAAAAAAAAAAAAAAACEAAAAAAAAAAAJR0lGJ1YmUu"
)
# In version 2: an array, a matrix that shares it, a SciPy matrix, and a matrix that is tied to that.
VERSION_2 = base64.b64decode(
    "gASVSQMAAAAAAAAojBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeU"
    "UpQoSwFLA4WUaAOMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMMAACgQAAAwEAAAOBAlHSUYowJc3BhcnNl"
    "b3BzlIwDQ1NSlJOUKYGUfZQojAd2ZXJzaW9ulEsCjAVzaGFwZZRLAksDhpSMBmRldmljZZSMA2NwdZSMBmluZHB0cpRoAmgFSwCFlGgHh5RSlChL"
    "AUsDhZRoDIwCaTiUiYiHlFKUKEsDaBBOTk5K/////0r/////SwB0lGKJQxgAAAAAAAAAAAEAAAAAAAAAAwAAAAAAAACUdJRijAdpbmRpY2VzlGgC"
    "aAVLAIWUaAeHlFKUKEsBSwOFlGgliUMYAgAAAAAAAAAAAAAAAAAAAAEAAAAAAAAAlHSUYowEZGF0YZRoCYwMdGllZF9pbmRpY2VzlE6MBW9yZGVy"
    "lE51YowRc2NpcHkuc3BhcnNlLl9jc3KUjAljc3JfYXJyYXmUk5QpgZR9lCiMBl9zaGFwZZRLAksDhpSMCG1heHByaW50lEsyaCloAmgFSwCFlGgH"
    "h5RSlChLAUsDhZRoDIwCaTSUiYiHlFKUKEsDaBBOTk5K/////0r/////SwB0lGKJQwwCAAAAAAAAAAEAAACUdJRiaB5oAmgFSwCFlGgHh5RSlChL"
    "AUsDhZRoQYlDDAAAAAABAAAAAwAAAJR0lGJoMGgCaAVLAIWUaAeHlFKUKEsBSwOFlGgPiUMMAACAPwAAAEAAAEBAlHSUYnViaBSMA0NPT5STlCmB"
    "lH2UKGgZSwJoGksCSwOGlGgcjANjcHWUjANyb3eUaAJoBUsAhZRoB4eUUpQoSwFLA4WUaEGJQwwAAAAAAQAAAAEAAACUdJRijANjb2yUaAJoBUsA"
    "hZRoB4eUUpQoSwFLA4WUaEGJQwwCAAAAAAAAAAEAAACUdJRiaDBoNmgxaAJoBUsAhZRoB4eUUpQoSwFLA4WUaEGJQwwAAAAAAQAAAAMAAACUdJRi"
    "aGGGlGgyTnVidJQu"
)


def example(kind, data=(5.0, 6.0, 7.0)):
    return kind([0, 1, 1] if kind is so.COO else [0, 1, 3], [1, 1, 0], data, shape=(2, 2))


def load_altered(matrix, alter):
    _, arguments, state = matrix.__reduce__()

    class Altered:
        def __reduce__(self):
            return object.__new__, arguments, alter(state)

    return pickle.loads(pickle.dumps(Altered()))


def test_version_1_still_opens():
    csr, csc, coo = pickle.loads(VERSION_1)
    assert [(type(a), a.dtype) for a in (csr, csc, coo)] == [
        (so.CSR, "float32"),
        (so.CSC, None),
        (so.COO, "complex128"),
    ]
    assert (csr.indices.tolist(), csr.data.tolist()) == ([2, 0, 1], [5, 6, 7])
    assert [(a @ [1.0, 10.0, 100.0]).tolist() for a in (csr, csc, coo)] == [[506, 70], [100, 1], [200, 3 + 1j]]


def test_version_2_still_opens():
    data, shared, source, tied = pickle.loads(VERSION_2)
    data *= 2
    source.data *= 3
    assert [(type(a), (a @ [1.0, 10.0, 100.0]).tolist()) for a in (shared, tied)] == [
        (so.CSR, [1000, 152]),
        (so.COO, [300, 96]),
    ]


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("dtype", [None, bool, "int8", "float16", ml_dtypes.bfloat16, ">f8", "complex64"])
@pytest.mark.parametrize("kind", [so.CSR, so.CSC, so.COO])
def test_round_trip_keeps_format_order_and_dtype(kind, dtype, protocol):
    original = example(kind, dtype and np.array([1, 0, 3]).astype(dtype))
    for matrix in (original, original.T):
        loaded = pickle.loads(pickle.dumps(matrix, protocol))
        assert (type(loaded), loaded.shape, loaded.dtype) == (type(matrix), matrix.shape, matrix.dtype)
        for name in ("data", *(("row", "col") if kind is so.COO else ("indptr", "indices"))):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(matrix, name))


def test_pickle_holds_a_version_and_plain_arrays_but_no_caches():
    work = Workload()
    matrix = work.matrix()
    fresh = pickle.dumps(matrix)
    work.check_all(matrix)
    assert pickle.dumps(matrix) == fresh
    assert len(fresh) < work.row.nbytes + work.col.nbytes + work.values.nbytes + 1000
    state = matrix.__reduce__()[2]
    assert state["version"] == 1
    assert {type(value) for value in state.values()} == {int, str, tuple, np.ndarray}
    work.check_all(pickle.loads(fresh))


def test_loaded_matrix_does_not_read_the_pickles_buffers():
    buffers = []
    head = pickle.dumps(example(so.CSR), 5, buffer_callback=buffers.append)
    received = [bytearray(buffer) for buffer in buffers]
    loaded = pickle.loads(head, buffers=received)
    for buffer in received:
        buffer[:] = b"\x7f" * len(buffer)
    assert len(received) == 3
    assert (loaded @ [1.0, 10.0]).tolist() == [50, 67]


def test_shared_values_are_pickled_and_copied_as_they_are_now():
    data = np.ones(3)
    matrix = example(so.CSR).with_data(data)
    data[:] = 2
    copies = pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)
    data[:] = 3
    assert [each.data.tolist() for each in copies] == [[2, 2, 2]] * 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"version": 3}, ValueError, "version 3.*Upgrade"),
        ({"version": np.ones(2)}, ValueError, "format version"),
        ({"indices": np.array([1, 2, 0])}, ValueError, r"indices\[1\] is 2"),
        ({"indices": np.array([1, -1, 0])}, ValueError, "negative"),
        ({"indices": np.ones(3)}, TypeError, "indices must hold integers"),
        ({"indptr": np.array([0, 4, 3])}, ValueError, "indptr must never fall"),
        ({"data": np.ones(2)}, ValueError, "data must have shape"),
        ({"data": np.array(["a", "b", "c"])}, TypeError, "data must be an array of"),
        ({"shape": (2, 1)}, ValueError, "has 1 columns"),
        ({"shape": None}, TypeError, "shape must be"),
        ({"device": "tpu"}, ValueError, "device must be"),
    ],
)
def test_corrupt_pickle_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        load_altered(example(so.CSR), lambda state: state | change)


@pytest.mark.parametrize("key", ["version", "row", "col", "data", "shape", "device"])
def test_incomplete_pickle_is_refused(key):
    with pytest.raises(ValueError, match=key):
        load_altered(example(so.COO), lambda state: {k: v for k, v in state.items() if k != key})

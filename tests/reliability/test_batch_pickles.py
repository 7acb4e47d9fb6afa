"""A batch's pickled form, which has a version of its own, and what its copies stay tied to."""

import base64
import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import sparseops as so

# In version 1: transposed CSR items; COO patterns; an array, and a batch that shares it on one pattern; an array, and
# a batch whose last item shares it. Never write these again: every release must open them.
VERSION_1 = base64.b64decode(
    "gASV6gQAAAAAAAAojAlzcGFyc2VvcHOUjAVCYXRjaJSTlCmBlH2UKIwHdmVyc2lvbpRLAYwFc2hhcGWUSwJLA0sCh5SMBmRldmljZZSMA2NwdZSM"
    "BmZvcm1hdJSMA2NzY5SMBWZpcnN0lIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOU"
    "SwCFlEMBYpSHlFKUKEsBSwJLA4aUaBCMBWR0eXBllJOUjAJpNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMYAAAAAAEAAAADAAAA"
    "AAAAAAEAAAADAAAAlHSUYowGc2Vjb25klGgPaBJLAIWUaBSHlFKUKEsBSwaFlGgciUMYAgAAAAAAAAABAAAAAgAAAAAAAAABAAAAlHSUYowOc2hh"
    "cmVzX3BhdHRlcm6UiYwLc2hhcmVzX2RhdGGUiYwEZGF0YZRoD2gSSwCFlGgUh5RSlChLAUsGhZRoGYwCZjSUiYiHlFKUKEsDaB1OTk5K/////0r/"
    "////SwB0lGKJQxgAAKBAAADAQAAA4EAAAKBAAADAQAAA4ECUdJRijAx0aWVkX2luZGljZXOUTowFb3JkZXKUTnViaAIpgZR9lChoBUsBaAZLAksC"
    "SwOHlGgIjANjcHWUaAqMA2Nvb5RoDGgPaBJLAIWUaBSHlFKUKEsBSwJLBIaUaByJQyAAAAAAAAAAAAAAAAABAAAAAAAAAAEAAAABAAAAAQAAAJR0"
    "lGJoIWgPaBJLAIWUaBSHlFKUKEsBSwSFlGgciUMQAgAAAAAAAAABAAAAAgAAAJR0lGJoKIloKYloKk5oNU5oNk51YmgPaBJLAIWUaBSHlFKUKEsB"
    "SwJLA4aUaDGJQxgAAIA/AAAAQAAAQEAAAIBAAACgQAAAwECUdJRiaAIpgZR9lChoBUsBaAZLAksCSwOHlGgIjANjcHWUaAqMA2NzcpRoDGgPaBJL"
    "AIWUaBSHlFKUKEsBSwOFlGgZjAJpOJSJiIeUUpQoSwNoHU5OTkr/////Sv////9LAHSUYolDGAAAAAAAAAAAAQAAAAAAAAADAAAAAAAAAJR0lGJo"
    "IWgPaBJLAIWUaBSHlFKUKEsBSwOFlGhZiUMYAgAAAAAAAAAAAAAAAAAAAAEAAAAAAAAAlHSUYmgoiGgpiGgqaEpoNU5oNk51YmgPaBJLAIWUaBSH"
    "lFKUKEsBSwGFlGgxiUMEAAAQQZR0lGJoAimBlH2UKGgFSwGMCG1hdHJpY2VzlF2UKGgAjANDT0+Uk5QpgZR9lChoBUsBaAZLAksDhpRoCIwDY3B1"
    "lIwDcm93lGgPaBJLAIWUaBSHlFKUKEsBSwOFlGgciUMMAAAAAAEAAAABAAAAlHSUYowDY29slGgPaBJLAIWUaBSHlFKUKEsBSwOFlGgciUMMAgAA"
    "AAAAAAABAAAAlHSUYmgqaA9oEksAhZRoFIeUUpQoSwFLA4WUaDGJQwwAAKBAAADAQAAA4ECUdJRidWJobimBlH2UKGgFSwJoBksCSwOGlGgIjANj"
    "cHWUaHNoD2gSSwCFlGgUh5RSlChLAUsBhZRoHIlDBAEAAACUdJRiaHpoD2gSSwCFlGgUh5RSlChLAUsBhZRoHIlDBAIAAACUdJRiaCpoZWg1Tmg2"
    "TnViZXVidJQu"
)
A = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
COPIERS = pytest.mark.parametrize(
    "copier", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))], ids=["deepcopy", "pickle"]
)


def test_version_1_still_opens():
    transposed, patterns, data, shared, last, joined = pickle.loads(VERSION_1)
    data *= 2
    last *= 2
    assert (transposed.dtype, type(transposed[0]), patterns.dtype) == ("float32", so.CSC, None)
    assert ([1, 10, 100] @ transposed).tolist() == [[500, 76], [500, 76]]
    assert [(each @ [1, 10, 100]).tolist() for each in (patterns, shared, joined)] == [
        [[100, 11], [0, 100]],
        [[200, 64], [800, 130]],
        [[500, 76], [0, 1800]],
    ]


@pytest.mark.parametrize("item", [A, A.T, A.tocoo(), A.tocoo().T, A.with_data(None), A.astype("bfloat16")], ids=repr)
def test_round_trip_keeps_layout_order_and_device(device, item):
    empty = so.asparse(np.zeros(item.shape, np.float32))
    shared = [item.with_data(np.arange(3 * count, dtype=np.int8).reshape(count, 3)) for count in (0, 2)]
    for batch in map(device.put, [so.stack([item] * 3), so.stack([empty, item]).mT, *shared, so.asparse(shared[1])]):
        loaded = pickle.loads(pickle.dumps(batch))
        assert (repr(loaded), list(map(repr, loaded))) == (repr(batch), list(map(repr, batch)))
        np.testing.assert_array_equal(device.get(loaded).data, device.get(batch).data)
        np.testing.assert_array_equal(loaded.toarray(), batch.toarray())


def test_pickle_holds_plain_arrays_and_a_shared_pattern_once():
    batch = so.asparse(A.with_data(np.ones((1000, 3), np.int8)))
    fresh = pickle.dumps(batch)
    assert (batch @ np.ones(3)).sum() == 3000
    assert pickle.dumps(batch) == fresh
    assert len(fresh) < 4000
    assert b"sparseops._" not in fresh


@COPIERS
def test_copies_stay_tied_to_copies_of_shared_arrays(copier):
    rows, flat, own = np.ones((2, 3)), np.ones(6), np.ones(3)
    batches = [A.with_data(rows), so.stack([A, A]).with_data(flat), so.stack([A, A.with_data(own)])]
    arrays, copies, items = copier(((rows, flat, own), batches, [each[1].T for each in batches]))
    for array in arrays:
        array *= 2
    assert [(each @ np.ones(3))[1].tolist() for each in (*batches, *copies)] == [[1, 2]] * 3 + [[2, 4]] * 3
    assert [(np.ones(3) @ each).tolist() for each in items] == [[2, 4]] * 3


@COPIERS
@pytest.mark.skipif(not hasattr(scipy.sparse.coo_array, "tensordot"), reason="needs SciPy 1.15")
@pytest.mark.parametrize("items", [[0, 1, 1], [1, 0, 1]])
def test_copies_stay_tied_to_a_copy_of_a_sparse_array(copier, items):
    source = scipy.sparse.coo_array(([1.0, 2.0, 3.0], (items, [0, 0, 1], [1, 1, 0])), shape=(2, 2, 2))
    batch = so.asparse(source, copy=False)
    source, batch, item = copier((source, batch, batch[1]))
    source.data *= 2
    np.testing.assert_array_equal(batch.toarray(), source.toarray())
    np.testing.assert_array_equal(item.toarray(), source.toarray()[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "pickled batch has format version 2.*Upgrade"),
        ({"shape": (2, 3)}, "shape must be three sizes"),
        ({"shape": (3, 2, 3)}, r"indptr must have shape \(3, 3\)"),
        ({"first": [[0, 1, 3], [0, 4, 3]]}, r"indptr\[1\] must never fall"),
        ({"first": [[0, 1, 3], [1, 1, 3]]}, r"indptr\[1\] must start at 0"),
        ({"first": [[0, 1, 3], [0, 1, 4]]}, "counts 7 entries"),
        ({"second": [2, 0, 3, 2, 0, 1]}, r"indices\[2\] is 3"),
        ({"format": "bsr"}, "format must be one of"),
        ({"format": "coo", "first": [[1, 1, 1, 0, 0, 0], [0] * 6]}, "not in the order of their items"),
        ({"format": "coo", "first": [[0] * 6, [0, 0, 0, 0, 0, 2]]}, r"row\[5\] is 2"),
        ({"data": np.ones((2, 3))}, r"data must have shape \(6,\)"),
        ({"shares_data": True, "order": np.arange(1, 7)}, r"order\[5\] is 6"),
    ],
)
def test_corrupt_pickle_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        object.__new__(so.Batch).__setstate__(so.stack([A, A]).__reduce__()[2] | change)


def test_incomplete_pickle_is_refused():
    state = so.stack([A, A]).__reduce__()[2]
    for key in state:
        with pytest.raises(ValueError, match=key):
            object.__new__(so.Batch).__setstate__({name: each for name, each in state.items() if name != key})

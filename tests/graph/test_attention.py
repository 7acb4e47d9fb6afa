"""Both passes of the attention kernels, reached without PyTorch so that they run on any instruction set or device."""

import graph_reference as reference
import masks
import numpy as np
import pytest
import samples
from devices import Device
from samples import FLOATS, Edges, assert_close, widened

import sparseops as so
from sparseops._backends.cpu.masks import tiled_graph, tiled_mask
from sparseops._ops.attention import ATTENTION_GRADIENTS
from sparseops._ops.call import call
from sparseops._ops.masked_attention import DROPOUT_SURVIVORS, MASKED_ATTENTION, MASKED_ATTENTION_GRADIENTS

SCALE, SEED = 0.2, np.array(-12345, np.int64)
CPU = Device("cpu")


def edges_of(mask):
    return Edges(*np.nonzero(mask.T), mask.T.shape)


def pattern_of(mask):
    return edges_of(mask).matrix("csr").T._pattern


def both_passes(device, mask, query, key, value, grad, dropout=0.0):
    """The result and the three gradients, under a dense mask or a pattern."""
    is_dense, options = isinstance(mask, np.ndarray), (SCALE, dropout)
    patterns, operands = [mask] * (not is_dense), [*[mask] * is_dense, query, key, value, SEED if dropout else None]
    results = device.call(MASKED_ATTENTION[is_dense], patterns, operands, options)
    return results[0], *device.call(
        MASKED_ATTENTION_GRADIENTS[is_dense], patterns, [*operands, *results, grad], options
    )


def by_edges(edges, query, key, value, grad, bias=None, dropout=1):
    """The result, and the gradients of query, key, value and the scores. Operands are (nodes, heads, width)."""
    reverse = Edges(edges.col, edges.row, edges.shape[::-1])
    with np.errstate(all="ignore"):
        scores = SCALE * reference.gsddmm(edges, "dot", key, query)
        weights = reference.edge_softmax(edges, scores if bias is None else scores + widened(bias)[..., None])
        terms = weights * dropout * reference.gsddmm(edges, "dot", value, grad)
        to_scores = terms - weights * reference.reduce(edges.col, edges.shape[1], "sum", terms)[edges.col]
        return (
            reference.gspmm(edges, "mul", "sum", value, weights * dropout),
            reference.gspmm(edges, "mul", "sum", key, SCALE * to_scores),
            reference.gspmm(reverse, "mul", "sum", query, SCALE * to_scores),
            reference.gspmm(reverse, "mul", "sum", grad, weights * dropout),
            to_scores[..., 0],
        )


def expected_under(mask, arrays, dropout=1):
    """`by_edges`, for operands (heads, length, width) of which key and value may have fewer heads."""
    heads = len(arrays[0])
    on_nodes = [each.repeat(heads // len(each), 0).swapaxes(0, 1) for each in arrays]
    found = [each.swapaxes(0, 1) for each in by_edges(edges_of(mask), *on_nodes, dropout=dropout)[:4]]
    return *found[:2], *(
        sum(each[i :: heads // len(arrays[1])] for i in range(heads // len(arrays[1]))) for each in found[2:]
    )


def operands(rng, mask, heads=2, key_heads=2, depth=16, width=16, dtype="f4"):
    queries, keys = mask.shape
    shapes = (heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, width), (heads, queries, width)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_all_close(found, expected, dtype):
    for got, wanted in zip(found, expected, strict=True):
        assert_close(got, wanted, dtype, scale=4)


def test_the_masks_reach_tiles_scattered_entries_and_both(rng):
    prepared = {kind.__name__: tiled_mask(kind(rng, 70, 300)) for kind in masks.KINDS}
    found = {name: (each.tiles.keys.size > 0, each.by_query.indices.size > 300) for name, each in prepared.items()}
    assert found == {"causal": (True, True), "window": (True, False), "scattered": (False, True), "mixed": (True, True)}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", masks.KINDS)
def test_masked_attention_matches_the_reference(device, rng, kind, dtype):
    cases = [((70, 300), (2, 1, 19, 7)), ((97, 61), (2, 2, 32, 48)), ((300, 33), (1, 1, 3, 17))]
    on_cuda = {masks.mixed: [((6, 150), (2, 1, 3, 2)), ((150, 6), (1, 1, 8, 16))]}.get(kind, [((9, 7), (2, 1, 8, 8))])
    for shape, sizes in device.pick(cases, on_cuda):
        mask = kind(rng, *shape)
        arrays = operands(rng, mask, *sizes, dtype)
        found = both_passes(device, mask, *arrays)
        assert_all_close(found, expected_under(mask, arrays), dtype)
        np.testing.assert_equal(
            *([each.tobytes() for each in run] for run in (found, both_passes(device, pattern_of(mask), *arrays)))
        )


def test_any_small_mask_and_sizes(device, rng):
    """The patterns are unsorted and have duplicates, which count once."""
    for _ in range(device.pick(60, 12)):
        format = samples.FORMATS[rng.integers(3)]
        edges = samples.any_small(rng).ordered_for(format)
        mask = np.zeros(edges.shape, bool)
        mask[edges.row, edges.col] = True
        key_heads, sharing = rng.integers(1, 3, 2)
        arrays = operands(rng, mask, key_heads * sharing, key_heads, *rng.choice([0, 1, 5, 16, device.pick(21, 4)], 2))
        for form in (mask, edges.matrix(format)._pattern):
            assert_all_close(both_passes(device, form, *arrays), expected_under(mask, arrays), "f4")


def test_64_bit_indices(device, rng):
    mask = masks.mixed(rng, *device.pick((70, 300), (9, 20)))
    pattern, arrays = edges_of(mask).matrix("coo", index_dtype=np.int64).T._pattern, operands(rng, mask)
    pattern.keep_index_width()
    assert_all_close(both_passes(device, pattern, *arrays), expected_under(mask, arrays), "f4")
    assert tiled_mask(pattern).tiles.keys.dtype == np.int64


def test_any_layout(device, rng):
    mask = masks.window(rng, *device.pick((40, 50), (5, 6)))
    arrays = operands(rng, mask, depth=device.pick(6, 4), width=device.pick(5, 8))
    for disguised in zip(*map(samples.disguises, (mask, *arrays)), strict=True):
        assert_all_close(both_passes(device, *disguised), expected_under(mask, arrays), "f4")


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(4), ids=["query", "key", "value", "grad"])
@pytest.mark.parametrize("kind", [masks.causal, masks.window, masks.mixed])
def test_an_absent_entry_contributes_nothing_whatever_its_rows_hold(device, rng, kind, operand, poison):
    length, width = device.pick((100, 20), (26, 4))
    mask = kind(rng, length, length)
    arrays = operands(rng, mask, depth=width, width=width)
    clean = both_passes(device, mask, *arrays)
    arrays[operand][0, device.pick([45, 70], [24])] = poison
    for got, wanted, before in zip(
        both_passes(device, mask, *arrays), expected_under(mask, arrays), clean, strict=True
    ):
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(np.isfinite(got), is_finite)
        assert_close(got[is_finite], wanted[is_finite], "f4", scale=4)
        np.testing.assert_array_equal(got[1], before[1])


@pytest.mark.parametrize("kind", masks.KINDS)
def test_huge_scores_pick_one_key(device, rng, kind):
    mask = kind(rng, *device.pick((70, 90), (9, 20)))
    arrays = operands(rng, mask)
    arrays[0] *= 1e12
    (out, *_, to_value), expected = both_passes(device, mask, *arrays), expected_under(mask, arrays)
    assert_all_close((out, to_value), expected[::3], "f4")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", masks.KINDS)
def test_both_passes_drop_the_same_entries(device, rng, kind, dtype):
    mask = kind(rng, *device.pick((70, 300), (7, 12)))
    arrays = operands(rng, mask, 4, 2, dtype=dtype)
    survivors = device.call(DROPOUT_SURVIVORS, [pattern_of(mask)], [SEED], (4, 0.25))
    np.testing.assert_array_equal(survivors, call(DROPOUT_SURVIVORS, [pattern_of(mask)], [SEED], (4, 0.25)))
    expected = expected_under(mask, arrays, survivors[..., None] / 0.75)
    assert_all_close(both_passes(device, mask, *arrays, dropout=0.25), expected, dtype)


@pytest.mark.parametrize(("heads", "key_heads"), [(1, 1), (4, 2), (6, 6)])
def test_threads_do_not_change_the_bits(rng, same_bits_with_any_threads, heads, key_heads):
    """The number of threads decides whether the backward pass cuts a head's keys into ranges."""
    mask = masks.mixed(rng, 400, 500)
    arrays = operands(rng, mask, heads, key_heads, 24, 40)
    arrays[2][0, 200] = np.inf
    mask[3], mask[-1] = False, False

    def flattened():
        return np.nan_to_num(np.concatenate([each.ravel() for each in both_passes(CPU, mask, *arrays, dropout=0.1)]))

    same_bits_with_any_threads(flattened)


def graph_passes(device, g, query, key, value, grad, bias=None):
    gradients = device.call(
        ATTENTION_GRADIENTS, [g._pattern], [query, key, value, bias, grad], (SCALE, bias is not None)
    )
    return device.attention(g, query, key, value, scale=SCALE, bias=bias), *gradients[: 3 + (bias is not None)]


def graph_operands(rng, edges, heads, depth, width, dtype="f4"):
    sources, destinations = edges.shape
    sizes = (destinations, depth), (sources, depth), (sources, width), (destinations, width)
    return [rng.standard_normal((nodes, heads, last)).astype(dtype) for nodes, last in sizes]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sizes", [(1, 5, 3), (4, 16, 16), (8, 8, 8), (3, 33, 20), (19, 4, 2), (2, 0, 3), (2, 3, 0)])
def test_a_graphs_gradients_match_the_reference(device, rng, sizes, dtype):
    graphs = samples.any_small(rng), samples.any_small(rng), samples.with_hubs(rng, 200, 150, 3000)
    for edges in device.pick(graphs, [samples.with_hubs(rng, 6, 5, 240 if sizes[0] == 1 else 14)]):
        arrays = graph_operands(rng, edges, *sizes, dtype)
        for bias in (None, rng.choice([-np.inf, 0, 1, 2], (edges.nnz, sizes[0])).astype(dtype)):
            found = graph_passes(device, edges.matrix("coo"), *arrays, bias)
            for got, wanted in zip(found, by_edges(edges, *arrays, bias), strict=False):
                assert_close(got, wanted, dtype, scale=128)  # A hub sums over a thousand terms.


@pytest.mark.parametrize("has_parallel_edges", [False, True])
def test_a_graph_is_tiled_unless_it_has_parallel_edges(rng, same_bits_with_any_threads, has_parallel_edges):
    mask = masks.causal(rng, 300, 280) | masks.scattered(rng, 300, 280)
    row, col, shape = edges_of(mask)
    order = rng.permutation(len(row) + has_parallel_edges) % len(row)
    edges = Edges(row[order], col[order], shape)
    g, arrays = edges.matrix("coo"), graph_operands(rng, edges, 3, 10, 18)
    assert (tiled_graph(g._pattern) is None) == has_parallel_edges
    assert_all_close(graph_passes(CPU, g, *arrays), by_edges(edges, *arrays)[:4], "f4")
    same_bits_with_any_threads(lambda: np.concatenate([each.ravel() for each in graph_passes(CPU, g, *arrays)]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("heads", "widths"),
    [
        (1, (8, 16, 32, 64, 128)),
        (2, (8, 16, 32, 64)),
        (4, (2, 4, 8, 16, 32)),
        (8, (4, 8, 16)),
        (12, (8,)),
        (20, (4, 8)),
    ],
)
def test_heads_that_fill_a_few_vectors_with_scores_far_apart(rng, heads, widths, dtype):
    """Scores are exact, so that only the softmax rounds. Some rows are empty, and a hub is cut among tasks."""
    edges = samples.with_hubs(rng, 200, 400, 3000)
    for width in widths:
        query, key, value, _ = graph_operands(rng, edges, heads, width, width, dtype)
        query, key, g = np.round(query).astype(dtype), np.round(key).astype(dtype), edges.matrix("coo")
        for scale in (0.25, 4.0, 2.0**40):
            expected = reference.attention(edges, query, key, value, scale, None)
            slack = 64 if dtype == "f8" else 32  # In float64, the reference's own sum over a hub errs by 33.
            assert_close(so.attention(g, query, key, value, scale=scale), expected, dtype, scale=slack)


@pytest.mark.parametrize("scale", [0.25, 64.0])
@pytest.mark.parametrize("shape", [(4, 16), (8, 8)])
def test_a_graph_whose_keys_are_prefetched_and_whose_result_is_streamed(rng, shape, scale):
    edges = samples.uniform(rng, 26_000, 26_000, 12_000)
    query, key, value = (np.round(each) for each in graph_operands(rng, edges, *shape, shape[1])[:3])
    expected = reference.attention(edges, query, key, value, scale, None)
    assert_close(so.attention(edges.matrix("coo"), query, key, value, scale=scale), expected, "f4", scale=32)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e-36), ("f4", 1), ("f4", 1e34), ("f8", 1e-300), ("f8", 1e300)])
@pytest.mark.parametrize("shape", [(1, 32), (1, 64), (4, 16), (8, 8)])
def test_neither_a_shift_of_all_scores_nor_the_size_of_values_costs_digits(rng, shape, dtype, size):
    """The first feature adds one number to each score, which a softmax ignores. Scores are exact."""
    edges = samples.with_hubs(rng, 200, 400, 3000)
    query, key, value, _ = graph_operands(rng, edges, *shape, shape[1], dtype)
    query, key, g = np.round(query).astype(dtype), np.round(key).astype(dtype), edges.matrix("coo")
    query[..., 0], key[..., 0] = 0, 16
    expected = reference.attention(edges, query, key, value, 1 / 16, None)
    for shift in (-900, -740, -128, -80, -46, -43, 0, 38, 41, 44, 90, 660, 720):
        query[..., 0] = shift
        assert_close(so.attention(g, query, key, value * size, scale=1 / 16) / size, expected, dtype, scale=32)


def test_a_first_score_of_minus_infinity_weighs_nothing():
    key, value = np.ones((3, 4, 16), "f4"), np.arange(3, dtype="f4")[:, None, None] * np.ones((4, 16), "f4")
    key[0] = -np.inf
    found = so.attention(so.COO([0, 1, 2, 0], [0, 0, 0, 1], shape=(3, 2)), np.ones((2, 4, 16), "f4"), key, value)
    assert found[:, 0, 0].tolist() == [1.5, 0]


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3), ids=["query", "key", "value"])
def test_a_short_row_is_not_spoiled_by_the_next(rng, operand, poison, width):
    edges = samples.uniform(rng, 60, 50, 150)
    arrays = graph_operands(rng, edges, 4, width, width)[:3]
    arrays[operand][::9, 1, 2] = poison
    found = so.attention(edges.matrix("coo"), *arrays, scale=SCALE)
    assert_close(found, reference.attention(edges, *arrays, SCALE, None), "f4", scale=4)


@pytest.mark.parametrize("batch", [(2, 3), (1, 3), (2, 1)])
def test_batch_axes_may_be_broadcast_or_transposed(device, rng, monkeypatch, batch):
    if device.name == "cuda":  # Then a launch takes some of the heads.
        monkeypatch.setattr("sparseops._backends.cuda.attention.SCRATCH_BYTES", 200)
    mask = masks.causal(rng, 4, 5)
    query, key, value, grad = operands(rng, mask, 12, np.prod(batch), 4, 4)
    query, grad = (each.reshape(3, 2, 2, 4, 4).swapaxes(0, 1) for each in (query, grad))
    key, value = (np.broadcast_to(each.reshape(*batch, 1, 5, 4), (2, 3, 1, 5, 4)) for each in (key, value))
    found = both_passes(device, mask, query, key, value, grad)
    for item in np.ndindex(2, 3):
        expected = expected_under(mask, [each[item] for each in (query, key, value, grad)])
        assert_all_close([each[item] for each in found], expected, "f4")


def test_a_dropout_of_one_leaves_nothing(device, rng):
    mask = masks.causal(rng, 4, 5)
    assert not any(each.any() for each in both_passes(device, mask, *operands(rng, mask), dropout=1.0))

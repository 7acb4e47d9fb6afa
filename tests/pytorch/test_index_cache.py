"""The cache of prepared patterns: found by content, bounded in bytes, and safe with threads and forks."""

import gc
import multiprocessing
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import sparseops as so
from sparseops._integrations.torch import index_cache
from sparseops._integrations.torch.index_cache import has_indices, pattern_in, prepared_in
from sparseops._integrations.torch.mirrors import pattern_behind
from sparseops._sparse.matrix import as_pattern, matrix_on

NODES = 100
LAYOUTS = {
    "int64": lambda each: each.clone(),
    "int32": lambda each: each.int(),
    "int16": lambda each: each.short(),
    "strided": lambda each: torch.stack([each, each], 1)[:, 1],
}


@pytest.fixture(autouse=True)
def _empty_cache():
    index_cache.clear()


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(index_cache, "BYTE_LIMIT", 4 << 20)
    monkeypatch.setattr(index_cache, "_SWEEP_BYTES", 1 << 17)
    return 4 << 20


def prepare(row, col, shape=(NODES, NODES)):
    return pattern_in(row, col, "coo", shape).entries


def test_unchanged_tensors_and_their_aliases_are_prepared_once():
    row, col = torch.tensor([0, 2]), torch.tensor([1, 1])
    assert prepare(row, col) is prepare(row, col) is prepare(row.detach(), col[:])


@pytest.mark.parametrize("layout", ["int64", "int32", "strided"])
def test_new_tensors_with_the_same_content_hit(layout):
    row, col = torch.randint(NODES, (2, 5000))
    assert prepare(row.clone(), col.clone()) is prepare(LAYOUTS[layout](row), LAYOUTS[layout](col))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "edit",
    [
        lambda row: row.fill_(2),
        lambda row: row[:1].fill_(2),
        lambda row: setattr(row, "data", torch.tensor([2, 2])),
        lambda row: row.data.fill_(2),
        lambda row: row.numpy().fill(2),
        lambda row: so.maximum(row, 2, out=row),
    ],
)
def test_an_edit_is_seen(mode, edit):
    with mode():
        row, col = torch.tensor([0, 2]), torch.tensor([1, 1])
        prepare(row, col)
        edit(row)
        assert prepare(row, col).arrays[0].tolist() == [2, 2]


@pytest.mark.parametrize("find", [pattern_in, pattern_behind])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("nnz", [1, 7, 67, 200_003])
def test_one_uncounted_edit_among_many_indices_is_seen(rng, find, layout, nnz):
    indices = [LAYOUTS[layout](each) for each in torch.randint(NODES, (2, nnz))]
    for place in {0, nnz - 1, *rng.integers(nnz, size=10)}:
        for edited in indices:
            find(*indices, "coo", (NODES, NODES))
            edited.data[place] = (edited[place] + 1) % NODES
            found = find(*indices, "coo", (NODES, NODES)).arrays
            assert np.array_equal(found, torch.stack(indices))


@pytest.mark.parametrize("place", [0, 501, 1002])
@pytest.mark.parametrize("change", [2**32, -(2**32), NODES, -NODES])
def test_an_index_out_of_range_is_refused_even_if_its_low_bits_hit(place, change):
    row, col = torch.randint(NODES, (2, 1003))
    prepare(row, col)
    col[place] += change
    with pytest.raises(ValueError, match=rf"col\[{place}\] is {col[place]}"):
        prepare(row, col)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("indptr", [[1, 1, 2], [0, 1, 1], [0, 3, 2], [0, 2], [], [0, -1, 2]])
def test_a_bad_indptr_is_refused(format, indptr):
    with pytest.raises(ValueError, match="indptr"):
        pattern_in(torch.tensor(indptr, dtype=torch.int64), torch.tensor([0, 1]), format, (2, 2))


def test_another_shape_is_checked_again():
    row, col = torch.tensor([0, 2]), torch.tensor([1, 1])
    prepare(row, col)
    with pytest.raises(ValueError, match="has 2 rows"):
        prepare(row, col, (2, 3))


def test_indices_stay_wide_where_the_shape_needs_it():
    row, col = torch.tensor([0, 2**40] * 9), torch.tensor([1, 1] * 9)
    assert prepare(row, col, (2**41, 2)).arrays[0].tolist() == row.tolist()
    assert prepare(row, col, (2**41, 2)) is prepare(row.clone(), col.int(), (2**41, 2))


def test_patterns_that_differ_in_one_index_are_both_kept():
    row, col = torch.randint(NODES, (2, 5000))
    other = col.clone()
    other[1] = (col[1] + 1) % NODES
    first, second = prepare(row, col), prepare(row, other)
    assert (prepare(row, col), prepare(row, other)) == (first, second)


def test_a_transposed_pattern_is_compared_in_its_own_orientation():
    row, col = torch.tensor([0, 2]), torch.tensor([1, 1])
    transposed = pattern_in(row, col, "coo", (3, 3)).T
    assert has_indices(transposed, col, row)
    assert not has_indices(transposed, row, col)


def test_forms_that_are_added_later_count_towards_the_limit(small_limit):
    graphs = torch.randint(NODES, (30, 2, 10_000))  # Their indices alone fit.
    tracemalloc.start()
    try:
        for step in range(3):
            for edges in graphs:
                prepared = prepared_in(*edges, "coo", (NODES, NODES))
                if step:
                    so.matmul(matrix_on(prepared.pattern.T, None), np.ones(NODES))
                    prepared.derived["weights"] = np.ones(50_000)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert small_limit / 2 < index_cache.cached_bytes() <= held < 1.4 * small_limit


def test_the_least_recently_used_goes_first(small_limit):
    favourite, forgotten, *others = torch.randint(NODES, (30, 2, 40_000))
    kept, dropped = weakref.ref(prepare(*favourite)), weakref.ref(prepare(*forgotten))
    for edges in others:
        prepare(*edges)
        assert prepare(*favourite) is kept()
    assert dropped() is None


def test_the_number_of_small_patterns_is_bounded():
    entries = [weakref.ref(prepare(*edges)) for edges in torch.randint(NODES, (1500, 2, 8))]
    assert 0 < sum(each() is not None for each in entries) <= 512


def test_a_pattern_over_the_limit_lasts_as_long_as_its_tensor(small_limit):
    edges = torch.randint(NODES, (2, 600_000))
    entries = weakref.ref(prepare(*edges))
    assert prepare(*edges) is entries()
    del edges
    assert entries() is None


def test_an_operators_pattern_outlasts_the_cache_and_goes_with_its_tensors():
    row, col = torch.tensor([0, 2]), torch.tensor([1, 1])
    entries = weakref.ref(pattern_behind(row, col, "coo", (3, 3)).entries)
    index_cache.clear()
    assert pattern_behind(row, col, "coo", (3, 3)).entries is entries()
    del row
    gc.collect()
    assert entries() is None


def finds_each_graph(graphs):
    return all(np.array_equal(prepare(*edges).arrays, edges) for _ in range(3) for edges in graphs)


def test_threads_each_get_their_own_pattern(small_limit):
    graphs = torch.randint(NODES, (40, 2, 20_000))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(finds_each_graph, [graphs[start : start + 25] for start in range(0, 20, 5)]))
    assert index_cache.cached_bytes() < 1.4 * small_limit


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_while_a_thread_uses_the_cache_can_use_it(small_limit):
    graphs = torch.randint(NODES, (40, 2, 20_000))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(finds_each_graph, graphs)
        child = multiprocessing.get_context("fork").Process(target=lambda: exit(not finds_each_graph(graphs)))
        child.start()
        child.join(60)
        child.kill()
        assert (child.exitcode, busy.result()) == (0, True)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_is_prepared_once_and_an_uncounted_edit_is_followed(layout):
    a, x = torch.eye(1000).to_sparse(layout=layout), torch.arange(1000.0)
    assert as_pattern(a, "a").entries is as_pattern(a.clone(), "a").entries
    assert so.mv(a, x).equal(x)
    columns = (a._indices()[1] if a.is_sparse else a.col_indices()).numpy()
    columns[501] = 7
    assert so.mv(a, x)[501] == 7
    columns[501] = 1000
    with pytest.raises(ValueError, match=r"x\.(col|indices)\[501\] is 1000"):
        so.mv(a, x)

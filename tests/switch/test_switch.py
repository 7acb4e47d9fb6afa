"""Turning the acceleration on and off."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from switch.counting import counted

import sparseops as so

A, X = sp.csr_array(np.arange(12.0).reshape(3, 4)), np.ones(4)


def methods():
    kinds = [kind for kind in vars(sp).values() if isinstance(kind, type)]
    return {
        (base, name): each
        for kind in kinds
        for base in kind.__mro__
        for name, each in vars(base).items()
        if callable(each)
    }


def is_on():
    with counted() as counts:
        assert (A @ X).tolist() == [6, 22, 38]
    return counts["taken"] == 1


def test_only_the_listed_methods_are_replaced_and_they_are_restored_exactly():
    before = methods()
    with so.accelerate():
        changed = {name for (kind, name), method in methods().items() if before.get((kind, name)) is not method}
        assert sp.csr_array.__matmul__.__name__ == "__matmul__"
        saved = pickle.dumps(A)
    assert changed == {"__matmul__", "__rmatmul__", "__mul__", "__rmul__", "sum_duplicates"}
    assert methods() == before
    assert saved == pickle.dumps(A)


def test_another_librarys_replacement_is_used_and_put_back(monkeypatch):
    monkeypatch.setattr(sp.csr_array, "__matmul__", theirs := lambda a, x: "theirs")
    with so.accelerate():
        assert A @ [1, 1, 1, 1] == "theirs"
    assert vars(sp.csr_array)["__matmul__"] is theirs


def test_blocks_nest_and_end_on_an_exception():
    with so.accelerate():
        with pytest.raises(ValueError, match="mismatch"), so.accelerate():
            A @ np.ones(5)
        assert is_on()
    assert not is_on()


def test_a_handle_serves_one_block_after_another():
    handle = so.accelerate()
    for _ in range(2):
        with handle:
            assert is_on()
        assert not is_on()


def test_handles_are_undone_in_any_order_and_any_number_of_times():
    first, second = so.accelerate(), so.accelerate()
    first.undo()
    first.undo()
    assert is_on()
    second.undo()
    assert not is_on()


def test_threads_switch_it_while_others_multiply():
    before = methods()

    def work(_):
        for _ in range(100):
            with so.accelerate():
                assert (A @ X).tolist() == [6, 22, 38]
            assert (X[:3] @ A).tolist() == [12, 15, 18, 21]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        with so.accelerate():
            assert pool.submit(is_on).result()
    assert methods() == before


def test_info_counts_products_and_small_ones_are_left(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    large, before = sp.eye_array(200_000, format="csr"), so.info()["accelerate"]
    with so.accelerate():
        large @ np.ones(200_000), A @ np.ones((4, 100_000)), sp.csr_matrix(A) * 2
        A @ X, A.dot(X), A @ A.T
    A @ X
    assert so.info()["accelerate"] == {"taken": before["taken"] + 2, "left": before["left"] + 3}


def test_products_that_would_gain_nothing_are_left(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    n = 100_000
    diagonal, band = (
        sp.eye_array(n, format="csr"),
        sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n), format="csr"),
    )
    wider = band @ band
    with so.accelerate():
        with counted() as slow:
            diagonal @ diagonal, np.ones((2, n)) @ band, band.T @ np.ones(n, complex)
        with counted() as fast:
            wider @ wider, band @ np.ones((n, 2)), np.ones(n) @ band, np.ones((8, n)) @ band
    assert (slow, fast) == ({"taken": 0, "left": 3}, {"taken": 4, "left": 0})


@pytest.mark.parametrize(
    ("value", "error"), [(0, ValueError), (2**40, ValueError), ("all", ValueError), (1.0, TypeError), (True, TypeError)]
)
def test_a_bad_count_is_refused_and_changes_nothing(value, error):
    with pytest.raises(error, match="blas_threads must be"):
        so.accelerate(blas_threads=value)
    assert not is_on()


def test_a_bad_threshold_is_refused(monkeypatch):
    monkeypatch.setenv("SPARSEOPS_ACCELERATE_THRESHOLD", "1e5")
    with pytest.raises(ValueError, match=r"SPARSEOPS_ACCELERATE_THRESHOLD .* '1e5'"):
        so.accelerate()


def test_it_needs_only_the_required_packages(python):
    script = """
        import sys
        import sparseops as so

        print("scipy" in sys.modules)
        with so.accelerate(), so.accelerate(blas_threads=1):
            import numpy as np, scipy.sparse

            scipy.sparse.eye_array(3, format="csr") @ np.ones(3)
        print(so.info()["accelerate"]["taken"])
    """
    assert python(script).split() == ["False", "1"]


def test_a_library_is_covered_from_the_moment_that_it_is_imported(python):
    script = """
        import sys
        import numpy as np, sparseops as so

        finders = list(sys.meta_path)
        with so.accelerate():
            print(sorted({"scipy", "sklearn", "torch", "torch_geometric", "joblib"} & set(sys.modules)))
            import scipy.sparse

            scipy.sparse.eye_array(3, format="csr") @ np.ones(3)
        print(so.info()["accelerate"]["taken"], type(scipy.sparse.__spec__.loader).__name__, sys.meta_path == finders)
    """
    assert python(script) == "[]\n1 SourceFileLoader True"


def test_one_handle_serves_nested_blocks():
    with so.accelerate() as handle:
        with handle:
            pass
        assert is_on()
    assert not is_on()


def test_a_method_that_was_kept_is_scipys_own_once_it_is_off():
    with so.accelerate():
        kept = A.__matmul__
    with counted() as counts:
        assert kept(X).tolist() == [6, 22, 38]
    assert counts == {"taken": 0, "left": 0}


def test_a_replacement_that_is_made_while_it_is_on_stays():
    with so.accelerate():
        sp.csr_array.__matmul__ = theirs = lambda a, x: "theirs"
    assert sp.csr_array.__matmul__ is theirs
    del sp.csr_array.__matmul__


def test_a_model_is_sent_to_the_functions_that_take_one():
    with pytest.raises(TypeError, match=r"pyg\.accelerate\(model\).*sparsify\(model\)"):
        so.accelerate(object())
    assert not is_on()


def test_a_signal_handlers_error_reaches_the_caller():
    def expire(*_):
        raise ValueError("deadline")

    a, previous = sp.csr_array(np.ones((400, 400))), signal.signal(signal.SIGVTALRM, expire)
    try:
        with so.accelerate(), pytest.raises(ValueError, match="deadline"):  # noqa: PT012
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            for _ in range(100):
                a @ a
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("library", ["pickle", "cloudpickle"])
def test_a_replaced_method_pickles_by_scipys_name(library):
    dumps = pytest.importorskip(library).dumps
    with so.accelerate(blas_threads=None):
        pickled = dumps((A.__matmul__, sp.csr_array.__matmul__))
    assert b"sparseops" not in pickled
    bound, unbound = pickle.loads(pickled)
    assert bound(X).tolist() == unbound(A, X).tolist() == [6, 22, 38]

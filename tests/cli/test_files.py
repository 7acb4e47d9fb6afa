import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from sparseops._cli.bench.files import read_matrix

BANNER = "%%MatrixMarket matrix "
GENERAL = BANNER + "coordinate real general\n% a comment\n2 3 3\n1 1 1.5\n2 3 -2e1\n2 1 4\n"
DENSE = [[1.5, 0, 0], [4, 0, -20]]

READABLE = {
    "general": (GENERAL, DENSE, "float64"),
    "crlf": (GENERAL.replace("\n", "\r\n"), DENSE, "float64"),
    "blank lines": (GENERAL.replace("\n", "\n\n"), DENSE, "float64"),
    "no final newline": (GENERAL.rstrip(), DENSE, "float64"),
    "upper case": (GENERAL.upper().replace("MATRIXMARKET", "MatrixMarket"), DENSE, "float64"),
    "symmetric": (BANNER + "coordinate real symmetric\n2 2 2\n1 1 2\n2 1 3\n", [[2, 3], [3, 0]], "float64"),
    "skew": (BANNER + "coordinate real skew-symmetric\n2 2 1\n2 1 3\n", [[0, -3], [3, 0]], "float64"),
    "hermitian": (BANNER + "coordinate complex hermitian\n2 2 1\n2 1 3 4\n", [[0, 3 - 4j], [3 + 4j, 0]], "complex128"),
    "pattern": (BANNER + "coordinate pattern general\n1 2 1\n1 2\n", [[0, 1]], "float32"),
    "integer": (BANNER + f"coordinate integer general\n1 2 1\n1 1 {2**53 + 1}\n", [[2**53 + 1, 0]], "int64"),
    "duplicates": (BANNER + "coordinate real general\n1 1 2\n1 1 2\n1 1 3\n", [[5]], "float64"),
    "array": (BANNER + "array real general\n2 2\n1\n2\n0\n4\n", [[1, 0], [2, 4]], "float64"),
    "not finite": (BANNER + "coordinate real general\n2 1 2\n1 1 inf\n2 1 nan\n", [[np.inf], [np.nan]], "float64"),
    "no entries": (BANNER + "coordinate real general\n2 3 0\n", np.zeros((2, 3)), "float32"),
    "no rows": (BANNER + "coordinate real general\n0 0 0\n", np.zeros((0, 0)), "float32"),
}


def npz(format="csr", shape=(2, 2), **arrays):
    stream = io.BytesIO()
    np.savez(
        stream, format=format, shape=shape, **({"data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]} | arrays)
    )
    return stream.getvalue()


def npy():
    stream = io.BytesIO()
    np.save(stream, np.eye(2))
    return stream.getvalue()


UNREADABLE = {
    "empty.mtx": (b"", "%%MatrixMarket"),
    "banner.mtx": (GENERAL.upper().encode(), "%%MatrixMarket, in that case"),
    "short.mtx": (GENERAL[:-6].encode(), "Truncated"),
    "zero-based.mtx": (GENERAL.replace("1 1 1.5", "0 0 1.5").encode(), "out of bounds"),
    "huge.mtx": (GENERAL.replace("2 3 3", f"{10**12} {10**12} 3").encode(), "GB"),
    "short.mtx.gz": (gzip.compress(GENERAL.encode())[:-20], "ended before"),
    "short.npz": (npz()[:200], "not a zip file"),
    "array.npz": (npy(), "one dense array"),
    "index.npz": (npz(indices=[0, 10**9]), "indices[1] is 1000000000"),
    "negative.npz": (npz("csc", indices=[-5, 0]), "indices[0] is -5"),
    "indptr.npz": (npz(indptr=[0, 10**9, 0]), "indptr must never fall"),
    "block.npz": (npz("bsr", (4, 4), data=np.ones((2, 2, 2)), indices=[0, 3]), "indices[1] is 3"),
    "coo.npz": (npz("coo", row=[0, 9], col=[0, 1]), "exceeds"),
    "huge.npz": (npz(shape=(2, 2**62)), "GB"),
}


@pytest.mark.parametrize("kind", READABLE)
def test_matrix_market_gives_the_right_matrix_and_results(results, tmp_path, kind):
    text, dense, dtype = READABLE[kind]
    file = tmp_path / "m.mtx"
    file.write_bytes(text.encode())
    np.testing.assert_array_equal(read_matrix(str(file), 1).toarray(), np.array(dense, dtype), strict=True)
    rows = results(file, "--suite", "products,graph", "--width", 4)["results"]
    assert (len(rows), rows[0]["input"], rows[0]["case"]) == (14, "m.mtx", dtype)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format_of_save_npz(tmp_path, format, kind):
    scipy.sparse.save_npz(tmp_path / "m.npz", getattr(scipy.sparse, f"{format}_{kind}")(np.array(DENSE)))
    assert read_matrix(str(tmp_path / "m.npz"), 1).toarray().tolist() == DENSE


def test_gzip(tmp_path):
    (tmp_path / "m.mtx.gz").write_bytes(gzip.compress(GENERAL.encode()))
    assert read_matrix(str(tmp_path / "m.mtx.gz"), 1).toarray().tolist() == DENSE


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_file_gets_one_line(bench, tmp_path, name):
    content, cause = UNREADABLE[name]
    (tmp_path / name).write_bytes(content)
    done = bench(tmp_path / name)
    (line,) = done.errors
    assert (done.status, done.out) == (1, "")
    assert line.startswith(f"sparseops: cannot read {tmp_path / name}: ")
    assert cause in line


@pytest.mark.parametrize("text", [GENERAL + "\0", GENERAL.rstrip() + "e", BANNER + "array real general\n0 3\n1\n"])
def test_files_that_crash_scipy_do_not_crash_the_command(bench, tmp_path, text):
    (tmp_path / "m.mtx").write_text(text)
    done = bench(tmp_path / "m.mtx", "--suite", "products")
    assert len(done.errors) == done.status <= 1  # Another version of SciPy may read them.


def test_each_bad_file_is_named_before_any_work(bench, tmp_path):
    (tmp_path / "good.mtx").write_text(GENERAL)
    done = bench(tmp_path / "good.mtx", tmp_path, tmp_path / "missing.npz")
    assert done.out == ""
    assert [line.rpartition(": ")[2] for line in done.errors] == ["Is a directory", "No such file or directory"]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("save", [pickle.dumps, lambda item: npz(data=np.array([item, item]))])
def test_nothing_is_unpickled(bench, tmp_path, save):
    (tmp_path / "m.npz").write_bytes(save(Touches(tmp_path / "touched")))
    assert "pickled data is never loaded" in bench(tmp_path / "m.npz").errors[0]
    assert not (tmp_path / "touched").exists()


def test_file_after_json_is_an_input(bench, tmp_path):
    (tmp_path / "m.mtx").write_text(GENERAL)
    assert '"input": "m.mtx"' in bench("--suite", "products", "--json", tmp_path / "m.mtx").out
    assert (tmp_path / "m.mtx").read_text() == GENERAL


def test_complex_file_stays_complex_at_a_chosen_precision(results, tmp_path):
    (tmp_path / "m.mtx").write_text(READABLE["hermitian"][0])
    assert results(tmp_path / "m.mtx", "--suite", "products", "--dtype", "float32")["results"][0]["case"] == "complex64"


def test_real_matrices(results, shared):
    files = [
        shared / "data" / name for name in ("young1c.mtx", "lp_e226.mtx", "n3c4-b4.mtx", "494_bus.mtx", "cora.npz")
    ]
    found = results(*files, "--suite", "products,graph")
    assert found["inputs"]["cora.npz"] == {"shape": [2708, 2708], "nnz": 10556}
    assert {each["cases"] for each in found["summary"] if each["operation"] in ("mv", "attention")} == {5}

import bz2
import gzip
import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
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
    "upper case": (GENERAL.upper(), DENSE, "float64"),
    "byte order mark": ("\ufeff" + GENERAL, DENSE, "float64"),
    "plus signs": (GENERAL.replace("1 1 1.5", "+1 1 +1.5"), DENSE, "float64"),
    "comments among entries": (GENERAL.replace("2 1 4", " % Gr\xf6\xdfe\n\t2\t1  4. "), DENSE, "float64"),
    "symmetric": (BANNER + "coordinate real symmetric\n2 2 2\n1 1 2\n2 1 3\n", [[2, 3], [3, 0]], "float64"),
    "skew": (BANNER + "coordinate real skew-symmetric\n2 2 1\n2 1 3\n", [[0, -3], [3, 0]], "float64"),
    "hermitian": (BANNER + "coordinate complex hermitian\n2 2 1\n2 1 3 4\n", [[0, 3 - 4j], [3 + 4j, 0]], "complex128"),
    "pattern": (BANNER + "coordinate pattern general\n1 2 1\n1 2\n", [[0, 1]], "float32"),
    "integer": (BANNER + f"coordinate integer general\n1 2 1\n1 1 {2**53 + 1}\n", [[2**53 + 1, 0]], "int64"),
    "whole numbers from R": (
        BANNER + "coordinate integer general\n1e+00 2 2e0\n1 1 1e+05\n1 2e+00 -1.5e+07\n",
        [[100_000, -15_000_000]],
        "int64",
    ),
    "whole numbers from a spreadsheet": (
        BANNER + f"coordinate integer general\n1.00 2.00 2.00\n1.0\t1.\t1.00E+05\n1\t2\t{2**53 + 1}.0\n",
        [[100_000, 2**53 + 1]],
        "int64",
    ),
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


def tar(text):
    stream, member = io.BytesIO(), tarfile.TarInfo("m/m.mtx")
    member.size = len(text)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


def edited(old, new):
    return GENERAL.replace(old, new).encode()


def npy():
    stream = io.BytesIO()
    np.save(stream, np.eye(2))
    return stream.getvalue()


UNREADABLE = {
    "empty.mtx": (b"", "it is empty"),
    "no-banner.mtx": (GENERAL.partition("\n")[2].encode(), "line 1 must be like '%%MatrixMarket"),
    "field.mtx": (edited("real", "float"), "line 1 has 'float' where it needs real or"),
    "utf-16.mtx": (GENERAL.encode("utf-16"), "not ASCII or UTF-8 text"),
    "compressed.mtx": (gzip.compress(GENERAL.encode()), "does not end in .gz"),
    "suitesparse.tar.gz": (tar(GENERAL), "it is a tar archive"),
    "comma.mtx": (edited("1.5", "1,5"), "line 4 has '1,5' for its value"),
    "fortran.mtx": (edited("1.5", "0.15D+01"), "line 4 has '0.15D+01' for its value"),
    "percent.mtx": (edited("-2e1", "20%"), "line 5 has '20%' for its value"),
    "exponent.mtx": ((BANNER + "coordinate integer general\n1 1 1\n1 1 1e-05\n").encode(), "line 3 has '1e-05'"),
    "nearly.mtx": (edited("2 1 4", "2 1.00000000000000001 4"), "line 6 has '1.00000000000000001' for its column"),
    "overflow.mtx": (edited("2 1 4", "2 1e19 4"), "line 6 has '1e19' for its column"),
    "late.mtx": (GENERAL.encode() + b"1 1.0 2\n" * 5000 + b"\n1 1_0 2\n", "line 5008 has '1_0' for its column"),
    "fraction.mtx": (edited("real", "integer"), "line 4 has '1.5' for its value, which must be a 64-bit integer"),
    "index.mtx": (edited("2 1 4", "2 1.5 4"), "line 6 has '1.5' for its column"),
    "extra.mtx": (edited("2 1 4", "2 1 4 7"), "line 6 must hold 3 numbers"),
    "values.mtx": (edited("real", "pattern"), "line 4 must hold 2 numbers"),
    "zero-byte.mtx": (GENERAL.encode() + b"\0", "line 7 must hold 3 numbers"),
    "cut-number.mtx": (edited("4\n", "4e"), "line 6 has '4e'"),
    "no-sizes.mtx": (GENERAL.partition("2 3 3")[0].encode(), "ends before its size line"),
    "negative.mtx": (edited("2 3 3", "-2 3 3"), "negative number"),
    "short.mtx": (GENERAL[:-6].encode(), "calls for 3 entries, but 2 follow. Is the file cut short?"),
    "long.mtx": ((BANNER + "array real general\n0 3\n1\n").encode(), "calls for 0 entries, but 1 follow"),
    "zero-based.mtx": (edited("1 1 1.5", "0 0 1.5"), "entry 1 is at row 0, column 0, outside the 2 x 3 matrix"),
    "oblong.mtx": (edited("general", "symmetric"), "calls it symmetric, but it is 2 x 3"),
    "whole.mtx": ((BANNER + "coordinate pattern symmetric\n3 3 2\n1 3\n3 1\n").encode(), "both (3, 1) and (1, 3)"),
    "huge.mtx": (edited("2 3 3", f"{10**12} {10**12} 3"), "GB"),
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


@pytest.mark.parametrize(
    ("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress), ("GZ", gzip.compress), ("Bz2", bz2.compress)]
)
def test_compressed_file_with_a_comment_in_latin_1(tmp_path, suffix, compress):
    (file := tmp_path / f"m.mtx.{suffix}").write_bytes(compress(GENERAL.replace("comment", "\xe9").encode("latin-1")))
    assert read_matrix(str(file), 1).toarray().tolist() == DENSE


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("unit", [1, 0.5, 1 + 2j])
def test_what_scipy_writes_is_read_back(tmp_path, layout, symmetry, unit):
    a = np.random.default_rng(0).integers(-2, 3, (5, 5)) * unit
    a = {"general": a[:3], "symmetric": a + a.T, "skew-symmetric": a - a.T, "hermitian": a + a.conj().T}[symmetry]
    scipy.io.mmwrite(tmp_path / "m.mtx", layout(a), symmetry=symmetry)
    matrix = read_matrix(str(tmp_path / "m.mtx"), 1)
    np.testing.assert_array_equal(matrix.toarray(), a, strict=True)
    assert matrix.nnz == np.count_nonzero(a)


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_file_gets_one_line(bench, tmp_path, name):
    content, cause = UNREADABLE[name]
    (tmp_path / name).write_bytes(content)
    done = bench(tmp_path / name)
    (line,) = done.errors
    assert (done.status, done.out) == (1, "")
    assert line.startswith(f"sparseops: cannot read {tmp_path / name}: ")
    assert cause in line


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


def test_real_files_are_read_as_scipy_reads_them(shared):
    files = sorted((shared / "data").glob("*.mtx*"))
    assert files
    for file in files:
        assert (read_matrix(str(file), 1) != scipy.sparse.csr_array(scipy.io.mmread(file))).nnz == 0

"""`sparseops run`, beside `python` itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sparseops as so

DESCRIBES_ITSELF = """
import atexit, os, pickle, sys
import neighbour

class Own: ...

if __name__ == "__main__":
    print(sys.argv, sys.path[0], __file__, sys.stdin.read(), len(pickle.dumps(Own())), __spec__ and __spec__.name)
    atexit.register(print, "at exit")
    sys.exit(3)
"""
MULTIPLIES = """
import multiprocessing
import numpy as np, scipy.sparse, sparseops

def multiply(n):
    return (scipy.sparse.eye_array(n, format="csr") @ np.ones(n)).sum()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(multiply(200_000), pool.apply(multiply, [5]), sparseops.info()["accelerate"])
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(so.__file__).parents[1])}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, input="typed", capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize("program", [["folder/job.py"], ["-m", "job"]])
def test_a_program_sees_what_python_would_show_it(python, tmp_path, program):
    folder = tmp_path if "-m" in program else tmp_path / "folder"
    folder.mkdir(exist_ok=True)
    (folder / "job.py").write_text(DESCRIBES_ITSELF)
    (folder / "neighbour.py").touch()
    arguments = [*program, "-m", "--help", "--", "--version", "a b", ""]
    assert python("-m", "sparseops", "run", *arguments) == (expected := python(*arguments))
    assert expected[0] == 3


@pytest.mark.parametrize("text", ["import missing", "def f(:", "raise BrokenPipeError"])
def test_a_failure_is_reported_as_python_would(python, tmp_path, text):
    (tmp_path / "job.py").write_text(text)
    assert python("-m", "sparseops", "run", "job.py") == python("job.py")


def test_its_products_are_taken_and_it_can_spawn_workers(python, tmp_path):
    (tmp_path / "job.py").write_text(MULTIPLIES)
    assert python("-m", "sparseops", "run", "job.py") == (0, "200000.0 5.0 {'taken': 1, 'left': 0}\n", "")


@pytest.mark.parametrize(
    ("program", "line"),
    [
        (["job.py"], "cannot run job.py: No such file or directory"),
        (["-m", "job"], "cannot run job: No module named job"),
    ],
)
def test_a_missing_program_gets_one_line(python, program, line):
    assert python("-m", "sparseops", "run", *program) == (1, "", f"sparseops: {line}\n")


def test_a_program_must_be_named(command):
    done = command("run", "-m")
    assert done.status == 2
    assert "name a script" in done.err

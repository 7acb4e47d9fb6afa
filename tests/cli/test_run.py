"""`sparseops run` behaves as `python` itself does."""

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
    def run(*arguments, path=()):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, Path(so.__file__).parents[1]]))}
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


FAILURES = ["import missing", "def f(:", "raise BrokenPipeError", "raise KeyboardInterrupt", "raise SystemExit('why')"]


@pytest.mark.parametrize("text", FAILURES)
def test_a_failure_is_reported_as_python_would(python, tmp_path, text):
    (tmp_path / "job.py").write_text(text)
    assert python("-m", "sparseops", "run", "job.py") == python("job.py")


SCRIPTS = {
    "state": """
import os, sys
print(sorted(sys.modules), sys.path, sorted(os.environ.items()), sys.flags, list(globals()), type(__loader__))
""",
    "order of exit": """
import atexit, threading, time, traceback
atexit.register(lambda: print("handler", Late))
threading.Thread(target=lambda: time.sleep(0.05) or print("thread")).start()
class Late: ...
traceback.print_stack()
""",
    "own modules": """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import resource
import scipy.sparse, threadpoolctl
import statistics, mmap
print(resource.mine, statistics.mine, mmap.mine, {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"})
""",  # noqa: E501
    "a library's error": """
import warnings, scipy.sparse as sp
sp.csr_array((2, 2))[0, 0] = 1
print(sp.__spec__.loader.__class__, sp.__loader__.__class__)
raise RuntimeError
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.parametrize("program", [["folder/job.py"], ["-m", "job"], ["folder"]], ids=["script", "module", "folder"])
def test_scripts_behave_the_same_both_ways(python, tmp_path, name, program):
    (tmp_path / "folder").mkdir()
    for path in ("job.py", "folder/job.py", "folder/__main__.py"):
        (tmp_path / path).write_text(SCRIPTS[name])
    for own in ("resource", "statistics", "mmap"):
        (tmp_path / f"folder/{own}.py").write_text("mine = 1")
    assert python("-m", "sparseops", "run", *program) == python(*program)


@pytest.mark.parametrize("flag", ["-O", "-E", "-Werror"])
def test_pythons_flags_and_own_sitecustomize_hold(python, tmp_path, flag):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("")
    (tmp_path / "job.py").write_text(
        "import os, sys; print(__debug__, sys.warnoptions, sys.path, os.environ['PYTHONPATH'])\n"
        "print(sys.modules.get('sitecustomize'))"
    )
    expected = python(flag, "job.py", path=[tmp_path / "site"])
    assert python(flag, "-m", "sparseops", "run", "job.py", path=[tmp_path / "site"]) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("print('done')", "Nothing was sped up"),
        ("import numpy as np, scipy.sparse as sp; sp.eye_array(10**5).tolil() @ np.ones(10**5); print('done')", "LIL"),
    ],
)
def test_the_report_comes_last_on_standard_error(python, tmp_path, text, words):
    (tmp_path / "job.py").write_text(
        f"import atexit, sys; atexit.register(sys.stderr.write, 'bye\\n')\n{text}\nexit(4)"
    )
    status, out, err = python("-m", "sparseops", "run", "--report", "job.py")
    assert (status, out, err[:4]) == (4, "done\n", "bye\n")
    assert words in err
    assert "% of the run" in err.splitlines()[-1]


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

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sparseops as so

SETTINGS = ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "SPARSEOPS_ISA")


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new interpreter that must end well, and returns what it printed. Keywords are variables."""

    def run(script, **variables):
        environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        folders = (Path(so.__file__).parents[1], Path(__file__).parents[1], os.environ.get("PYTHONPATH", "."))
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), **variables}
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def two_threads():
    before = so.get_num_threads()
    so.set_num_threads(2)
    yield
    so.set_num_threads(before)

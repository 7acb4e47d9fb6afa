"""The bundle's script, on a project of a few tests that end in every way."""

import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path

import pytest

TESTS = {
    "crashes": "import os; os.abort()",
    "fails": "assert 2 + 2 == 5",
    "imports_a_carried_package": "import carried",
}


@pytest.fixture
def bundle(tmp_path):
    files = {
        "project/sparseops/__main__.py": "",
        f"project/sparseops/kernels{sysconfig.get_config_var('EXT_SUFFIX')}": "",
        "project/conftest.py": "def pytest_addoption(parser): parser.addoption('--no-skip', action='store_true')",
        "project/pytest.ini": "",
        "project/sparseops/__init__.py": "",
        "project/tests/gpu_bundle/resuming.py": Path(__file__).with_name("resuming.py").read_text(),
    }
    for name, body in TESTS.items():
        files[f"project/tests/test_{name}.py"] = f"import pytest\n@pytest.mark.cuda\ndef test():\n    {body}\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "wheels").mkdir()
    for package, text in (("carried", ""), ("pytest", "raise ImportError")):
        with zipfile.ZipFile(tmp_path / "wheels" / f"{package}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{package}.py", text)
    shutil.copy(Path(__file__).with_name("run.py"), tmp_path / "run")
    return tmp_path


def run(bundle, *arguments):
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([sys.executable, "run", *arguments], cwd=bundle, env=environment, capture_output=True)


def verdicts(report):
    return {name: verdict for verdict, name in re.findall(r"^=== (.+?) +\d+ s  (.*)", report, re.MULTILINE)}


def test_a_step_goes_on_past_failures(bundle):
    assert run(bundle, "test").returncode == 1
    report = (bundle / "reports" / "test.txt").read_text()
    assert [verdicts(report)[f"GPU tests/test_{name}.py"] for name in TESTS] == ["FAILED", "FAILED", "passed"]
    assert "(2 + 2) == 5" in report


def test_a_step_ends_at_its_deadline_and_keeps_the_output(bundle):
    script = runpy.run_path(str(bundle / "run"))
    job, step = script["Job"], script["Step"](bundle / "report", time.monotonic() + 2)
    step.run(
        [job("absent", ["no-such-tool"]), job("hangs", ["sh", "-c", "expr 6 + 7; sleep 600"]), job("late", ["true"])]
    )
    report = step.report.read_text()
    assert verdicts(report) == {"absent": "FAILED", "hangs": "OUT OF TIME", "late": "NOT STARTED"}
    assert "\n13\n" in report
    assert not step.passed


INTERRUPTED = """
import pathlib, time, pytest

@pytest.mark.parametrize("name", ["a", "ab", "abc"])
def test(name):
    with open("started", "a") as file:
        print(name, file=file)
    if name == "ab" and not pathlib.Path("second").exists():
        pathlib.Path("cut").touch()
        time.sleep(600)
"""


def test_a_resumed_step_runs_only_what_has_not_passed(bundle, monkeypatch):
    (project := bundle / "project").joinpath("tests/test_slow.py").write_text(INTERRUPTED)
    monkeypatch.setenv("PYTHONPATH", str(project / "tests"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    script, wait = runpy.run_path(str(bundle / "run")), subprocess.Popen.wait
    commands = {"quick": ["true"], "fails": ["false"], "slow": [*script["RESUMABLE_PYTEST"], "tests/test_slow.py"]}
    jobs = [script["Job"](*each) for each in commands.items()]

    def until_cut(process, timeout=None):
        """Time runs out as the second test starts, however slow the machine is."""
        while timeout and process.poll() is None and not (project / "cut").exists():
            time.sleep(0.02)
        return wait(process, timeout and 0)

    def verdicts_of_a_run(resume):
        step = script["Step"](bundle / "report.txt", time.monotonic() + 100, resume=resume)
        earlier = step.report.read_text()
        step.run(jobs)
        return list(verdicts(step.report.read_text().removeprefix(earlier)).items())

    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "wait", until_cut)
        assert verdicts_of_a_run(True) == [("quick", "passed"), ("fails", "FAILED"), ("slow", "OUT OF TIME")]
    (project / "second").touch()
    assert verdicts_of_a_run(True) == [("slow", "passed"), ("fails", "FAILED")]
    assert (project / "started").read_text().split() == ["a", "ab", "ab", "abc"]
    del jobs[-1]
    assert verdicts_of_a_run(False) == [("quick", "passed"), ("fails", "FAILED")]


def test_a_sanitizers_fault_counts_in_a_job_that_runs_out_of_time(bundle):
    script, fault = runpy.run_path(str(bundle / "run")), "=========     at mv_float32+0x70"
    step = script["Step"](bundle / "report", time.monotonic() + 1)
    step.run([script["Job"]("memcheck", ["sh", "-c", f"echo '{fault}'; sleep 600"])])
    assert step.verdicts == {"FAILED"}


def test_a_bundle_for_another_python_is_refused(bundle):
    next(bundle.glob("project/sparseops/kernels*")).unlink()
    assert b"this bundle was not built for" in run(bundle, "test").stderr
    assert not (bundle / "reports").exists()

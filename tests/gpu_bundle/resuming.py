"""A pytest plugin that lets a run go on where another was cut off: -p gpu_bundle.resuming

The variable PASSED_TESTS names a file. The tests that it lists are left out, and each that passes is added.
"""

import os
from pathlib import Path

import pytest

LIST = Path(os.environ["PASSED_TESTS"])
_earlier, _failed = set(LIST.read_text().splitlines()), set()


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in _earlier])
    items[:] = [item for item in items if item.nodeid not in _earlier]


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)
    elif report.when == "teardown" and report.nodeid not in _failed:
        with LIST.open("a") as file:
            file.write(f"{report.nodeid}\n")


def pytest_sessionfinish(session, exitstatus):
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and _earlier:
        session.exitstatus = pytest.ExitCode.OK

"""A pytest plugin for other projects' tests, which prove nothing unless their products reach our kernels."""

import pytest

import sparseops as so


def pytest_sessionfinish(session):
    counts = so.info()["accelerate"]
    print(f"\nsparseops took {counts['taken']} calls, and left {counts['left']}")
    if not counts["taken"]:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

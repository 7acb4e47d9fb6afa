import pytest
from reliability.conftest import python, two_threads  # noqa: F401


@pytest.fixture(autouse=True)
def _no_threshold(monkeypatch):
    monkeypatch.setenv("SPARSEOPS_ACCELERATE_THRESHOLD", "0")

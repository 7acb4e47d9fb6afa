import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torch_geometric")


@pytest.fixture(autouse=True)
def _seeded_with_no_threshold(monkeypatch):
    monkeypatch.setenv("SPARSEOPS_ACCELERATE_THRESHOLD", "0")
    torch.manual_seed(0)

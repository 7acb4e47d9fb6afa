import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request):
    """Runs a test with tensors on each device."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)

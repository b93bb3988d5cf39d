import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, embedded):
    if request.param == "cuda" and not any(worker.gpus for worker in embedded.client.workers()):
        pytest.skip("This machine has no GPU that XGBoost can use")
    return request.param


@pytest.fixture
def ranks(device, embedded):
    """Two, unless there is only one GPU: ranks never share one."""
    return 2 if device == "cpu" else min(2, sum(each.gpus for each in embedded.client.workers()))

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.param

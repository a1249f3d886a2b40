import contextlib

import pytest

import credit_numba as credit
from tests.support.routes import numpy_route


@pytest.fixture(params=["numpy", "simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def route(request):
    with {"numpy": numpy_route, "simulator": credit.simulate, "gpu": contextlib.nullcontext}[request.param]():
        yield

import math
import os

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

import credit_numba as credit
from credit_numba.dispatch.placement import Simulated
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.gpu.device import open_device
from credit_numba.rowwise import compile as compiler
from credit_numba.rowwise.ir.verify import verify
from credit_numba.rowwise.runtime import streaming, tuned

compiler.observers.append(verify)

# The backend fixture holds no state between examples, and a first example may compile.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (driver.device_count() and open_device(0).limits.has_clusters):
        pytest.skip("needs a CUDA GPU with clusters (sm_90 or later)")


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """Run the test on each backend. Neither lets a row op take the NumPy route."""
    if request.param == "gpu":
        yield request.param
    else:
        with credit.simulate(seed=1):
            yield request.param


@pytest.fixture
def assembled(monkeypatch):
    """Also compile and link whatever the test simulates, so that CI covers the GPU side of its source."""
    bind, architectures = Simulated.bind, ["sm_90", "sm_120"]

    def bind_and_assemble(self, source, launch, arguments):
        for arch in architectures:
            assert compile_kernel(source, arguments, arch).cubin.startswith(b"\x7fELF")
        return bind(self, source, launch, arguments)

    monkeypatch.setattr(Simulated, "bind", bind_and_assemble)
    return architectures


@pytest.fixture
def assembled_once(assembled):
    """For large kernels of plain arithmetic, which are slow to compile."""
    assembled.remove("sm_120")


@pytest.fixture(autouse=True)
def own_settings(request):
    with pytest.MonkeyPatch.context() as patch:  # not `monkeypatch`, which a test may undo
        # Tests share their kernels, but none runs a schedule that another has tuned.
        patch.setattr(tuned, "_FORMAT", request.node.nodeid)
        # Tests pass large NumPy arrays to give a kernel a large batch, which streaming would cut up.
        if not request.node.get_closest_marker("streams"):
            patch.setattr(streaming, "LEAST_BYTES", math.inf)
        yield


@pytest.fixture(autouse=True, scope="session")
def own_data_folder(tmp_path_factory):
    """No test reads or replaces the user's calibration or kernels."""
    folder = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        # A run's processes share their compiled kernels, but no run sees another's.
        shared = tmp_path_factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else folder
        patch.setenv("CREDIT_NUMBA_CACHE", str(shared / "kernels"))
        patch.setattr(platformdirs, "user_data_path", lambda *arguments, **keywords: folder)
        yield

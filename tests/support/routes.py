import contextlib
import warnings

import pytest

from credit_numba.gpu import driver


@contextlib.contextmanager
def numpy_route():
    """For wide checks of what is traced. It compiles nothing, and so tests no kernel."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setattr(driver, "device_count", lambda: 0)
        warnings.filterwarnings("ignore", "credit_numba found no CUDA GPU")
        yield


@pytest.fixture(autouse=True)
def without_kernels():
    """Importing this puts a whole test file on the NumPy route."""
    with numpy_route():
        yield

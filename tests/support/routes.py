import contextlib

import pytest

from credit_numba.gpu import driver


@contextlib.contextmanager
def numpy_route():
    """For wide checks of what is traced. It compiles nothing, and so tests no kernel."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "device_count", lambda: 0)
        yield


@pytest.fixture(autouse=True)
def without_kernels():
    """Importing this puts a whole test file on the NumPy route."""
    with numpy_route():
        yield

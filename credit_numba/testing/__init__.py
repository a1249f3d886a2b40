"""Property-based checks of row functions and kernels against NumPy, on the simulator or a GPU."""

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError("credit_numba.testing needs Hypothesis; run pip install hypothesis") from error

from credit_numba.testing import strategies
from credit_numba.testing.arguments import In, InOut, Out
from credit_numba.testing.compare import assert_close
from credit_numba.testing.kernels import check_kernel
from credit_numba.testing.row_functions import check_rowwise

__all__ = ["In", "InOut", "Out", "assert_close", "check_kernel", "check_rowwise", "strategies"]

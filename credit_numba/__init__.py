"""Thread block clusters for Numba-CUDA: NumPy row functions and kernels at memory bandwidth."""

from credit_numba import numba_import  # noqa: F401 (before anything that imports Numba)

# isort: split
from credit_numba import ops
from credit_numba.dispatch.jit import jit
from credit_numba.errors import CreditError, DeadlockError, RaceError
from credit_numba.intrinsics.definition import intrinsic
from credit_numba.namespaces import block, cluster, convert, fence, grid, mbarrier, memory, warp
from credit_numba.ops.head import linear_head
from credit_numba.rowwise.control.custom import custom_grad
from credit_numba.rowwise.control.generator import default_rng
from credit_numba.rowwise.control.loops import fori_loop, while_loop
from credit_numba.rowwise.decorator import rowwise
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.gradients import grad, value_and_grad
from credit_numba.rowwise.schedule import Schedule
from credit_numba.sim import simulate
from credit_numba.version import __version__ as __version__

__all__ = [
    "CreditError",
    "DeadlockError",
    "RaceError",
    "Schedule",
    "block",
    "cluster",
    "columns",
    "convert",
    "custom_grad",
    "default_rng",
    "fence",
    "fori_loop",
    "grad",
    "grid",
    "intrinsic",
    "jit",
    "linear_head",
    "mbarrier",
    "memory",
    "ops",
    "rowwise",
    "simulate",
    "stop_gradient",
    "value_and_grad",
    "warp",
    "while_loop",
]

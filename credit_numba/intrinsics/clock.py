"""The GPU's wall clock."""

from numba.cuda import types

from credit_numba.intrinsics.definition import intrinsic
from credit_numba.intrinsics.machine import thread


@intrinsic(types.int64(), "mov.u64 $0, %globaltimer;")
def nanoseconds() -> int:
    """The same on every multiprocessor. Before sm_90 it moves in steps of about a microsecond."""
    return thread().nanoseconds()

"""The two ends of a programmatic dependent launch."""

from numba.cuda import types

from credit_numba.intrinsics.definition import intrinsic
from credit_numba.intrinsics.machine import thread


@intrinsic(types.void(), "griddepcontrol.wait;")
def wait_for_previous_kernel() -> None:
    """Wait until earlier work on the stream has ended, and its writes can be read."""
    thread().wait_for_previous_kernel()


@intrinsic(types.void(), "griddepcontrol.launch_dependents;")
def let_next_kernel_start() -> None:
    """Let the next kernel start, if it is a dependent launch, once every block has called this or ended."""
    thread().let_next_kernel_start()

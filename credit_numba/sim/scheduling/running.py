"""The simulated thread that is running."""

from typing import Any

from credit_numba.intrinsics.machine import running_thread

# Bound once, since every access calls it. It gives a `SimThread`, which has more than the protocol names.
current_thread: Any = running_thread.get

"""Names the argument when Numba refuses a kernel that writes to a read-only array."""

import contextlib
from collections.abc import Iterator

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer

_SYMPTOM = "setitem(readonly array"


@contextlib.contextmanager
def naming_read_only(buffers: dict[str, Buffer]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Numba and Numba-CUDA each have their own TypingError
        names = [name for name, buffer in buffers.items() if not buffer.writable]
        if not names or _SYMPTOM not in str(error):
            raise
        raise ArgumentError(
            f"the kernel writes to {' or '.join(names)}, which is read-only or immutable; "
            "pass a writable NumPy, CuPy, PyTorch or Numba array for it"
        ) from error

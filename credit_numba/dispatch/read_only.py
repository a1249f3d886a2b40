"""Names the argument when a user's kernel would write to a read-only array."""

import contextlib
from collections.abc import Iterator

from credit_numba.kernel import writes
from credit_numba.kernel.buffer import Buffer

_SYMPTOM = "setitem(readonly array"


@contextlib.contextmanager
def naming_read_only(buffers: dict[str, Buffer]) -> Iterator[None]:
    """Numba refuses an assignment. A kernel that is bound inside the block is checked for other writes."""
    token = writes.watched.set(buffers)
    try:
        yield
    except Exception as error:  # Numba and Numba-CUDA each have their own TypingError
        names = [name for name, buffer in buffers.items() if not buffer.writable]
        if not names or _SYMPTOM not in str(error):
            raise
        raise writes.read_only_refusal(names) from error
    finally:
        writes.watched.reset(token)

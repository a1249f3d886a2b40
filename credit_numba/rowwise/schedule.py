"""How a row is spread over blocks and threads, as plain data."""

from dataclasses import dataclass
from typing import Literal

from credit_numba.errors import ArgumentError
from credit_numba.kernel.launch import as_integer
from credit_numba.kernel.limits import MAX_THREADS, WARP_SIZE

Keep = Literal["shared", "registers", "reread"]
Exchange = Literal["barrier", "async"]
CLUSTER_SIZES = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Schedule:
    """Pass it to a row op as `schedule=`. Fields left as None are chosen for you.

    cluster: blocks that share a row.
    threads: threads in each block.
    keep: where a block holds its slice between passes; "reread" holds nothing.
    exchange: how blocks swap partials: between two cluster barriers, or by `st.async` into an mbarrier.
    """

    cluster: int | None = None
    threads: int | None = None
    keep: Keep | None = None
    exchange: Exchange | None = None

    def __post_init__(self) -> None:
        for name in ("cluster", "threads"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_integer(name, getattr(self, name)))
        choices = {
            "cluster": CLUSTER_SIZES,
            "keep": ("shared", "registers", "reread"),
            "exchange": ("barrier", "async"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise ArgumentError(
                    f"{name} is {getattr(self, name)!r}; use one of {', '.join(map(repr, allowed))}"
                )
        if self.threads is not None and self.threads not in range(WARP_SIZE, MAX_THREADS + 1, WARP_SIZE):
            raise ArgumentError(
                f"threads is {self.threads}; use a multiple of {WARP_SIZE}, from {WARP_SIZE} to {MAX_THREADS}"
            )

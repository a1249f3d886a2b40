"""How rows are spread over blocks and threads, as plain data."""

from dataclasses import dataclass, fields
from typing import Literal

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.integers import as_integer
from credit_numba.kernel.limits import CLUSTER_SIZES, MAX_THREADS, WARP_SIZE

Keep = Literal["shared", "registers", "reread"]
Exchange = Literal["barrier", "async"]
# Threads per row, when a block has several rows. They reduce by shuffles, so they lie within a warp.
TEAM_SIZES = (1, 2, 4, 8, 16, 32)
MAX_SPLIT = 4096
MAX_STRIP = 4096


@dataclass(frozen=True, repr=False)
class Schedule:
    """Pass it to a row op as `schedule=`. Fields left as None are chosen for you.

    cluster: blocks that share a row. Naming it makes `rows_per_block` and `split` default to 1.
    threads: threads in each block.
    keep: where a block holds its slice between passes; "reread" holds nothing.
    exchange: how blocks swap partials: between two cluster barriers, or by `st.async` into an mbarrier.
    rows_per_block: narrow rows that share a block, each with at most a warp of its threads. With
        `keep="shared"` they pass through shared memory together, which suits widths that fill no vector.
    split: clusters that share a row. Each pass is then a launch of its own, and rereads, unless `keep` is
        "shared" or "registers": then the row stays on chip, and its clusters wait for each other.
    retain: the most arrays to keep on chip. The rest are reread. One more than the function rereads is
        the computed row that would cost most to compute again.
    batch_invariant: make a row's bits independent of the number of rows, and of its address.
    strip: neighbouring rows that a cluster reads together. Strided rows get strips, unless `rows_per_block`
        or `batch_invariant` is set.
    online: find a maximum or a mean, and the sums of exponentials or squares that it shifts, in one pass.
        It may be chosen for you unless `keep` is set.
    """

    cluster: int | None = None
    threads: int | None = None
    keep: Keep | None = None
    exchange: Exchange | None = None
    rows_per_block: int | None = None
    split: int | None = None
    retain: int | None = None
    batch_invariant: bool = False
    strip: int | None = None
    online: bool = False

    def __post_init__(self) -> None:
        for name in ("cluster", "threads", "rows_per_block", "split", "retain", "strip"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_integer(name, getattr(self, name)))
        for name in ("batch_invariant", "online"):
            if not isinstance(getattr(self, name), bool):
                raise ArgumentTypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        self._check_each()
        self._check_together()

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        given = {name: value for name, value in values.items() if value is not None and value is not False}
        return f"Schedule({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def _check_each(self) -> None:
        choices = {
            "cluster": CLUSTER_SIZES,
            "keep": ("shared", "registers", "reread"),
            "exchange": ("barrier", "async"),
            "rows_per_block": tuple(2**power for power in range(MAX_THREADS.bit_length())),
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
        if self.split is not None and not 1 <= self.split <= MAX_SPLIT:
            raise ArgumentError(f"split is {self.split}; use 1 to {MAX_SPLIT}")
        if self.strip is not None and not (2 <= self.strip <= MAX_STRIP and self.strip.bit_count() == 1):
            raise ArgumentError(f"strip is {self.strip}; use a power of two, from 2 to {MAX_STRIP}")
        if self.retain is not None and self.retain < 0:
            raise ArgumentError(f"retain is {self.retain}; it counts arrays, so use 0 or more")

    def _check_together(self) -> None:
        if self.strip and self.rows_per_block:
            raise ArgumentError("strip and rows_per_block both count a block's rows; leave one of them out")
        if self.strip and self.batch_invariant:
            raise ArgumentError(
                "a row has other bits in a strip than it has alone; leave out strip or batch_invariant"
            )
        if (rows := self.rows_per_block or 1) == 1:
            return
        if (self.cluster or 1) > 1 or (self.split or 1) > 1:
            raise ArgumentError(
                f"rows_per_block is {rows}, so each row lies within one warp; use cluster=1 and split=1"
            )
        if self.threads is not None and self.threads / rows not in TEAM_SIZES:
            raise ArgumentError(
                f"threads is {self.threads} and rows_per_block is {rows}; "
                f"make their quotient a power of two, from 1 to {WARP_SIZE}"
            )


_UNCONSTRAINED = Schedule()


def checked(schedule: object) -> Schedule:
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ArgumentTypeError(
            f"schedule is {schedule!r}; pass a credit.Schedule, such as Schedule(cluster=4)"
        )
    return schedule or _UNCONSTRAINED

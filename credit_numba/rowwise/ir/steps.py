"""The forms that a kernel has, and what each declares to the scheduler and gets from the emitter.

A pass is a sweep of straight-line `Instruction`s and `LaneStep`s, whose values `Fold`s and `Step`s collect.
Their methods are macro code: they run at compile time for the GPU, and once per thread in the simulator.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from credit_numba.rowwise.ir.primitive import Primitive, Reach

Arrays = dict[str, tuple[tuple[Any, ...], np.dtype]]  # the shape and dtype of each, by name


class Instruction(Primitive):
    """Elementwise code. `compute` works on whole NumPy arrays too, and so is also its meaning."""

    reach = Reach.OWN

    @abc.abstractmethod
    def compute(self, *values: Any) -> Any: ...

    @property
    @abc.abstractmethod
    def instructions(self) -> int:
        """Roughly, in float32."""

    def reference(self, *arrays: np.ndarray) -> Any:
        return self.compute(*arrays)


class Fold(Primitive):
    """A commutative reduction. All those of a pass share one exchange."""

    reach = Reach.ROW
    operation: str  # a name in `arithmetic.OPERATIONS`

    @abc.abstractmethod
    def identity(self, dtype: np.dtype) -> Any: ...


class Lanes(NamedTuple):
    """Neighbouring threads of a warp, which hold neighbouring vectors of a row."""

    lane: Any  # this thread's, in its warp
    place: Any  # and among these threads
    size: int
    mask: Any


class Elements(NamedTuple):
    """A thread's vector."""

    piece: Any  # where it lies, for `Table.store_own`
    values: list[tuple[Any, ...]]  # for each element, the swept operands
    is_real: Any  # false past the row's end, or None if it is certain to be true


class LaneStep(Primitive):
    """Code in which a warp's threads exchange values, and so must sweep the row together and in order."""

    direction: int = 0  # 1 or -1 if it needs the row swept forwards or backwards
    group: int = 1  # vectors must start at column 0, and a warp must hold this many elements

    @property
    @abc.abstractmethod
    def instructions(self) -> int: ...

    def start(self, *values: Any) -> Any:
        """The state before a sweep, from the operands that are not rows."""
        return None

    @abc.abstractmethod
    def across_lanes(self, lanes: Lanes, elements: Elements, state: Any) -> tuple[Sequence[Any], Any]:
        """A result for each element, and the state for the warp's next vectors."""


class Table(Protocol):
    """A row that the kernel has computed and stored: on chip if it fits, and otherwise in scratch."""

    extent: Any
    dtype: np.dtype
    part: Any  # this block's share of a table that the cluster holds, swizzled. Otherwise None.

    def load(self, index: Any) -> Any: ...

    def store(self, index: Any, value: Any) -> None: ...

    def update(self, atomic: Callable[[Any, Any, Any], None], index: Any, value: Any) -> None: ...

    def store_own(self, piece: Any, values: Sequence[Any], every: int = 1) -> None:
        """At the piece's own columns, or else one value for each `every` columns."""


class Room(NamedTuple):
    """How a schedule spreads a step's row. Sizes are ints on the host, and run-time values in the kernel."""

    threads: int  # of a block that work on the row
    blocks: int
    split: Any
    is_split: bool
    lanes: int  # elements in a vector
    dtype: np.dtype  # of the first swept operand
    extent: Any  # of the sweep
    longest_slice: Any  # the most elements that one block takes
    result_extent: Any
    has_tables_on_chip: bool


class Site(NamedTuple):
    """What a step's code may use."""

    room: Room
    operands: Sequence[Any]  # the values and `Table`s of those that are not swept
    table: Any  # its result, if that is a table
    arrays: dict[str, Any]  # those that it declared
    thread: Any
    rank: Any  # of its block, in the cluster
    part: Any  # of its cluster, in a split row
    lanes: Lanes
    is_repeated: bool  # its arrays may have been used before
    sync: Callable[[], None]  # a barrier of the block or cluster
    sweep: Callable[[Callable[[Sequence[Elements]], None]], None]  # again, over its first operand
    # `sample(fractions, function, otherwise)`: the function of the vectors that lie so many 65,536ths of the
    # way through this thread's, if it has any.
    sample: Callable[[Sequence[Any], Callable[[Sequence[Elements]], Any], Any], Any]
    # For a step with a direction: `state = visit(vectors, state)` again, over this warp's run alone.
    sweep_run: Callable[[Callable[[Sequence[Elements], Any], Any], Any], Any]


class Collector:
    """One thread's part in a step. With split rows, a later launch calls only `result`."""

    start: Any = None  # the state that `visit` passes on
    is_idle = False  # the schedule leaves it nothing to do

    def begin(self) -> None:
        pass

    def visit(self, vectors: Sequence[Elements], state: Any) -> Any:
        return state

    def merge(self, first: Any, second: Any) -> Any:
        """Of two states that both began as `start`."""
        return first

    def finish(self, state: Any) -> None:
        pass

    def result(self) -> Any:
        """A value or a tuple of them, the same in every thread that uses it. None for a table."""
        return None


class Cost(NamedTuple):
    """Beside the sweep's own."""

    instructions: float  # for each element
    fixed_instructions: float = 0  # for each thread
    barriers: int = 1  # of the block
    cluster_barriers: int = 0  # of those, if the row has several blocks


class Step(Primitive):
    """A collective step that ends a pass. If its result is a row, that is a `Table`."""

    reach = Reach.ROW
    tables: int = 0  # so many of its first operands are whole tables. Other rows are swept.
    in_place: ClassVar[bool] = False  # its result is its first table, changed
    direction: int = 0  # if not 0, a warp visits its vectors together, in this order
    resweeps: ClassVar[bool] = False  # it uses `Site.sweep`, `sweep_run` or `sample`
    ends_in_a_barrier: ClassVar[bool] = False  # of the row's threads, after its last sweep
    registers: int = 0  # a thread's limit. Left alone, the assembler may spend those of another block.
    fills_registers: ClassVar[bool] = False  # it takes that many, so the cost model need not guess
    slack_seconds: ClassVar[float] = math.inf  # the most that it may lose, to keep one kernel for all batches
    most_in_a_pass: ClassVar[int] = 64
    # Its legal schedules.
    packs: ClassVar[bool] = False  # several rows to a block
    replicates: ClassVar[bool] = False  # each block of a cluster has all of its short rows
    splits: ClassVar[bool] = False  # several clusters to a row

    @abc.abstractmethod
    def cost(self, room: Room) -> Cost: ...

    def shared(self, room: Room) -> Arrays:
        return {}

    def scratch(self, room: Room) -> Arrays:
        """For each row, in device memory."""
        return {}

    @abc.abstractmethod
    def collector(self, site: Site) -> Collector: ...

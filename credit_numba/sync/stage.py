"""A stage: one kernel of a pipeline, and its tiles."""

import abc
import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from credit_numba.dispatch.jit import Kernel
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.gpu.compiler import binary_of
from credit_numba.gpu.driver import sparing_captures
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.integers import as_count, as_integer
from credit_numba.kernel.launch import Launch, as_dim3
from credit_numba.kernel.nested import leaves
from credit_numba.sync.kernels import stage_source
from credit_numba.sync.lines import Line, posts_in, shown
from credit_numba.sync.orders import Order, row_major

# The host makes tables with an entry for each tile.
MAX_TILES = 2**24


class KernelCall(NamedTuple):
    source: Source
    launch: Launch
    arguments: tuple[Any, ...]


class AnyStage(abc.ABC):
    """Each block or cluster takes one ticket, which stands for a tile, or for one of a tile's `splits`."""

    name: str
    arguments: tuple[str, ...]
    tiles: tuple[int, int]
    outputs: tuple[str, ...]  # the arguments that it may write
    order: Order
    splits: int = 1
    posts_per_tile: int = 1
    takes_tickets: bool = True
    most_consumers: int | None = None
    own_counters: int = 0  # which start each call at zero
    tile_height: int | None = None  # the rows of its results in each tile, if the stage itself decides that
    post_lines: tuple[Line, ...] = ()  # where a user's kernel posts, or else where it is defined
    # The parameter that was given as a function, and that function. Only `with_tiles` then sets `tiles`.
    sized_by: tuple[str, Callable[..., Any]] | None = None

    def __repr__(self) -> str:
        tiles = f"{self.sized_by[0]} from the arguments" if self.sized_by else f"{self.tiles} tiles"
        return f"<stage {self.call_text}, {tiles}>"

    @property
    def call_text(self) -> str:
        return f"{shown(self.name)}({', '.join(map(shown, self.arguments))})"

    def as_tiles(self, what: str, value: Any, least: int) -> tuple[int, int]:
        """Checks a value of the parameter that `sized_by` names."""
        if not (isinstance(value, tuple | list) and len(value) == 2) or any(map(callable, value)):
            ending = ", or one function of the arguments that returns both" if least else ""
            raise ArgumentError(f"{what} is {brief(value)}; give (rows, columns){ending}")
        tiles = as_count(what, value[0], least), as_count(what, value[1], least)
        if (tickets := tiles[0] * tiles[1] * self.splits) > MAX_TILES:
            raise ArgumentError(
                f"{what} is {tiles} and splits is {self.splits}, which make {tickets:,} tiles, "
                f"over the limit of {MAX_TILES:,}; use larger tiles"
            )
        return tiles

    def with_tiles(self, tiles: tuple[int, int]) -> Self:
        sized = copy.copy(self)
        sized.tiles, sized.sized_by = tiles, None
        return sized

    def _size(self, what: str, value: Any) -> None:
        if callable(value):
            self.sized_by = what, value
        else:
            self.tiles = self.as_tiles(what, value, 1)

    @property
    def tickets(self) -> int:
        return math.prod(self.tiles) * self.splits

    def check_height(self, producer: "AnyStage", array: str) -> None:  # noqa: B027
        """A stage that makes its own waits refuses a producer whose tiles it cannot place in the array."""

    def check_producer(self, producer: "AnyStage") -> None:  # noqa: B027
        """Once their number is known, it refuses tiles that those waits would not cover."""

    def check_awaited(self, name: str, array: Buffer) -> None:  # noqa: B027
        """The same for an array that it depends on."""

    def check_idle(self, named: dict[str, Any]) -> None:  # noqa: B027
        """With no tiles it is left out. A stage that knows its work refuses arguments that give it some."""

    def written(self, backend: Backend, call: KernelCall) -> set[str] | None:
        """Those of its `outputs` that this call can write. Finding out may compile its kernel, or fail."""
        return set(self.outputs)

    @abc.abstractmethod
    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        """From the pipeline's arguments. The kernel takes a context, and then these as one tuple."""


class Stage(AnyStage):
    """A stage that runs a `credit.jit` kernel, with one block or cluster for each tile.

    The kernel takes a stage first, and then its own arguments.

    arguments: the names under which the pipeline is given the kernel's other arguments.
    tiles: their (rows, columns), or a function that returns them. Its parameters name the pipeline's
        arguments, as in `lambda y: (len(y) // 16, y.shape[1] // 16)`.
    splits: blocks or clusters to a tile, as for split-K. Every block posts its tile.
    """

    def __init__(
        self,
        kernel: Any,
        arguments: Sequence[str],
        tiles: tuple[int, int] | Callable[..., tuple[int, int]],
        block: int | tuple[int, ...],
        *,
        order: Order = row_major,
        splits: int = 1,
        shared_bytes: int = 0,
        name: str | None = None,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise ArgumentTypeError(f"kernel is {brief(kernel)}; pass a kernel under credit.jit")
        if kernel.extensions:
            raise ArgumentError("kernel has extensions, which no stage runs; convert its arguments yourself")
        self._kernel, self.order = kernel, order
        self.name, self.arguments = as_name(name, kernel.py_func.__name__), as_names("arguments", arguments)
        self.outputs = self.arguments
        if len(parameters := inspect.signature(kernel.py_func).parameters) != 1 + len(arguments):
            raise ArgumentError(
                f"{self.name} takes ({', '.join(parameters)}), and arguments has {len(arguments)} names; "
                "give it a stage first, and name each of the rest"
            )
        self.splits = as_count("splits", splits)
        self._size("tiles", tiles)
        sizes = kernel._cluster, as_dim3("block", block), kernel._cluster
        self._one_tile = Launch(*sizes, as_integer("shared_bytes", shared_bytes))
        kernel._check_block(self._one_tile)
        self.posts_per_tile = self.splits * self._one_tile.cluster_size
        self.post_lines = posts_in(kernel.py_func.__code__)

    def mentions(self, name: str) -> bool:
        """Whether the kernel's own code has this global or attribute."""
        return name in self._kernel.py_func.__code__.co_names

    def parameter_for(self, name: str) -> str:
        """What the kernel calls one of the pipeline's arguments."""
        return list(inspect.signature(self._kernel.py_func).parameters)[1 + self.arguments.index(name)]

    def written(self, backend: Backend, call: KernelCall) -> set[str] | None:
        try:
            with sparing_captures():
                written = binary_of(call.source, call.arguments, backend.limits.target).written
        except Exception:  # the simulator runs with no compiler, and a GPU reports the error when it binds
            return None
        context, own = call.arguments
        names = [name for name, value in zip(self.arguments, own, strict=True) for _ in leaves((value,))]
        first = len(list(leaves(context)))
        return {names[position - first] for position in written if position >= first}

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        kernel, is_modern = self._kernel, backend.limits.has_clusters
        taker: Any = "cluster" if self._one_tile.cluster_size > 1 else "block"
        # Kept on the kernel, so that all its stages, in all pipelines, share what is compiled.
        source = kernel._staged.get(is_modern) or kernel._staged.setdefault(
            is_modern, stage_source(kernel, kernel._source.options, is_modern, taker, counts_exits=True)
        )
        x, y, z = kernel._cluster
        launch = dataclasses.replace(self._one_tile, grid=(self.tickets * x, y, z))
        return KernelCall(source, launch, tuple(named[name] for name in self.arguments))


def unknown_height(consumer: AnyStage, producer: AnyStage, array: str) -> ArgumentError:
    """A guess from the array's shape could be wrong, and would then read rows before their writes."""
    return ArgumentError(
        f"{consumer.name} cannot tell which rows of {array} a tile of {producer.name} holds; "
        "give it tile_rows, the height of those tiles"
    )


def as_name(name: Any, default: str) -> str:
    if not isinstance(name, str | None):
        raise ArgumentTypeError(f"name is {brief(name)}; pass a string")
    return name or default


def as_names(what: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, tuple | list) or not all(isinstance(each, str) for each in names):
        raise ArgumentTypeError(f"{what} is {brief(names)}; pass a list of names")
    return tuple(names)

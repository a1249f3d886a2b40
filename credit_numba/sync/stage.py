"""A stage: one kernel of a pipeline, and its tiles."""

import abc
import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from credit_numba.dispatch.jit import Kernel
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.compiler import binary_of
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.integers import as_count, as_integer
from credit_numba.kernel.launch import Launch, as_dim3
from credit_numba.kernel.nested import leaves
from credit_numba.sync.kernels import stage_source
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

    def __repr__(self) -> str:
        return f"<stage {self.name}>"

    @property
    def tickets(self) -> int:
        return math.prod(self.tiles) * self.splits

    def check_producer(self, producer: "AnyStage") -> None:  # noqa: B027
        """A stage that makes its own waits refuses tiles that they would not cover."""

    def check_awaited(self, name: str, array: Buffer) -> None:  # noqa: B027
        """The same for an array that it depends on."""

    def written(self, backend: Backend, call: KernelCall) -> set[str]:
        """Those of its `outputs` that this call can write. Finding out may compile its kernel."""
        return set(self.outputs)

    @abc.abstractmethod
    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        """From the pipeline's arguments. The kernel takes a context, and then these as one tuple."""


class Stage(AnyStage):
    """A `credit.jit` kernel that takes a stage first, and works on one tile in each block or cluster.

    arguments: the names under which the pipeline is given the kernel's other arguments.
    tiles: their (rows, columns).
    splits: blocks or clusters to a tile, as for split-K. Every block posts its tile.
    """

    def __init__(
        self,
        kernel: Any,
        arguments: Sequence[str],
        tiles: tuple[int, int],
        block: int | tuple[int, ...],
        *,
        order: Order = row_major,
        splits: int = 1,
        shared_bytes: int = 0,
        name: str | None = None,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise ArgumentTypeError(f"kernel is {kernel!r}; pass a kernel under credit.jit")
        self._kernel, self.order = kernel, order
        self.name, self.arguments = as_name(name, kernel.py_func.__name__), as_names("arguments", arguments)
        self.outputs = self.arguments
        if len(parameters := inspect.signature(kernel.py_func).parameters) != 1 + len(arguments):
            raise ArgumentError(
                f"{self.name} takes ({', '.join(parameters)}), and arguments has {len(arguments)} names; "
                "give it a stage first, and name each of the rest"
            )
        if not (isinstance(tiles, tuple | list) and len(tiles) == 2):
            raise ArgumentError(f"tiles is {tiles!r}; give (rows, columns)")
        self.tiles = as_count("tiles", tiles[0]), as_count("tiles", tiles[1])
        self.splits = as_count("splits", splits)
        if self.tickets > MAX_TILES:
            raise ArgumentError(
                f"tiles is {self.tiles} and splits is {self.splits}, which make {self.tickets:,} tiles, "
                f"over the limit of {MAX_TILES:,}; use larger tiles"
            )
        x, y, z = cluster = kernel._cluster
        sizes = (self.tickets * x, y, z), as_dim3("block", block), cluster
        self._launch = Launch(*sizes, as_integer("shared_bytes", shared_bytes))
        kernel._check_block(self._launch)
        self.posts_per_tile = self.splits * self._launch.cluster_size

    def written(self, backend: Backend, call: KernelCall) -> set[str]:
        try:
            written = binary_of(call.source, call.arguments, backend.limits.target).written
        except Exception:  # the simulator runs with no compiler, and a GPU reports the error when it binds
            return set(self.outputs)
        context, own = call.arguments
        names = [name for name, value in zip(self.arguments, own, strict=True) for _ in leaves((value,))]
        first = len(list(leaves(context)))
        return {names[position - first] for position in written if position >= first}

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        kernel, is_modern = self._kernel, backend.limits.has_clusters
        taker: Any = "cluster" if self._launch.cluster_size > 1 else "block"
        # Kept on the kernel, so that all its stages, in all pipelines, share what is compiled.
        source = kernel._staged.get(is_modern) or kernel._staged.setdefault(
            is_modern, stage_source(kernel, kernel._source.options, is_modern, taker, counts_exits=True)
        )
        return KernelCall(source, self._launch, tuple(named[name] for name in self.arguments))


def as_name(name: Any, default: str) -> str:
    if not isinstance(name, str | None):
        raise ArgumentTypeError(f"name is {name!r}; pass a string")
    return name or default


def as_names(what: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, tuple | list) or not all(isinstance(each, str) for each in names):
        raise ArgumentTypeError(f"{what} is {names!r}; pass a list of names")
    return tuple(names)

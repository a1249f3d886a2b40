"""A row function as a stage, which starts on each row as soon as its producers have finished that row."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.reduce import sync_block
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.libraries import describe, library_of
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.intrinsics import cluster, fence
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.integers import as_count
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.function import is_row_function, row_function
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.rowwise.targets.cuda.emit.kernel import block_body
from credit_numba.rowwise.targets.cuda.schedule import geometry
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant
from credit_numba.sync.handle import Handle, post_alone, tile, wait_for_row
from credit_numba.sync.kernels import nothing, stage_source
from credit_numba.sync.orders import Order, row_major
from credit_numba.sync.stage import MAX_TILES, AnyStage, KernelCall, as_name, as_names, unknown_height


class RowStage(AnyStage):
    """A stage that runs a row function, and starts on each row as soon as that row is ready.

    Its tiles are its rows, `(rows, 1)`. Each waits for that row of every array that the stage depends on.

    arguments: the names under which the pipeline is given the function's first arguments.
    out: the same for the arrays that take its results.
    rows: their number, or a function of the pipeline's arguments that returns it, as for a `Stage`'s tiles.
        By default they are the rows of its first argument.
    tile_rows: the rows in each of its producers' tiles. It is needed only after a `Stage`.
    constants: the function's other arguments, by name. None is an array.
    """

    tile_height = 1

    def __init__(
        self,
        function: Any,
        arguments: Sequence[str],
        out: Sequence[str],
        rows: int | Callable[..., int] | None = None,
        tile_rows: int | None = None,
        *,
        constants: dict[str, Any] | None = None,
        schedule: Schedule | None = None,
        order: Order = row_major,
        name: str | None = None,
    ) -> None:
        if not is_row_function(function):
            raise ArgumentTypeError(
                f"function is {brief(function)}; pass a row function, or an op other than group_norm"
            )
        wanted = checked(schedule)
        if wanted.strip or (wanted.rows_per_block or 1) > 1 or (wanted.split or 1) > 1:
            raise ArgumentError(
                f"schedule is {wanted}, but a stage gives each row one cluster; "
                "leave out rows_per_block, split and strip"
            )
        if not isinstance(constants, Mapping | None):
            raise ArgumentTypeError(f"constants is {brief(constants)}; pass a dict of arguments by name")
        self._op, self._constants = function, dict(constants or {})
        for key, value in self._constants.items():
            if library_of(value) is not None:
                raise ArgumentTypeError(f"constants has an array for {key}; name it in arguments instead")
        self._check_axis(self._constants)
        self._schedule = dataclasses.replace(wanted, rows_per_block=1, split=1)
        self._inputs, self.outputs = as_names("arguments", arguments), as_names("out", out)
        self.name, self.arguments, self.order = (
            as_name(name, row_function(function).name),
            self._inputs + self.outputs,
            order,
        )
        self._kernel_name = self.name  # a pipeline may add a number to the other
        self._size("rows", functools.partial(_rows_of, self.arguments[:1]) if rows is None else rows)
        self._has_tile_rows = tile_rows is not None
        self._tile_rows = np.int64(
            1 if tile_rows is None else min(as_count("tile_rows", tile_rows), MAX_TILES)
        )

    def _check_axis(self, arguments: Mapping[str, Any]) -> None:
        if row_function(self._op).takes_axis and (axis := arguments.get("axis", -1)) != -1:
            shown = brief(axis.item() if isinstance(axis, np.generic) else axis)
            raise ArgumentError(f"axis is {shown}, but a stage waits for rows along the last; leave it out")

    def as_tiles(self, what: str, value: Any, least: int) -> tuple[int, int]:
        if (rows := as_count(what, value, least)) > MAX_TILES:
            raise ArgumentError(
                f"{what} is {rows:,}, over the limit of {MAX_TILES:,}; run the batch in parts"
            )
        return rows, 1

    def check_height(self, producer: AnyStage, array: str) -> None:
        if not self._has_tile_rows and producer.tile_height != 1:
            raise unknown_height(self, producer, array)

    def check_producer(self, producer: AnyStage) -> None:
        if (needed := -(-self.tiles[0] // self._tile_rows)) != producer.tiles[0]:
            raise ArgumentError(
                f"tile_rows is {self._tile_rows}, which makes {needed} rows of tiles, but {producer.name} "
                f"has {producer.tiles[0]}; give the height of its tiles, which all producers must share"
            )

    def check_awaited(self, name: str, array: Buffer) -> None:
        if math.prod(array.shape[:-1]) != self.tiles[0]:
            raise ArgumentError(
                f"{name} has shape {array.shape}, but {self.name} waits for it row by row; "
                f"give it {self.tiles[0]} rows, as in ({self.tiles[0]}, 1) for one value in each, "
                "or make it before the pipeline"
            )

    def check_idle(self, named: dict[str, Any]) -> None:
        for name in self.outputs:
            if isinstance(result := named[name], Buffer) and result.size:
                raise ArgumentError(
                    f"{name} has shape {result.shape}, but {self.name} has 0 rows; declare them"
                )

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        if missing := [name for name in self.outputs if not isinstance(named[name], Buffer)]:
            raise ArgumentTypeError(f"{missing[0]} takes a result of {self.name}; pass an array")
        function = row_function(self._op)
        given = tuple(named[name] for name in self._inputs)
        bound = function.bind(given, self._constants)[0]
        self._check_axis(bound)
        if function.watched is not None and (recording := listening.get()) is not None:
            # A warm call holds only while what the function reads from outside stays as it is.
            reads = bound[OUTSIDE].reads
            recording.is_whole &= not reads.obstacle
            recording.conditions.add(reads.are_unchanged)
        taken = function.take(given, self._constants)
        call, results = function.prepared(taken, self._schedule, [named[name] for name in self.outputs])
        self._check(call.plan)
        plan = self._without_scratch(call.plan)
        extent, inner, layouts, _ = plan.kernel_arguments(plan.batch.rows)
        buffers = [*(taken[name] for name in plan.compilation.input_names), *results]
        arrays = tuple(_placed(*pair) for pair in zip(layouts, buffers, strict=True))
        source = _source(plan.variant, self._kernel_name)
        launch = geometry.launch_of(plan.variant, plan.batch.rows, plan.sizes)
        return KernelCall(
            source, launch, (self._tile_rows, extent, inner, arrays, plan.compilation.parameters(taken))
        )

    def _without_scratch(self, plan: Plan) -> Plan:
        """A stage has no memory of its own, so the rows that it stores must fit on chip."""
        if not plan.scratch:
            return plan
        for variant in plan.ranking().legal:
            if not (other := plan.using(variant)).scratch:
                return other
        raise ArgumentError(
            f"at width {plan.batch.width:,}, {self.name} stores more of each row than fits in shared memory, "
            "and a stage has no scratch; allow a larger cluster, or call it after the pipeline"
        )

    def _check(self, plan: Plan) -> None:
        if plan.batch.rows != self.tiles[0]:
            raise ArgumentError(
                f"{self.name} was given {plan.batch.rows} rows, but has {self.tiles[0]}; pass it rows, "
                "as that number or as a function of the arguments"
            )
        if plan.compilation.earlier or not all(map(plan.is_direct, range(len(plan.compilation.results)))):
            raise ArgumentError(
                f"{self.name} sums over rows, which a stage cannot; "
                'use reduction="none", and no gradient of a parameter'
            )


def _rows_of(names: Sequence[str], /, **given: Any) -> int:
    arrays = [given[name] if hasattr(given[name], "shape") else describe(name, given[name]) for name in names]
    return math.prod([length for array in arrays if array is not None for length in array.shape[:-1]])


def _placed(layout: Buffer, array: Any) -> Buffer:
    return layout._replace(pointer=array.pointer, owner=array.owner, device=array.device)


@functools.lru_cache(maxsize=256)
def _source(variant: Variant, name: str) -> Source:
    body, blocks = block_body(variant, follows_stream=False), variant.blocks
    sync_all: Any = cluster.sync if blocks > 1 else sync_block
    order_copies: Any = fence.proxy_async if variant.bulk_loaded else nothing
    rank: Any = cluster.rank if blocks > 1 else macro(lambda: 0)

    def kernel(stage: Handle, tile_rows: int, extent: Any, inner: Any, arrays: Any, parameters: Any) -> None:
        row = tile(stage)[0]
        wait_for_row(stage, row // tile_rows)
        order_copies()
        body(row * blocks + rank(), cuda.threadIdx.x, extent, inner, arrays, parameters)
        if stage.context.posts.shape[2]:
            sync_all()
            if cuda.threadIdx.x + rank() == 0:
                post_alone(stage, row, 0)

    kernel.__name__ = kernel.__qualname__ = name
    options = variant.compiler_options
    return stage_source(inlined(kernel), options, variant.has_clusters, "cluster" if blocks > 1 else "block")

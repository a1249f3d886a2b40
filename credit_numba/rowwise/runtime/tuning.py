"""Times a call under several schedules, on buffers of its own."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.libraries import owner_library
from credit_numba.gpu import driver
from credit_numba.gpu.device import Device
from credit_numba.gpu.timing import Stopwatch, stopwatch
from credit_numba.kernel.buffer import ALLOCATION_ALIGNMENT, Buffer, blank
from credit_numba.rowwise.runtime.plan import Plan

_ROUNDS = 7
# A timed replay makes enough calls to hide its own start, and to move several times what L2 holds.
_LEAST_CALLS, _MOST_CALLS = 2, 32
_CACHES_PER_REPLAY = 5


def rotation(plan: Plan) -> tuple[int, int]:
    """How many calls a timed replay makes, and over how many sets of buffers, so that none is found in L2."""
    call_bytes = max(1, plan.batch.rows * plan.width * plan.program.traffic(plan.sizes).least)
    sets = min(_MOST_CALLS, math.ceil(_CACHES_PER_REPLAY * plan.target.costs.profile.l2_bytes / call_bytes))
    return max(_LEAST_CALLS, sets), sets


def largest_scratch(plans: Sequence[Plan]) -> list[Buffer]:
    """Bytes enough for each array of any of the plans."""
    arrays = itertools.zip_longest(
        *[[each.size * each.dtype.itemsize for each in plan.scratch] for plan in plans], fillvalue=0
    )
    return [blank((max(nbytes),), np.dtype(np.uint8)) for nbytes in arrays]


def record(
    watch: Stopwatch,
    plan: Plan,
    arguments: dict[str, Any],
    sets: Sequence[list[Buffer]],
    scratch: list[Buffer],
) -> Any:
    """A graph of the plan's rotation. Each set has the inputs and then the outputs."""
    assert plan.target.backend is not None
    kernel = plan.bind(plan.target.backend)
    rest = [
        *[each._replace(pointer=room.pointer) for each, room in zip(plan.scratch, scratch, strict=False)],
        *plan.compilation.parameters(arguments),
    ]
    calls, _ = rotation(plan)

    def enqueue(stream: int) -> None:
        for call in range(calls):
            kernel([*sets[call % len(sets)], *rest], stream)

    return watch.record(enqueue)


def seconds_per_call(device: Device, plans: Sequence[Plan], arguments: dict[str, Any]) -> list[float]:
    """The plans are one call under different variants. The arguments' arrays are only read."""
    first = plans[0]
    inputs = [arguments[name] for name in first.compilation.input_names]
    calls, count = rotation(first)
    with contextlib.ExitStack() as memory:
        memory.enter_context(driver.on_device(device.device))

        def like(buffer: Buffer) -> Buffer:
            low, high = buffer.extent
            padding = low % ALLOCATION_ALIGNMENT
            start = memory.enter_context(driver.allocation(padding + max(1, high - low))) + padding
            return buffer._replace(pointer=start + buffer.pointer - low)

        def copy_of(buffer: Buffer) -> Buffer:
            twin, (low, high) = like(buffer), buffer.extent
            stream = 0 if buffer.device is None else owner_library(buffer).stream(buffer)
            driver.copy(twin.extent[0], low, high - low, stream)
            return twin

        def in_place(buffer: Buffer) -> Buffer:
            if buffer.device is None:
                return copy_of(buffer)
            driver.synchronize(owner_library(buffer).stream(buffer))
            return buffer

        outputs = max(plans, key=lambda plan: plan.workers).outputs
        sets = [
            [*map(copy_of if number else in_place, inputs), *map(like, outputs)] for number in range(count)
        ]
        scratch = list(map(like, largest_scratch(plans)))
        with stopwatch(device) as watch:
            graphs = [record(watch, plan, arguments, sets, scratch) for plan in plans]
            return [seconds / calls for seconds in watch.median_seconds(graphs, _ROUNDS)]

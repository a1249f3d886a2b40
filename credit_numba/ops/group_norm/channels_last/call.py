"""Which calls these kernels take, and their plans."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.host_copies import copied_to
from credit_numba.dispatch.libraries import owner_library
from credit_numba.dispatch.placement import place_of, select_backend
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import Compiled
from credit_numba.gpu.device import Device
from credit_numba.gpu.timing import stopwatch
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.limits import limits_of
from credit_numba.kernel.nested import leaves
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.channels_last.explain import TilingExplanation
from credit_numba.ops.group_norm.channels_last.plan import Operands, Plan
from credit_numba.ops.group_norm.channels_last.tiling import Problem, Tiling, Work, ranking
from credit_numba.ops.group_norm.functions import PARAMETERS
from credit_numba.ops.group_norm.images import Images
from credit_numba.rowwise.runtime import tuned
from credit_numba.rowwise.runtime.keys import plan_key
from credit_numba.rowwise.runtime.plan import Target, target_of
from credit_numba.rowwise.schedule import Schedule, checked

_ROUNDS = 7
_plans: BoundedCache[Plan | None] = BoundedCache()
_tuned: dict[Any, Schedule] = {}


def channels_last(
    images: Images,
    schedule: Schedule | None,
    arrays: Sequence[Buffer],
    writes_image: bool,
    sums: Sequence[str] = (),
) -> "ChannelsLast | None":
    """None if these kernels cannot take the call. `arrays` are `x`, any upstream, and then any result."""
    x, eps, limits = images.x, images.taken["eps"], np.finfo(np.float32)
    parameters = [each if isinstance(each := images.taken[name], Buffer) else None for name in PARAMETERS]
    if (
        x.dtype not in (FLOAT32, *HALF_DTYPES)
        or any(each.dtype != x.dtype for each in arrays)
        or any(each.dtype == FLOAT64 for each in parameters if each)
        or not (eps == 0 or float(limits.smallest_normal) <= eps <= float(limits.max))
        or (by_pixel := views.by_pixel(arrays)) is None
        or (writes_image and by_pixel[-1].order != "C")
    ):
        return None
    (count, pixels, channels), itemsize = by_pixel[0].shape, x.dtype.itemsize
    offsets = [each for image in by_pixel for each in (image.pointer, *image.strides[:2])]
    lanes = math.gcd(VECTOR_BYTES, channels * itemsize, *offsets) // itemsize
    has_silu, is_gradient = images.taken["activation"].value is not None, len(arrays) - writes_image > 1
    work = Work(x.dtype, channels // images.groups, lanes, has_silu, is_gradient, writes_image, tuple(sums))
    call = ChannelsLast(
        Problem(work, count, pixels, images.groups), Operands(by_pixel, parameters, eps), images
    )
    return call if call.can_run(checked(schedule)) else None


class ChannelsLast:
    """It has the methods of a `RowFunction` that `Op` calls, and needs no taken arguments."""

    def __init__(self, problem: Problem, operands: Operands, images: Images) -> None:
        self._problem, self._operands, self._model = problem, operands, images.model
        self.backend = select_backend(
            {name: each for name, each in images.taken.items() if getattr(each, "owner", None) is not None}
        )

    def can_run(self, wanted: Schedule) -> bool:
        """A schedule that only row kernels have takes those, but they have no strips of groups."""
        if (is_legal := self._planned(wanted) is not None) or not wanted.strip:
            return is_legal
        raise self._refusal(wanted, target_of(self.backend))

    def _refusal(self, wanted: Schedule, target: Target) -> ArgumentError:
        return ArgumentError(
            f"schedule is {wanted}, which these channels-last images cannot run on {target.limits.arch}; "
            "leave it out, or take one of those that group_norm.explain lists without it"
        )

    def _ranking(self, wanted: Schedule, target: Target) -> list[tuple[Tiling, float]]:
        return ranking(self._problem, target.costs.profile, target.limits, wanted)

    def _planned(self, wanted: Schedule) -> Plan | None:
        arrays = (*self._operands.images, *self._operands.parameters)
        key = self.backend, self._problem, wanted, *[each and plan_key(each) for each in arrays]
        return _plans.get(key) or _plans.add(key, self._new_plan(wanted, target_of(self.backend)))

    def _new_plan(self, wanted: Schedule, target: Target) -> Plan | None:
        tilings, timed = [tiling for tiling, _ in self._ranking(wanted, target)], None
        if isinstance(device := target.backend, Device):
            stored = tuned.load(device, self._problem, wanted)
            timed = _tuned.get((device, self._problem, wanted), stored and stored.schedule)
        tilings.sort(key=lambda tiling: tiling.schedule != timed)
        return (
            Plan(self._problem, tilings[0], target.limits, tilings[0].schedule == timed) if tilings else None
        )

    def _plan_for(self, schedule: Schedule | None, target: Target) -> Plan:
        if (plan := self._new_plan(checked(schedule), target)) is None:
            raise self._refusal(checked(schedule), target)
        return plan

    def start(self, schedule: Schedule | None, gradients: Sequence[Buffer] = ()) -> Callable[[], None]:
        assert self.backend is not None
        return self.plan(None, schedule).start(self.backend, self._operands, gradients, self._model)

    def plan(self, taken: Any, schedule: Schedule | None) -> Plan:
        plan = self._planned(checked(schedule))
        assert plan is not None
        return plan

    def explain(self, name: str, taken: Any, schedule: Schedule | None, device: Any) -> TilingExplanation:
        costs = None if device is None else devices.named(device)
        target = target_of(self.backend) if costs is None else Target(None, costs.profile.limits, costs)
        plan = self._plan_for(schedule, target)
        place = place_of(self.backend, self._model) if costs is None else None
        return TilingExplanation(name, plan, self._ranking(checked(schedule), target), target.costs, place)

    def compile(self, taken: Any, schedule: Schedule | None, arch: str) -> Compiled:
        target = Target(None, limits_of(arch), devices.reference())
        return self._plan_for(schedule, target).compile(self._operands, arch)

    def tune(self, taken: Any, schedule: Schedule | None, candidates: int) -> Schedule:
        if not isinstance(device := self.backend, Device):
            raise DeviceError(
                "group_norm.tune times kernels, so it needs a GPU, outside credit.simulate(); "
                "group_norm.explain predicts their times"
            )
        wanted, problem = checked(schedule), self._problem
        stored = tuned.load(device, problem, wanted)
        if (
            stored is None
            or stored.candidates < candidates
            or stored.schedule != self.plan(None, wanted).schedule
        ):
            plans = [
                Plan(problem, each, device.limits)
                for each, _ in self._ranking(wanted, target_of(device))[:candidates]
            ]
            seconds = self._seconds(device, plans)
            _tuned[device, problem, wanted] = quickest = plans[seconds.index(min(seconds))].schedule
            tuned.save(device, problem, wanted, tuned.Tuned(quickest, candidates))
            _plans.clear()
        return self.plan(None, wanted).schedule

    def _seconds(self, device: Device, plans: Sequence[Plan]) -> list[float]:
        """The kernels write to memory of their own, so the caller's arrays are only read."""
        with contextlib.ExitStack() as memory:
            memory.enter_context(driver.on_device(device.device))

            def placed(array: Buffer) -> Buffer:
                if array.owner is not None and array.device is not None:
                    driver.synchronize(owner_library(array).stream(array))
                    return array
                if array.owner is not None:
                    copy = memory.enter_context(
                        copied_to([array._replace(writable=False)], device.device, 0)
                    )[0]
                    driver.synchronize(0)
                    return copy
                return array._replace(
                    pointer=memory.enter_context(driver.allocation(array.extent[1] - array.extent[0]))
                )

            images, parameters, eps = self._operands
            operands = Operands(
                list(map(placed, images)), [each and placed(each) for each in parameters], eps
            )
            watch = memory.enter_context(stopwatch(device))

            def graph(plan: Plan) -> Any:
                kernels = plan.kernels(device, operands)
                values = list(
                    leaves(plan.arguments(operands, [each and placed(each) for each in plan.scratch]))
                )

                def enqueue(stream: int) -> None:
                    for kernel in kernels:
                        kernel(values, stream)

                return watch.record(enqueue)

            return watch.median_seconds(list(map(graph, plans)), _ROUNDS)

"""The simulated device as the host sees it: options, streams and launches."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from credit_numba.errors import ArgumentError, CreditError
from credit_numba.gpu.inference import TypedFunction
from credit_numba.intrinsics.machine import running_thread
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits
from credit_numba.location import is_in_package
from credit_numba.sim.memory.arguments import argument_names, arrays_in
from credit_numba.sim.options import Options
from credit_numba.sim.scheduling.collection import collector_paused
from credit_numba.sim.scheduling.hierarchy import Request
from credit_numba.sim.scheduling.scheduler import Scheduler
from credit_numba.sim.synchronisation.dependent_launch import DefaultStream
from credit_numba.sim.translation.functions import typed_or_none


class Stream:
    """Launches on one stream run in order, and overlap those on others."""

    def __init__(self, simulation: "Simulation") -> None:
        self._simulation = simulation
        self._after: list[int] = []

    def _follow(self, other: "Stream") -> None:
        """The next launch here starts only once those queued on `other` have ended. It orders no memory."""
        self._after += [place for place, each in enumerate(self._simulation._queued) if each.stream is other]

    def synchronize(self) -> None:
        """Run everything queued on the simulated device, on this stream and the others."""
        self._simulation.synchronize()


class Simulation:
    """A simulated GPU. `credit.simulate()` makes one and sends launches to it."""

    def __init__(self, options: Options | None = None) -> None:
        self._options = options or Options()
        self._queued: list[Request] = []
        self._lock = threading.Lock()
        self._default_stream = DefaultStream()

    @property
    def limits(self) -> Limits:
        return self._options.limits

    @property
    def _resident_blocks(self) -> int | None:
        return self._options.resident_blocks

    def stream(self) -> Stream:
        """A new stream, for `kernel[grid, block, stream]`. Its launches run at the next synchronisation."""
        return Stream(self)

    def synchronize(self) -> None:
        """Run every queued launch to its end."""
        self._run_queued()
        self._default_stream.drain()

    def _run_queued(self) -> None:
        with self._lock:
            queued, self._queued = self._queued, []
            if queued:
                self._run(queued)

    def _run(self, requests: list[Request]) -> None:
        # The collector resumes only once the histories of accesses are freed.
        with collector_paused(), ExitStack() as watchers:
            for request in requests:
                watchers.enter_context(request.watcher())
            self._default_stream.run(Scheduler(self._options, requests), requests[0].stream is None)

    def _discard(self, streams: Sequence[Stream]) -> None:
        """For the last launches to be queued, since others refer to earlier ones by their places."""
        with self._lock:
            self._queued = [each for each in self._queued if each.stream not in streams]

    def launch(
        self,
        function: Callable[..., Any],
        launch: Launch,
        arguments: Sequence[Any],
        stream: Hashable | None = None,
        watcher: Callable[[], AbstractContextManager[Any]] = nullcontext,
        infer: Callable[[], TypedFunction] | None = None,
    ) -> None:
        """Queue on a simulated stream. With any other `stream`, run now, after all that is queued.

        `infer` gives Numba's typed IR of `function`. This package's own kernels run as source without it.
        """
        if running_thread.get(None) is not None:
            raise CreditError("a kernel cannot launch a kernel; launch it from the host")
        argument_names(function, len(arguments))
        self._check_size(launch, arguments)
        typed = typed_form(function, infer, self) if infer else None
        if not isinstance(stream, Stream):
            self._run_queued()
            self._run([Request(function, launch, tuple(arguments), None, watcher=watcher, typed=typed)])
            return
        if stream._simulation is not self:
            raise ArgumentError("the stream belongs to another simulation; use it inside its own with block")
        with self._lock:
            self._queued.append(
                Request(function, launch, tuple(arguments), stream, tuple(stream._after), watcher, typed)
            )
            stream._after.clear()

    def _check_size(self, launch: Launch, arguments: Sequence[Any]) -> None:
        # An axis that is only broadcast holds no data.
        elements = sum(
            math.prod(size for size, stride in zip(array.shape, array.strides, strict=True) if stride)
            for array in arrays_in(arguments)
        )
        for count, unit, option in (
            (math.prod(launch.grid) * launch.threads, "threads", "max_threads"),
            (elements, "array elements", "max_elements"),
        ):
            if count > (limit := getattr(self._options, option)):
                raise ArgumentError(
                    f"the launch has {count:,} {unit}, over the simulator's limit of {limit:,}; use a "
                    f"smaller case, or raise the limit with credit.simulate({option}={count})"
                )
        resident = self._options.resident_blocks
        if resident is not None and launch.cluster_size > resident:
            raise ArgumentError(
                f"a cluster's {launch.cluster_size} blocks run together, and resident_blocks is {resident}; "
                "raise it, or use a smaller cluster"
            )


_active: ContextVar[Simulation | None] = ContextVar("active_simulation", default=None)
active: Callable[[], Simulation | None] = _active.get


def typed_form(
    function: Callable[..., Any], infer: Callable[[], TypedFunction], simulation: Simulation | None
) -> TypedFunction | None:
    """None if the kernel runs as source. Otherwise it raises what Numba would on a GPU."""
    if is_in_package(function.__code__) or (simulation and not simulation._options.typed):
        return None
    return typed_or_none(function, infer)


@contextmanager
def simulate(
    seed: int = Options.seed,
    *,
    arch: str = Options.arch,
    checks: bool = Options.checks,
    resident_blocks: int | None = Options.resident_blocks,
    max_threads: int = Options.max_threads,
    max_elements: int = Options.max_elements,
    max_polls: int = Options.max_polls,
    typed: bool = Options.typed,
) -> Iterator[Simulation]:
    """Run the kernels launched inside the `with` block on the CPU, and check them.

    seed: picks the interleaving. The same seed gives the same run.
    arch: the GPU whose cluster and shared-memory limits apply.
    checks: False lets races, uninitialised reads and peer-lifetime faults go unreported.
    resident_blocks: how many blocks the device holds at once. By default, as many as fit on 132 SMs.
    max_threads, max_elements: a launch with more threads, or more array elements, is refused.
    max_polls: a loop that sees nothing new in memory for this many iterations is reported as a deadlock.
    typed: False runs kernels as plain Python, for debugging. Their arithmetic is then not Numba's.
    """
    simulation = Simulation(
        Options(seed, arch, checks, resident_blocks, max_threads, max_elements, max_polls, typed)
    )
    token = _active.set(simulation)
    try:
        yield simulation
        simulation.synchronize()
    finally:
        _active.reset(token)

"""Timing by graph replay, which leaves the host's time out."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cuda.bindings import driver as cu

from credit_numba.gpu.device import Device
from credit_numba.gpu.driver import allocation, checked, new_stream, on_device, synchronize


class Stopwatch:
    """`stopwatch()` makes one."""

    def __init__(self, stream: int, flushed: int, flushed_bytes: int) -> None:
        self.stream = stream
        self._flushed, self._flushed_bytes = flushed, flushed_bytes
        self._graphs = contextlib.ExitStack()

    def record(self, enqueue: Callable[[int], None]) -> Any:
        """A graph of what `enqueue(stream)` launches. Its kernels must be loaded already."""
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cu.cuStreamBeginCapture(self.stream, relaxed))
        try:
            enqueue(self.stream)
        finally:
            ended = cu.cuStreamEndCapture(self.stream)
        template = checked(ended)
        self._graphs.callback(cu.cuGraphDestroy, template)
        graph = checked(cu.cuGraphInstantiate(template, 0))
        self._graphs.callback(cu.cuGraphExecDestroy, graph)
        checked(cu.cuGraphUpload(graph, self.stream))
        return graph

    def forget(self) -> None:
        """Wait for the stream, and free every graph recorded so far."""
        with self._graphs:
            synchronize(self.stream)

    def replay(self, graph: Any) -> None:
        checked(cu.cuGraphLaunch(graph, self.stream))

    def median_seconds(self, graphs: Sequence[Any], rounds: int) -> list[float]:
        """Each replay starts with nothing of its own in L2. Taking turns spreads any drift over all."""
        with contextlib.ExitStack() as events:

            def mark() -> Any:
                event = checked(cu.cuEventCreate(0))
                events.callback(cu.cuEventDestroy, event)
                checked(cu.cuEventRecord(event, self.stream))
                return event

            def timed(graph: Any) -> tuple[Any, Any]:
                # This also keeps the GPU busy while the host queues the replay.
                checked(cu.cuMemsetD32Async(self._flushed, 1, self._flushed_bytes // 4, self.stream))
                start = mark()
                self.replay(graph)
                return start, mark()

            spans = [[timed(graph) for graph in graphs] for _ in range(rounds)]
            synchronize(self.stream)
            return [
                statistics.median(checked(cu.cuEventElapsedTime(*span)) for span in of_graph) / 1e3
                for of_graph in zip(*spans, strict=True)
            ]


@contextlib.contextmanager
def stopwatch(device: Device, stream: int | None = None) -> Iterator[Stopwatch]:
    """On `stream`, which cannot be the default one, or else on a new one. Its graphs end with it."""
    with on_device(device.device), contextlib.ExitStack() as cleanup:
        if stream is None:
            stream = new_stream()
            cleanup.callback(cu.cuStreamDestroy, stream)
        flushed_bytes = 3 * device.attribute("L2_CACHE_SIZE")
        flushed = cleanup.enter_context(allocation(flushed_bytes))
        watch = Stopwatch(stream, flushed, flushed_bytes)
        cleanup.callback(watch.forget)
        yield watch

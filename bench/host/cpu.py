"""NumPy arrays with no GPU."""

import contextlib
import functools
import tracemalloc
from collections.abc import Callable, Iterator, Sequence

from bench.harness.results import Record
from bench.harness.suite import CannotRunError, Sharing, Task
from bench.harness.wall_clock import Job, WallClock
from bench.host.work import NUMPY, OURS, Point, error_of, random_rows
from credit_numba.gpu import driver


class Cpu(WallClock):
    """Time row functions on 256 MiB of float32 with no GPU, beside plain NumPy, with their peak memory."""

    sharing, device, rounds = Sharing.ONE_PROCESS, "cpu", 3

    def points(self) -> Sequence[Point]:
        shapes = [(1024, 65536), (16384, 4096)]
        return [Point(function, *shape) for function in NUMPY for shape in shapes]

    def contenders(self, point: Point) -> Sequence[str]:
        return ["ours", "numpy"]

    def session(self, tasks: Sequence[Task], until: float) -> contextlib.AbstractContextManager[None]:
        if driver.device_count():
            raise CannotRunError("the calls would run on the GPU; hide it with CUDA_VISIBLE_DEVICES=''")
        return contextlib.nullcontext()

    def jobs(self, point: Point) -> Callable[[str], Job]:
        inputs = [random_rows(*point[1:])]
        if point.function == "layer_norm_gradients":
            inputs += [random_rows(*point[1:]), random_rows(1, point.width)[0]]
        self._input_bytes, self._output_bytes = sum(each.nbytes for each in inputs), inputs[0].nbytes
        check = functools.partial(error_of, NUMPY[point.function], inputs)
        return lambda name: Job(
            functools.partial((OURS if name == "ours" else NUMPY)[point.function], *inputs), check
        )

    @contextlib.contextmanager
    def weighing(self, record: Record) -> Iterator[None]:
        tracemalloc.start()
        try:
            yield
            record.figures["peak_bytes"] = self._input_bytes + tracemalloc.get_traced_memory()[1]
            record.figures["least_bytes"] = self._input_bytes + self._output_bytes
        finally:
            tracemalloc.stop()

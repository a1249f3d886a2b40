"""NumPy arrays on a GPU."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

import credit_numba as credit
from bench.harness.environment import core_count
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.results import Record
from bench.harness.wall_clock import Job, WallClock
from bench.host.work import Point, error_of, random_rows, softmax
from credit_numba import ops
from credit_numba.rowwise.runtime import chunk_trips, streaming

_ROWS, _WIDTH, _GROWTH = 4096, 65536, 10
_POLL_SECONDS = 0.002


class Host(WallClock):
    """Time softmax of a 1 GiB NumPy array on the GPU, beside a two-way copy, PyTorch on the CPU and NumPy.

    Ten times that size needs 25 GiB of host memory. The point `chunks` sweeps chunk sizes and threads.
    """

    alone = (Point,)

    def points(self) -> Sequence[Point]:
        sizes = ("softmax", _ROWS), ("softmax", _GROWTH * _ROWS), ("chunks", _ROWS)
        return [Point(function, rows, _WIDTH) for function, rows in sizes]

    def contenders(self, point: Point) -> Sequence[str]:
        if point.function == "chunks":
            return [f"ours:{mib}_MiB_{threads}_threads" for mib in (2, 4, 8, 16) for threads in (4, 8, 16)]
        # The first one's device memory is recorded, before any other has taken some.
        is_large = point != self.points()[0]
        return (
            ["ours:out"]
            if is_large
            else ["ours:out", "ours", "ours:pinned", "torch:copies", "torch", "numpy"]
        )

    def guarding(self) -> contextlib.AbstractContextManager[Any]:
        return exit_if_hung()

    def jobs(self, point: Point) -> Callable[[str], Job]:
        x = random_rows(*point[1:])
        y, check = np.ones_like(x), functools.partial(error_of, softmax, [x])
        torch.set_num_threads(core_count())

        def pinned() -> torch.Tensor:
            return torch.empty(x.shape, pin_memory=self.device == "cuda").copy_(torch.from_numpy(x))

        def into(op: Callable[..., Any], source: np.ndarray, out: np.ndarray) -> Job:
            return Job(lambda: op(source, out=out), lambda _: check(out), lambda: out.fill(np.nan))

        def job_of(name: str) -> Job:
            if name == "ours:pinned":
                return into(ops.softmax, pinned().numpy(), pinned().numpy())
            if name == "torch:copies":
                return self._both_ways(pinned(), pinned())
            if name == "torch":
                return Job(lambda: torch.from_numpy(x).softmax(-1).numpy(), check)
            if name in ("ours", "numpy"):
                return Job(functools.partial(ops.softmax if name == "ours" else softmax, x), check)
            return into(ops.softmax if name == "ours:out" else _with_chunks(name), x, y)

        return job_of

    def _both_ways(self, source: torch.Tensor, target: torch.Tensor) -> Job:
        """The least that any call must take: the input goes in while as many bytes come out."""
        arriving, leaving = (source.to(self.device, copy=True) for _ in range(2))
        copies = [(torch.cuda.Stream(), arriving, source), (torch.cuda.Stream(), target, leaving)]

        def call() -> None:
            for stream, to, origin in copies:
                with torch.cuda.stream(stream):
                    to.copy_(origin, non_blocking=True)
            torch.cuda.synchronize()

        return Job(call, lambda _: float(not torch.equal(target, source)), target.zero_)

    @contextlib.contextmanager
    def weighing(self, record: Record) -> Iterator[None]:
        free, has_ended = [torch.cuda.mem_get_info()[0]], threading.Event()

        def poll() -> None:
            while not has_ended.wait(_POLL_SECONDS):
                free.append(torch.cuda.mem_get_info()[0])

        (poller := threading.Thread(target=poll)).start()
        try:
            yield
        finally:
            has_ended.set()
            poller.join()
        if record.contender == "ours:out":
            record.figures["device_bytes"] = free[0] - min(*free, torch.cuda.mem_get_info()[0])


def _with_chunks(name: str) -> Callable[..., Any]:
    """A new op, since one keeps the chunks of its first call."""
    op, (mib, threads) = credit.rowwise(_row_softmax), map(int, name.removeprefix("ours:").split("_")[::2])
    size = mock.patch.object(streaming, "CHUNK_BYTES", mib << 20)
    count = mock.patch.object(chunk_trips, "MOST_THREADS", threads)
    return size(count(lambda x, out: op(x, out=out)))


def _row_softmax(x: Any) -> Any:
    e = np.exp(x - x.max())
    return e / e.sum()

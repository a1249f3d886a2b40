"""A matrix product whose result goes to the host."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bench.harness.gpu_lock import exit_if_hung
from bench.harness.results import library_of, variant_of
from bench.harness.suite import Task, dimensions
from bench.harness.wall_clock import Job, WallClock
from credit_numba import sync
from credit_numba.cost import devices
from credit_numba.matmul.stage import MatmulStage, Shape
from credit_numba.ops.pipelined.candidates import with_deepest_ring

_BANDS, _TILE = (4, 8, 16, 32, 64), (128, 256)
_TALLEST_GROUP = 8  # rows of tiles that go together, so that a wave's inputs meet in L2


class Point(NamedTuple):
    m: int
    n: int
    k: int

    @property
    def name(self) -> str:
        return dimensions(self)


class Copies(WallClock):
    """Time a product in bfloat16 whose result goes to pinned memory, by sync.Copy and by chunked launches."""

    rounds, tolerance = 7, 2**-8

    def points(self) -> Sequence[Point]:
        return [Point(16384, 8192, 16384), Point(16384, 8192, 32768), Point(8192, 4096, 32768)]

    def contenders(self, point: Point) -> Sequence[str]:
        """The product alone, the copy alone, one after the other, and each way to overlap them."""
        overlapped = [
            f"{way}_{count}" for way in ("ours:bands", "ours:chunks", "torch:chunks") for count in _BANDS
        ]
        return ["ours:product", "torch:copy", "ours:in_turn", *overlapped]

    def guarding(self) -> AbstractContextManager[Any]:
        return exit_if_hung()

    def prepare(self, task: Task) -> None:
        job_of = self.jobs(task.point)
        for name in task.contenders:
            with task.suspecting(name), exit_if_hung():
                job_of(name).call()

    def jobs(self, point: Point) -> Callable[[str], Job]:
        m, n, k = point
        a = torch.randn(m, k, dtype=torch.bfloat16, device=self.device)
        w = torch.randn(n, k, dtype=torch.bfloat16, device=self.device) / math.sqrt(k)
        c, sums = a.new_empty(m, n), a.new_empty(0, dtype=torch.float32)
        host = torch.empty(m, n, dtype=c.dtype, pin_memory=a.is_cuda)
        side, truth = torch.cuda.Stream(), functools.cache(lambda: a.double() @ w.double().T)
        tiling = with_deepest_ring(Shape(m, n, k), *_TILE, devices.reference().profile)

        def product(rows: int, bands: int = 1) -> MatmulStage:
            order = sync.grouped(max(1, min(_TALLEST_GROUP, rows // tiling.rows // bands)))
            return MatmulStage("product", ("a", "w", "c", "sums"), Shape(rows, n, k), tiling, order)

        def multiplying(library: str, rows: int) -> Callable[[Tensor, Tensor], Any]:
            if library == "torch":
                return lambda a, c: torch.mm(a, w.T, out=c)
            pipeline = sync.Pipeline([product(rows)], [])
            return lambda a, c: pipeline(a=a, w=w, c=c, sums=sums)

        def in_chunks(multiply: Callable[[Tensor, Tensor], Any], chunks: list[tuple[Tensor, ...]]) -> None:
            for a_rows, c_rows, host_rows in chunks:
                multiply(a_rows, c_rows)
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    host_rows.copy_(c_rows, non_blocking=True)

        def enqueuing(name: str) -> Callable[[], Any]:
            way, _, number = variant_of(name).partition("_")
            if way == "product":
                return functools.partial(multiplying("ours", m), a, c)
            if way == "copy":
                return functools.partial(host.copy_, truth().to(c.dtype), non_blocking=True)
            count = int(number) if number.isdecimal() else 1
            if way != "bands":
                chunks = list(zip(a.chunk(count), c.chunk(count), host.chunk(count), strict=True))
                return functools.partial(in_chunks, multiplying(library_of(name), m // count), chunks)
            first, copy = product(m, count), sync.Copy("c", "host", tiling.rows, bands=count)
            pipeline = sync.Pipeline([first, copy], [sync.Dependency(first, "c", copy)])
            return functools.partial(pipeline, a=a, w=w, c=c, sums=sums, host=host)

        def error_of(result: Tensor) -> float:
            return float((result.to(self.device) - truth()).norm() / truth().norm())

        def poison() -> None:
            c.fill_(torch.nan), host.fill_(torch.nan)
            torch.cuda.synchronize()

        def job_of(name: str) -> Job:
            enqueue = enqueuing(name)

            def call() -> Tensor:
                enqueue()
                torch.cuda.synchronize()
                return c if name == "ours:product" else host

            return Job(call, error_of, poison)

        return job_of

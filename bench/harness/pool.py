"""Worker processes that keep their compiled kernels between tasks, and are replaced when they break."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from bench.harness.failure import Failure, report_failure

Item = TypeVar("Item")
Result = TypeVar("Result")
Hook = Callable[[], None]


def _serve(pipe: Connection, check_health: Hook) -> None:
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        healthy = True
        while healthy:
            function, arguments = pipe.recv()
            try:
                result = function(*arguments)
            except Exception as error:
                # Some damage, such as a graph capture that never ended, shows in no health check.
                result, healthy = report_failure("A task", error), False
            try:
                check_health()
            except Exception:
                healthy = False
            pipe.send((result, healthy))


class _Worker:
    def __init__(self, check_health: Hook) -> None:
        # A forked child cannot use CUDA once its parent has.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, check_health), daemon=True)
        self.process.start()
        far_end.close()
        self.healthy = True

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        # `receive` reports a dead worker.
        with suppress(ConnectionError):
            self.pipe.send((function, arguments))

    def receive(self) -> Any:
        try:
            result, self.healthy = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            self.healthy = False
            return Failure(f"the worker crashed or hung (exit code {self.process.exitcode})")
        return result


class Pool:
    """`check_health` runs in a worker after each task, and raises if the worker must be replaced."""

    def __init__(self, size: int, check_health: Hook) -> None:
        self._check_health = check_health
        self._workers = [_Worker(check_health) for _ in range(size)]
        self._next_unused = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def run_everywhere(self, function: Callable[[], Result]) -> list[Result | Failure]:
        """Run start-up work in all workers at once. They still count as unused afterwards."""
        for worker in self._workers:
            worker.send(function)
        return [self._receive(slot) for slot in range(len(self._workers))]

    def run_alone(self, function: Callable[..., Result], *arguments: object) -> Result | Failure:
        """Run one task in a process that has run no other, while the rest are idle."""
        slot = self._next_unused % len(self._workers)
        if self._next_unused >= len(self._workers):
            self._replace(slot)
        self._next_unused += 1
        self._workers[slot].send(function, *arguments)
        return self._receive(slot)

    def run_all(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        priority: Callable[[Item, Item | None], Any] = lambda item, previous: 0,
        retry: Callable[[Item, Failure], Item | None] = lambda item, failure: None,
    ) -> Iterator[tuple[Item, Result | Failure]]:
        """Yield results as they finish. A free worker takes the first item of least priority value.

        When an item fails, `retry` may give another to run in its place.
        """
        self._next_unused = len(self._workers)
        pending = list(items)
        running: dict[int, Item] = {}

        def start_next(slot: int, previous: Item | None) -> None:
            if pending:
                running[slot] = min(pending, key=lambda item: priority(item, previous))
                pending.remove(running[slot])
                self._workers[slot].send(function, running[slot])

        for slot in range(len(self._workers)):
            start_next(slot, None)
        while running:
            ready = wait([self._workers[slot].pipe for slot in running])
            slot = next(slot for slot in running if self._workers[slot].pipe in ready)
            item, result = running.pop(slot), self._receive(slot)
            successor = retry(item, result) if isinstance(result, Failure) else None
            if successor is not None:
                pending.append(successor)
            start_next(slot, item)
            if successor is None:
                yield item, result

    def _receive(self, slot: int) -> Any:
        result = self._workers[slot].receive()
        if not self._workers[slot].healthy:
            self._replace(slot)
        return result

    def _replace(self, slot: int) -> None:
        self._workers[slot].process.kill()
        self._workers[slot].process.join()
        self._workers[slot] = _Worker(self._check_health)

"""Worker processes that keep their compiled kernels between tasks, and are replaced when they break."""

import math
import multiprocessing
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar
from unittest import mock

from bench.harness.failure import Failure, report_failure

Item = TypeVar("Item")
Result = TypeVar("Result")
Hook = Callable[[], object]


def nothing(*arguments: object, **options: object) -> None:
    pass


def _serve(pipe: Connection, start: Hook, check_health: Hook) -> None:
    start()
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
    def __init__(self, start: Hook, check_health: Hook) -> None:
        # A forked child cannot use CUDA once its parent has.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, start, check_health), daemon=True)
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

    def end(self) -> None:
        self.process.kill()
        self.process.join()


class Pool:
    """Each worker calls `start` first, and after each task `check_health`, which raises if it is broken."""

    def __init__(self, size: int, start: Hook = nothing, check_health: Hook = nothing) -> None:
        self._hooks = start, check_health
        self._workers = [_Worker(*self._hooks) for _ in range(size)]
        self._next_unused = 0
        self._slots: dict[Any, int] = {}  # where each item last ran

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def wait_until_started(self) -> None:
        for worker in self._workers:
            worker.send(nothing)
        for slot in range(len(self._workers)):
            self._receive(slot)

    def run_alone(self, function: Callable[..., Result], *arguments: object) -> Result | Failure:
        """Run one task in a process that has run no other, while the rest are idle."""
        slot = self._next_unused % len(self._workers)
        if self._next_unused >= len(self._workers):
            self._replace(slot)
        self._next_unused += 1
        self._workers[slot].send(function, *arguments)
        return self._receive(slot)

    def run_again(self, function: Callable[[Item], Result], item: Item) -> Result | Failure:
        """Run one task in the worker that `run_all` gave the item to, while the rest are idle."""
        self._workers[self._slots[item]].send(function, item)
        return self._receive(self._slots[item])

    def dismiss(self, item: Any) -> None:
        """End the item's worker, if no other item has run there."""
        slot = self._slots.pop(item)
        if slot not in self._slots.values():
            self._workers[slot].end()

    def run_all(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        retry: Callable[[Item, Failure], bool] = lambda item, failure: False,
        until: float = math.inf,
        grace: float = 0,
    ) -> Iterator[tuple[Item, Result | Failure]]:
        """Yield results as they finish.

        A failed item goes again if `retry` says so. None starts after `until`. Those still running `grace`
        seconds later are abandoned, with all that their workers hold.
        """
        self._next_unused = len(self._workers)
        pending = deque(items)
        running: dict[int, Item] = {}

        def start_next(slot: int) -> None:
            if pending and time.monotonic() < until:
                running[slot] = pending.popleft()
                self._slots[running[slot]] = slot
                self._workers[slot].send(function, running[slot])

        for slot in range(len(self._workers)):
            start_next(slot)
        while running:
            timeout = None if until == math.inf else max(0, until + grace - time.monotonic())
            if not (ready := wait([self._workers[slot].pipe for slot in running], timeout)):
                break
            slot = next(slot for slot in running if self._workers[slot].pipe in ready)
            item, result = running.pop(slot), self._receive(slot)
            if goes_again := isinstance(result, Failure) and retry(item, result):
                pending.append(item)
            start_next(slot)
            if not goes_again:
                yield item, result
        for slot in running:
            self._replace(slot)

    def _receive(self, slot: int) -> Any:
        result = self._workers[slot].receive()
        if not self._workers[slot].healthy:
            self._replace(slot)
        return result

    def _replace(self, slot: int) -> None:
        self._workers[slot].end()
        self._workers[slot] = _Worker(*self._hooks)


def in_new_processes(
    calls: Sequence[Callable[[], Any]], start: Hook = nothing, **variables: str
) -> list[Any]:
    """Each call has a process with these environment variables. They start together, and take turns."""
    with mock.patch.dict(os.environ, variables), Pool(len(calls), start) as pool:
        pool.wait_until_started()
        results = list(map(pool.run_alone, calls))
    if failures := [each.reason for each in results if isinstance(each, Failure)]:
        raise RuntimeError(failures[0])
    return results

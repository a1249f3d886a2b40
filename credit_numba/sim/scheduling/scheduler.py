"""Runs launches to their end, in rounds that give each ready thread one turn in a seeded order."""

import contextvars
import functools
import gc
import random
import sys
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from greenlet import getcurrent, greenlet

from credit_numba.errors import DeadlockError, RaceError
from credit_numba.intrinsics.machine import running_thread
from credit_numba.sim.language.binding import Binder
from credit_numba.sim.memory.arguments import GlobalMemory
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.copies import Copy
from credit_numba.sim.memory.storage import Memory
from credit_numba.sim.options import Options
from credit_numba.sim.scheduling.collection import collector_paused
from credit_numba.sim.scheduling.deadlock import deadlock
from credit_numba.sim.scheduling.hierarchy import Block, Cluster, Kernel, Request
from credit_numba.sim.scheduling.residency import Residency
from credit_numba.sim.scheduling.thread import SimThread
from credit_numba.sim.scheduling.watchdog import Watchdog, sees_a_change
from credit_numba.sim.scheduling.workers import Workers
from credit_numba.sim.translation.functions import Helper

# Further clusters start only when those running are stuck: greenlets for a whole grid would take gigabytes.
RUNNING_CLUSTERS = 2
RUNNING_THREADS = 256
LANDING_CHANCE = 0.25
OBJECTS_PER_COLLECTION = 1_000_000


class Scheduler:
    def __init__(
        self,
        options: Options,
        requests: list[Request],
        new_memory: Callable[[int, int, bool], Memory] = Memory,
    ) -> None:
        self.options = options
        self.limits = options.limits
        self.random = random.Random(options.seed)
        self.binder = Binder(Helper if options.typed else None)
        self.memory = GlobalMemory((request.arguments for request in requests), options.checks, new_memory)
        self.kernels: list[Kernel] = []
        last_on_stream: dict[Hashable, Kernel] = {}
        for request in requests:
            self.kernels.append(Kernel(self, request, last_on_stream.get(request.stream)))
            last_on_stream[request.stream] = self.kernels[-1]
        self.residency = Residency(options, self.kernels, self.random)
        self.watchdog = Watchdog(options.max_polls)
        self.rounds = 0
        self.race: tuple[object, object, int] | None = (
            None  # its accesses and address, for a pipeline's report
        )
        self.hub = getcurrent()
        self.next_workers: Iterator[greenlet] = iter(())  # what is left of this round, before `hub`
        self.ready: list[SimThread] = []
        self.polling: list[SimThread] = []  # ready too, but perhaps only spinning
        self.copies: list[Copy] = []
        self.clusters: dict[Cluster, None] = {}
        self._running_threads = 0
        context = contextvars.copy_context()
        context.run(np.seterr, all="ignore")
        self._workers = Workers(context)

    def run(self) -> None:
        with collector_paused() as was_collecting:
            try:
                while self.clusters or self.residency.unstarted:
                    self._round()
                    if was_collecting and gc.get_count()[0] > OBJECTS_PER_COLLECTION:
                        gc.collect(0)
            finally:
                self._clean_up()

    def _clean_up(self) -> None:
        self.next_workers = iter(())
        self._workers.release()
        self.memory.free()
        # Kernels are in cycles, and would keep the caller's arrays alive until the collector ran.
        for kernel in self.kernels:
            kernel.arguments = []

    def finish_block(self, block: Block) -> None:
        cluster = block.cluster
        cluster.unfinished_blocks -= 1
        if cluster.unfinished_blocks:
            return
        if cluster.suspicion is not None:
            raise cluster.suspicion
        del self.clusters[cluster]
        self._running_threads -= len(cluster.blocks) * len(block.threads)
        cluster.free()
        self.residency.vacate(cluster.kernel)
        if not cluster.kernel.unfinished_clusters:
            for copy in self.copies:
                if copy.block.kernel is cluster.kernel:
                    copy.land()
            self.ready += cluster.kernel.awaited_by

    def _round(self) -> None:
        self.rounds += 1
        watchdog = self.watchdog
        while self.residency.unstarted and (
            len(self.clusters) < RUNNING_CLUSTERS or self._running_threads < RUNNING_THREADS
        ):
            self._start_cluster()
        if self.copies:
            self._land_copies(hurry=not self.ready and watchdog.all_spinning(self.polling))
        if not self.ready and watchdog.all_spinning(self.polling) and self._others_could_help():
            self._double_clusters()
        turns, self.polling = watchdog.choose(self.ready, self.polling)
        self.ready = []
        if not turns:
            raise self._stuck()
        self._interleave(turns)
        self._give_turns(turns)
        if watchdog.end_round(turns) and not (watchdog.has_seen_spinning and self.residency.unstarted):
            raise self._stuck()
        if watchdog.is_suspicious:
            for copy in self.copies:  # or a wait for one could pass for a deadlock
                copy.land()
            if watchdog.has_seen_spinning:
                self._double_clusters()

    def _give_turns(self, turns: list[SimThread]) -> None:
        woken, workers = self.watchdog.woken, [thread.worker for thread in turns]
        if not woken and None not in workers:
            # Each thread switches straight to the next, which halves the switches.
            self.next_workers = iter(workers)
            for worker in self.next_workers:
                worker.switch()
            return
        for thread in turns:
            if thread.worker is None:
                thread.worker = self._workers.take()
                thread.worker.switch(self._work, thread)
            elif thread in woken and not sees_a_change(thread):
                self.polling.append(thread)  # another waiter has taken the lock
            else:
                thread.worker.switch()

    def _others_could_help(self) -> bool:
        """Whether starting another cluster could end a wait. Only spin loops and grid barriers qualify."""
        return bool(self.polling) or any(kernel.barrier.has_waiters for kernel in self.kernels)

    def _double_clusters(self) -> None:
        for _ in range(min(len(self.clusters), len(self.residency.unstarted))):
            self._start_cluster()

    def _interleave(self, turns: list[SimThread]) -> None:
        draw = self.random.random
        turns.sort(key=functools.partial(next, iter(draw, None)))  # a draw for each, with no Python call
        # One block sits out some rounds, so that blocks drift apart instead of moving in step.
        held = turns[0].block
        if draw() < 0.5 and not self.watchdog.is_suspicious and turns[-1].block is not held:
            self.ready += [thread for thread in turns if thread.block is held]
            turns[:] = [thread for thread in turns if thread.block is not held]

    def _start_cluster(self) -> None:
        cluster = Cluster(*self.residency.take_unstarted())
        self.clusters[cluster] = None
        for block in cluster.blocks:
            block.threads = [SimThread(block, position) for position in range(block.unfinished_threads)]
            self.ready += block.threads
            self._running_threads += len(block.threads)
        self.watchdog.saw_progress = True

    def _land_copies(self, hurry: bool) -> None:
        """One at a time, in seeded order. Threads that a copy wakes run before their block gets another."""
        in_flight, self.copies = self.copies, []
        self.random.shuffle(in_flight)
        woken: set[Block] = set()
        for copy in in_flight:
            if copy.block in woken or not (hurry or self.random.random() < LANDING_CHANCE):
                self.copies.append(copy)
                continue
            ready = len(self.ready)
            copy.land()
            if len(self.ready) > ready:
                woken.add(copy.block)

    def _work(self, thread: SimThread) -> None:
        running_thread.set(thread)  # type: ignore[arg-type]
        thread.base = sys._getframe()
        kernel = thread.block.kernel
        try:
            kernel.function(*kernel.arguments)
        except (Exception, KeyboardInterrupt) as error:
            self._fail(thread, error)
            raise
        self.watchdog.saw_progress = True
        worker = thread.worker
        thread.finish()
        self._workers.idle.append(worker)

    def _fail(self, thread: SimThread, error: BaseException) -> None:
        if isinstance(error, RaceError | DeadlockError):
            return
        if isinstance(error, AttributeError) and isinstance(error.obj, SimArray):
            error.args = (f"arrays in simulated kernels have no attribute {error.name!r}",)
        if thread.block.cluster.suspicion is not None and isinstance(error, Exception):
            # Poison probably caused it. The other threads may yet show the race behind that.
            thread.suspend(f"after raising {error!r}")
        if "Replay with" not in str(error):
            error.add_note(f"Raised in {thread}, under credit.simulate(seed={self.options.seed}).")

    def _stuck(self) -> Exception:
        for cluster in self.clusters:
            if cluster.suspicion is not None:
                return cluster.suspicion
        blocks = [block for cluster in self.clusters for block in cluster.blocks]
        threads = [thread for block in blocks for thread in block.threads if thread.worker is not None]
        could_help = self._others_could_help() or self.watchdog.is_suspicious
        return deadlock(threads, self.residency.starved() if could_help else [], self.watchdog)

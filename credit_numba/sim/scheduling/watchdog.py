"""Tells spin loops that can never end from slow progress.

Progress is a thread starting or ending, or a poll finding a value that its thread has not seen there.
Without it, the run is stuck for certain once every thread only returns to states it has been in.
A loop that counts its iterations or reads the clock never repeats a state, so it gets `max_polls` rounds.
A loop that makes no access keeps the other threads from running, and is judged by its own states alone.
"""

import operator
import sys
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import DeadlockError
from credit_numba.sim import reports
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.sites import Site

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

SPINNING_REPEATS = 4
SUSPICIOUS_ROUNDS = 24
# A loop of barriers may poll nothing at all.
SUSPICIOUS_ROUNDS_WITHOUT_POLLS = 2048
LONGEST_CYCLE = 256
CYCLES_AS_PROOF = 4
FAIRNESS_ROUNDS = 64
PARKED_ROUNDS = 4096
LONG_WAIT_ACCESSES = 17
ITERATIONS_PER_SAMPLE = 1024


class Watchdog:
    def __init__(self, max_polls: int) -> None:
        self.max_polls = max_polls
        self.saw_progress = False
        self.is_suspicious = False
        self.gave_up = False
        self._rounds = 0
        self._parked: list[SimThread] = []
        self.woken: set[SimThread] = set()  # spinners given a turn only because their value changed
        # The latest run of `while` iterations with no access between them.
        self._silence: object = None
        self._silent_iterations = 0
        self._silent_states: set[tuple[Any, ...]] = set()
        self._reset()

    def _reset(self) -> None:
        self.saw_progress = self.is_suspicious = False
        self._quiet_rounds = self._spinning_rounds = self._watched_rounds = self._last_new_state = 0
        self._states: set[tuple[Any, ...]] = set()

    def all_spinning(self, polling: list["SimThread"]) -> bool:
        return all(thread.repeats >= SPINNING_REPEATS for thread in polling)

    @property
    def has_seen_spinning(self) -> bool:
        return self._spinning_rounds > 0

    def choose(
        self, ready: list["SimThread"], polling: list["SimThread"]
    ) -> tuple[list["SimThread"], list["SimThread"]]:
        """The threads to run this round, and the spinning ones to leave out of it."""
        self._rounds += 1
        is_long_wait = self._last_new_state > LONGEST_CYCLE
        if self._parked and not (is_long_wait and (ready or polling) and self._rounds % PARKED_ROUNDS):
            polling, self._parked = polling + self._parked, []
        turns = ready
        self.woken.clear()
        resting: list[SimThread] = []
        for thread in polling:
            if thread.repeats < SPINNING_REPEATS:
                turns.append(thread)
            elif sees_a_change(thread):
                turns.append(thread)
                self.woken.add(thread)
            else:
                resting.append(thread)
        self._spinning_rounds += bool(resting)
        if not self.is_suspicious:
            return (turns, resting) if turns and self._rounds % FAIRNESS_ROUNDS else (turns + resting, [])
        if is_long_wait and len(resting) > 1:
            resting = self._park_all_but_one_per_line(resting)
        for thread in turns + resting:
            # While looking for a cycle, poll at every access, so that no change to memory goes unseen.
            thread.fuel = self._rounds % LONG_WAIT_ACCESSES if is_long_wait else 0
        return turns + resting, []

    def _park_all_but_one_per_line(self, resting: list["SimThread"]) -> list["SimThread"]:
        chosen: dict[Site, SimThread] = {}
        for thread in resting:
            if chosen.setdefault(thread.site(), thread) is not thread:
                self._parked.append(thread)
        return list(chosen.values())

    def end_round(self, turns: list["SimThread"]) -> bool:
        """Whether the run is stuck."""
        if self.saw_progress:
            self._reset()
            return False
        self._quiet_rounds += 1
        if self._spinning_rounds < SUSPICIOUS_ROUNDS and self._quiet_rounds < SUSPICIOUS_ROUNDS_WITHOUT_POLLS:
            return False
        self.is_suspicious = True
        self._watched_rounds += 1
        if self._last_new_state > LONGEST_CYCLE:
            self.gave_up = self._spinning_rounds > self.max_polls
            return self.gave_up
        known = len(self._states)
        self._states.update(_state(thread, thread.worker.gr_frame) for thread in turns)
        if len(self._states) > known:
            self._last_new_state = self._watched_rounds
        return self._watched_rounds > CYCLES_AS_PROOF * self._last_new_state + SUSPICIOUS_ROUNDS

    def count_iterations(self, thread: "SimThread", count: int) -> None:
        """Counts iterations of a `while` loop, and reports a loop that repeats with no access or wait."""
        if (silence := (thread, thread.fuel, self._rounds)) != self._silence:
            self._silence, self._silent_iterations = silence, 0
            return
        self._silent_iterations += count
        samples, rest = divmod(self._silent_iterations - self.max_polls, ITERATIONS_PER_SAMPLE)
        if samples < 0 or rest >= count:
            return
        if not samples % LONGEST_CYCLE:
            self._silent_states.clear()
        if (state := _state(thread, sys._getframe())) in self._silent_states:
            headline = "deadlock: a loop repeats itself without reading memory"
            fix = "read the value that it waits for inside the loop, with credit.memory.load_acquire"
            raise DeadlockError(reports.report(headline, [f"  {thread} spins\n{thread.site()}"], fix, thread))
        self._silent_states.add(state)


def sees_a_change(thread: "SimThread") -> bool:
    if thread.watched is None:
        return False
    array, index, value = thread.watched
    return bool(array.data[index].tobytes() != value)


def _state(thread: "SimThread", frame: FrameType | None) -> tuple[Any, ...]:
    state: list[Any] = [thread, thread.last_time, *map(operator.length_hint, thread.loops.values())]
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            state += (frame.f_lasti, *map(_contents, frame.f_locals.values()))
        frame = frame.f_back
    return tuple(state)


def _contents(value: Any) -> Any:
    if isinstance(value, SimArray):
        return value.data.tobytes() if value.is_private else (value.memory, value.start, value.shape)
    if isinstance(value, SimpleNamespace):  # a vector type
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        return tuple(map(_contents, value))
    return repr(value) if isinstance(value, int | float | complex | np.generic) else type(value)

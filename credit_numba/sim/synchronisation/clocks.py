"""Happens-before clocks.

An agent is anything that counts: a thread's releases, a block's barriers, an atomic's writes. An event
has several keys, each an (agent, time), and a clock that has reached any one of them follows the event.
So one entry stands for a whole block or cluster, and a barrier costs the same whatever came before it.
"""

from collections.abc import Iterable, Sequence

Key = tuple[object, int]

# Searching ancestors is cheap for a clock that is asked once. One that is asked often is merged instead.
SEARCH_BUDGET = 128
FREE_SEARCH = 3


class Clock:
    """What is known to have happened: `times`, and all that `parents` know. Its meaning never changes.

    Joins are lazy. Merging eagerly would be quadratic when every block adds to one counter.
    """

    __slots__ = ("budget", "parents", "proxied", "times")

    def __init__(self, times: dict[object, int], parents: Sequence["Clock"] = ()) -> None:
        self.times = times
        self.parents = parents
        self.budget = SEARCH_BUDGET
        # The part of this knowledge that a proxy fence has made visible to bulk copies.
        self.proxied: Clock | None = None
        for parent in parents:
            if parent.proxied is not None:
                self.proxied = join(each.proxied for each in parents)
                break

    def covers(self, keys: Sequence[Key]) -> bool:
        times = self.times
        for agent, time in keys:  # the usual answer, before any search
            if agent in times and times[agent] >= time:
                return True
        return bool(self.parents) and self._ancestors_cover(keys)

    def _ancestors_cover(self, keys: Sequence[Key]) -> bool:
        nearest = [self]
        for clock in nearest:
            times = clock.times
            for agent, time in keys if clock is not self else ():
                if agent in times and times[agent] >= time:
                    return True
            if clock.parents:
                if len(nearest) + len(clock.parents) > FREE_SEARCH:
                    self.budget -= len(clock.parents)
                    if self.budget < 0:
                        break
                nearest += clock.parents
        else:
            return False
        # The parents of a thread's own join are shared, so merging those serves its neighbours too.
        merged = self.parents if len(self.parents) <= 2 else (self,)
        return any(clock._merged().get(agent, -1) >= time for clock in merged for agent, time in keys)

    def _merged(self) -> dict[object, int]:
        if self.parents:
            times = dict(self.times)
            seen = set(self.parents)
            pending = list(seen)
            while pending:
                clock = pending.pop()
                for agent, time in clock.times.items():
                    if times.get(agent, -1) < time:
                        times[agent] = time
                for parent in clock.parents:
                    if parent not in seen:
                        seen.add(parent)
                        pending.append(parent)
            self.times, self.parents = times, ()
        return self.times


def distinct(clocks: Iterable[Clock | None]) -> list[Clock]:
    return [clock for clock in dict.fromkeys(clocks) if clock is not None]


def join(clocks: Iterable[Clock | None]) -> Clock:
    parents = distinct(clocks)
    return parents[0] if len(parents) == 1 else Clock({}, parents)


def behind_proxy_fence(clock: Clock) -> Clock:
    """The same knowledge, all of it visible to bulk copies."""
    visible, fenced = Clock({}, (clock,)), Clock({}, (clock,))
    visible.proxied = None
    fenced.proxied = visible
    return fenced

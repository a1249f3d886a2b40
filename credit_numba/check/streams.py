"""Which operations on streams happen before which, and what the host has waited for."""

from typing import NamedTuple

# For each stream, how many of its operations are known to be over.
Clock = dict[int, int]
DEFAULT, LEGACY = 0, 1  # two handles of one stream


class Operation(NamedTuple):
    """A launch or a copy."""

    name: str
    line: str
    stream: int
    clock: Clock

    def is_in(self, clock: Clock) -> bool:
        return clock.get(self.stream, 0) >= self.clock[self.stream]

    def __str__(self) -> str:
        stream = "the default stream" if self.stream == DEFAULT else f"stream {self.stream}"
        return f"{self.name} on {stream}\n{self.line}"


def join(*clocks: Clock) -> Clock:
    joined: Clock = {}
    for clock in clocks:
        joined.update({stream: time for stream, time in clock.items() if time > joined.get(stream, 0)})
    return joined


class Streams:
    """Numba's streams all wait for the default stream, which waits for them all."""

    def __init__(self) -> None:
        self._tails: dict[int, Clock] = {}
        self._issued: Clock = {}
        self.host: Clock = {}

    @property
    def settled(self) -> Clock:
        """What every later operation follows."""
        return join(self.host, self._tails.get(DEFAULT, {}))

    def tail(self, stream: int) -> Clock:
        """What the next operation on this stream follows."""
        if stream in (DEFAULT, LEGACY):
            return dict(self._issued)
        return join(self.settled, self._tails.get(stream, {}))

    def follow(self, stream: int, clock: Clock) -> Clock:
        stream = DEFAULT if stream == LEGACY else stream
        self._tails[stream] = join(self.tail(stream), clock)
        return self._tails[stream]

    def issue(self, name: str, line: str, stream: int) -> Operation:
        stream = DEFAULT if stream == LEGACY else stream
        self._issued[stream] = self._issued.get(stream, 0) + 1
        return Operation(name, line, stream, self.follow(stream, {stream: self._issued[stream]}))

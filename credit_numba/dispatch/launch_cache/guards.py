"""Generates the checks at the start of a shortcut, which reject any call that differs from the recorded one.

They name each argument `a0`, `a1` and so on, and each array's address `p0`, `p1` and so on.
"""

from collections.abc import Collection, Sequence
from typing import Any

from credit_numba.dispatch.launch_cache import array_keys
from credit_numba.dispatch.launch_cache.array_keys import ALIGNMENT_BITS, Kind
from credit_numba.dispatch.launch_cache.script import Script, tuple_of
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.tensor_memory import LARGEST_OFFSET

# What a shortcut returns if it did nothing: the call is not its own, or must take the full path.
UNLIKE, IN_FULL = object(), object()


class Guards:
    """`values` are the recorded call's arguments. The numbers at `changing` may take any value."""

    def __init__(self, values: Sequence[Any], kind: Kind, changing: Collection[int]) -> None:
        self.script = script = Script("values", "stream")
        self._values, self._kind = values, kind
        self.arrays = [at for at, value in enumerate(values) if array_keys.array_kind(type(value))]
        # A recording cannot tell the uses of an array that was passed twice apart.
        firsts = {id(values[at]): at for at in reversed(self.arrays)}
        self.places = dict(sorted(firsts.items(), key=lambda pair: pair[1]))
        self._require(f"len(values) == {len(values)}")
        script.add(f"{tuple_of([f'a{at}' for at in range(len(values))])} = values")
        self._require_layouts(list(self.places.values()))
        for at, value in enumerate(values):
            if at not in self.arrays:
                self._require_like(at, value, at in changing)
            elif (first := self.places[id(value)]) != at:
                self._require(f"a{at} is a{first}")
                script.add(f"p{at} = p{first}")

    def _require(self, condition: str) -> None:
        self.script.require(condition, UNLIKE)

    def _require_like(self, at: int, value: Any, is_changing: bool) -> None:
        script = self.script
        if value is None:
            self._require(f"a{at} is None")
            return
        self._require(f"type(a{at}) is {script.constant(type(value))}")
        if type(value) is tuple:  # of ints, which equal some floats and bools
            self._require(f"{{*map(type, a{at})}} <= {script.constant({int})}")
        if not is_changing:
            self._require(
                f"{script.call(array_keys.exactly, f'a{at}')} == {script.constant(array_keys.exactly(value))}"
            )

    def _require_layouts(self, distinct: list[int]) -> None:
        script, kind, values = self.script, self._kind, self._values
        if kind.matcher is not None:
            matches = kind.matcher([values[at] for at in distinct])
            self._require(script.call(matches, *[f"a{at}" for at in distinct]))
        for at in distinct:
            layout, address = kind.key_and_address(values[at])
            if kind.matcher is not None:
                script.add(f"p{at} = {script.call(kind.address, f'a{at}')}")
                self._require(f"p{at} & {ALIGNMENT_BITS} == {script.constant(address & ALIGNMENT_BITS)}")
            else:
                self._require(f"type(a{at}) is {script.constant(type(values[at]))}")
                script.add(f"layout, p{at} = {script.call(kind.key_and_address, f'a{at}')}")
                self._require(f"layout == {script.constant(layout)}")
            if kind.has_memory is not None:
                has_memory = script.call(kind.has_memory, f"a{at}")
                script.require(f"p{at} > {LARGEST_OFFSET} or {has_memory}", IN_FULL)

    def keep_clear_of(self, out: int) -> bool:
        """Adds checks that each array aliases `out` as it does now. Returns False for a partial overlap."""
        buffers: dict[int, Any] = {at: describe("an array", self._values[at]) for at in self.arrays}
        written = buffers.pop(out)
        for at, other in buffers.items():
            if not (distance := other.pointer - written.pointer):
                self._require(f"p{at} == p{out}")
                continue
            # The distances between which the two would meet.
            least = distance + written.extent[0] - other.extent[1]
            most = distance + written.extent[1] - other.extent[0]
            if least < distance < most:
                return False
            self._require(
                f"not {self.script.constant(least)} < p{at} - p{out} < {self.script.constant(most)}"
            )
        return True

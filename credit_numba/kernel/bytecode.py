"""Undoes the copies that Python's compiler makes of a call, since on a GPU each copy is another barrier.

Python copies a `while` loop's test to the end of its body, and from 3.12 a function's short ending into
each branch that leads there. Threads that took different branches would then wait at different barriers.
"""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_EXITS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_OPPOSITES = {"POP_JUMP_IF_FALSE": "POP_JUMP_IF_TRUE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_UNIT = 2  # bytes in an instruction, or in one entry of its inline cache
Stretch = tuple[int, int, int]  # the offsets of some code's start and end, and of the copy to run instead


def with_calls_merged(code: CodeType) -> CodeType:
    """The same function, in which each copy of a call jumps to a single one."""
    merged = _merged(code)
    return code if merged == code.co_code else code.replace(co_code=merged)


@functools.lru_cache(maxsize=1024)
def _merged(code: CodeType) -> bytes:
    result = bytearray(code.co_code)
    for start, end, destination in _Listing(code).redundant_stretches():
        # A stretch too short for its jump runs on into the next. The last has the call's cache.
        if jump := _jump(start, end, destination):
            result[start:end] = jump
    return bytes(result)


class _Listing:
    """A function's instructions. Methods take and return positions in `steps`."""

    def __init__(self, code: CodeType) -> None:
        self.steps = list(dis.get_instructions(code))
        self._at = {step.offset: index for index, step in enumerate(self.steps)}
        self._handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def redundant_stretches(self) -> Iterator[Stretch]:
        by_position: dict[dis.Positions | None, list[int]] = {}
        for index, step in enumerate(self.steps):
            if step.opname.startswith("CALL"):
                by_position.setdefault(step.positions, []).append(index)
        for copies in by_position.values():
            for first, second in itertools.pairwise(copies):
                if not self._ends_function(first):
                    yield from self._loop_test(first, second)
                elif self._behave_alike(first, copies[-1]):
                    yield from self._ending(first, copies[-1])

    def _loop_test(self, first: int, second: int) -> Iterator[Stretch]:
        """The whole second copy goes where `continue` does: a loop with two entries would break Numba.

        With no `continue`, all threads use the same copy on each iteration.
        """
        targets = [self._at[step.argval] for step in self.steps[first:second] if step.opcode in _JUMPS]
        if not (tops := [target for target in targets if target <= first]):
            return
        top = self._next_action(max(tops))
        for start in range(first + 1, second + 1):
            if self.steps[start].positions == self.steps[top].positions and self._behave_alike(top, start):
                offset, end = self.steps[start].offset, self.steps[second + 1].offset
                if not any(
                    step.opcode in _JUMPS and offset < step.argval < end for step in self.steps[:start]
                ):
                    yield offset, end, self.steps[max(tops)].offset
                return

    def _ending(self, source: int, target: int) -> Iterator[Stretch]:
        """What leads up to a call in both copies, cut at jump targets."""
        end = self.steps[source + 1].offset
        while True:
            is_first = not (source and target and self._are_twins(source - 1, target - 1))
            if is_first or self.steps[source].is_jump_target:
                yield (start := self.steps[source].offset), end, self.steps[target].offset
                end = start
            if is_first:
                return
            source, target = source - 1, target - 1

    def _are_twins(self, first: int, second: int) -> bool:
        step, other = self.steps[first], self.steps[second]
        is_straight = step.opcode not in _JUMPS and step.opname not in _EXITS
        return is_straight and step.positions == other.positions and self._act(first) == self._act(second)

    def _ends_function(self, index: int) -> bool:
        following = (step for step in self.steps[index:] if step.opcode in _JUMPS or step.opname in _EXITS)
        return next(following).opname in _EXITS

    def _behave_alike(self, first: int, second: int) -> bool:
        """Whether every path from the two runs the same instructions."""
        seen, pending = set(), [(first, second)]
        while pending:
            pair = first, second = tuple(map(self._next_action, pending.pop()))
            if first != second and pair not in seen:
                if self._act(first) != self._act(second):
                    return False
                seen.add(pair)
                pending += zip(self._successors(first), self._successors(second), strict=True)
        return True

    def _next_action(self, index: int) -> int:
        for _ in self.steps:  # an empty `while True` has none
            step = self.steps[index]
            if step.opname in _GOTOS:
                index = self._at[step.argval]
            elif step.opname in ("NOP", "NOT_TAKEN", "EXTENDED_ARG"):
                index += 1
            else:
                break
        return index

    def _act(self, index: int) -> tuple[object, ...]:
        """What an instruction does, apart from where it jumps."""
        step = self.steps[index]
        name = _undirected(step)
        handlers = [each.target for each in self._handlers if each.start <= step.offset < each.end]
        return _OPPOSITES.get(name, name), None if step.opcode in _JUMPS else step.arg, handlers

    def _successors(self, index: int) -> list[int]:
        step = self.steps[index]
        if step.opcode not in _JUMPS:
            return [] if step.opname in _EXITS else [index + 1]
        both = [self._at[step.argval], index + 1]
        return both[::-1] if _undirected(step) in _OPPOSITES else both


def _undirected(step: dis.Instruction) -> str:
    return step.opname.replace("_FORWARD", "").replace("_BACKWARD", "")


def _jump(start: int, end: int, destination: int) -> bytes | None:
    """Code that fills the bytes from `start` to `end` and goes to `destination`, if there is room."""
    name = "JUMP_FORWARD" if destination > start else "JUMP_BACKWARD"
    cache = dis._inline_cache_entries  # type: ignore[attr-defined]
    cache_bytes = _UNIT * (cache.get(name, 0) if isinstance(cache, dict) else cache[dis.opmap[name]])
    for count in (1, 2, 3):  # bytes in the distance
        size = _UNIT * count + cache_bytes
        distance = abs(destination - start - size) // _UNIT
        if distance < 256**count and size <= end - start:
            names = ["EXTENDED_ARG"] * (count - 1) + [name]
            pairs = zip(names, distance.to_bytes(count), strict=True)
            jump = b"".join(bytes([dis.opmap[each], byte]) for each, byte in pairs) + bytes(cache_bytes)
            return jump + bytes([dis.opmap["NOP"], 0]) * ((end - start - size) // _UNIT)
    return None

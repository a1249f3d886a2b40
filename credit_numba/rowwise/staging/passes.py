"""Arranges a kernel's nodes into the fewest passes."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from credit_numba.rowwise.ir.builder import loops_around
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.steps import Fold
from credit_numba.rowwise.staging.sweeps import StraightLine, ends_a_pass, swept_nodes, swept_operands


@dataclass(frozen=True, eq=False)
class Pass:
    """One sweep along a row. It ends in collective steps, or it writes results, or it is a loop."""

    prologue: StraightLine  # the per-row values that have just become known
    body: StraightLine  # for one element
    inputs: tuple[int, ...]  # positions in `Program.inputs`
    domain: int | None  # the position of its extent among the sizes. With None it sweeps nothing.
    direction: int  # 1 or -1 if each warp's threads must sweep together, and in that order. Otherwise 0.
    reductions: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()  # the numbers of the outputs, or of the members of a loop's state
    patches: int | None = None  # the number of an output, of which it writes a few columns again
    iteration: "Region | None" = None  # for a loop, which is its one step
    is_in_loop: bool = False
    online: "Online | None" = None  # the next pass, if it has been joined to this one

    @property
    def halves(self) -> tuple["Pass", ...]:
        """Itself, and any pass that has been joined to it."""
        return (self, self.online.second) if self.online else (self,)


class Rescaled(NamedTuple):
    """The nodes of `total = exp(x - shift).sum()`, where `shift` follows from `maximum = x.max()`."""

    total: int
    maximum: int
    shift: int


class Recentred(NamedTuple):
    """The nodes of `total = ((x - shift) ** 2).sum()`, where `shift` is a multiple of `summed = x.sum()`."""

    total: int
    summed: int
    counted: int  # the number of elements
    gaps: int  # `(x - shift).sum()`
    shift: int


class Online(NamedTuple):
    second: Pass  # its inputs and reductions are listed in the first too
    sums: tuple[Rescaled | Recentred, ...]


class Region(NamedTuple):
    """The whole function, or one iteration of a loop."""

    stages: tuple[Pass, ...]
    writes: tuple[Pass, ...]  # at least one

    def flattened(self) -> Iterator[Pass]:
        for each in (*self.stages, *self.writes):
            yield each
            yield from each.iteration.flattened() if each.iteration else ()


class Arrangement:
    def __init__(self, nodes: Sequence[Node], inputs: Sequence[int]) -> None:
        """`inputs` has the node of each."""
        self._nodes, self._inputs = nodes, inputs
        loops: list[frozenset[int]] = []
        for node in nodes:
            loops.append(loops_around(node, loops))
        self._loop_of = [max(each, default=None) for each in loops]

    def region(
        self,
        written: Mapping[int, tuple[int, int]],
        patches: Mapping[int, Sequence[int]],
        loop: int | None = None,
    ) -> Region:
        """`written` has the node and the domain of each row that the last passes write.

        `patches` has the nodes of the columns and the values that then go into some of those rows.
        """
        nodes, placed = self._nodes, self._place_steps(loop)
        known, last = self._passes_before(loop, placed), max(placed.values(), default=-1) + 1
        fresh: list[list[int]] = [[] for _ in range(last + 1)]
        for at, node in enumerate(nodes):
            if not node.is_row and self._loop_of[at] == loop:
                fresh[known[at]].append(at)
        stages = []
        for number in range(last):
            groups = self._sharing_a_sweep(sorted(at for at, place in placed.items() if place == number))
            for steps, prologue in zip(
                groups, itertools.chain([fresh[number]], itertools.repeat([])), strict=False
            ):
                stages.append(self._stage(steps, prologue, loop is not None))
        writes: list[Pass] = []
        for domain in sorted({domain for _, domain in written.values()}) or [0]:
            own = {number: node for number, (node, its) in written.items() if its == domain}
            sweep = self._sweep([] if writes else fresh[last], list(own.values()), ())
            writes.append(Pass(*sweep[:3], domain, sweep[3], writes=tuple(own), is_in_loop=loop is not None))
        for number, patch in patches.items():
            sweep = self._sweep([], patch, ())
            writes.append(Pass(*sweep[:3], nodes[patch[0]].extent, sweep[3], patches=number))
        return Region(tuple(stages), tuple(writes))

    def _stage(self, steps: Sequence[int], prologue: Sequence[int], is_in_loop: bool) -> Pass:
        nodes, roots = self._nodes, self._swept(steps)
        line, body, inputs, direction = self._sweep(prologue, roots, steps)
        folds = tuple(at for at in steps if isinstance(nodes[at].primitive, Fold))
        iteration, first = None, nodes[steps[0]]
        if first.op == "loop":
            *_, state, following = first.primitive.parts(first.operands)
            pairs = enumerate(zip(state, following, strict=True))
            rows = {
                slot: (new, nodes[new].extent)
                for slot, (old, new) in pairs
                if nodes[old].is_row and old != new
            }
            iteration = self.region(rows, {}, first.primitive.number)
        others, domain = (
            tuple(at for at in steps if at not in folds),
            nodes[roots[0]].extent if roots else None,
        )
        return Pass(
            line, body, inputs, domain, direction, folds, others, iteration=iteration, is_in_loop=is_in_loop
        )

    def _sweep(
        self, prologue: Sequence[int], roots: Sequence[int], steps: Sequence[int]
    ) -> tuple[StraightLine, StraightLine, tuple[int, ...], int]:
        body = StraightLine(self._nodes, swept_nodes(self._nodes, roots))
        direction = self._direction([*steps, *body.lane_steps]) or int(bool(body.lane_steps))
        return StraightLine(self._nodes, prologue), body, self._inputs_of(roots), direction

    def _direction(self, positions: Sequence[int]) -> int:
        return next(filter(None, [getattr(self._nodes[at].primitive, "direction", 0) for at in positions]), 0)

    def _swept(self, steps: Sequence[int]) -> list[int]:
        nodes = self._nodes
        return [
            root for at in steps for root in swept_operands(nodes, nodes[at].primitive, nodes[at].operands)
        ]

    def _inputs_of(self, roots: Sequence[int]) -> tuple[int, ...]:
        needed = set(swept_nodes(self._nodes, roots))
        return tuple(position for position, node in enumerate(self._inputs) if node in needed)

    def _sharing_a_sweep(self, steps: Sequence[int]) -> list[list[int]]:
        """Those of one extent and one direction do, up to the most of a kind that a pass can hold."""
        nodes, groups, counts = self._nodes, dict[tuple[int, ...], list[int]](), Counter[tuple[object, ...]]()
        for at in steps:
            if not (roots := self._swept([at])):
                groups[-1, at] = [at]
                continue
            key: tuple[int, ...] = (
                nodes[roots[0]].extent,
                self._direction([at, *swept_nodes(nodes, roots)]) < 0,
            )
            overflow = counts[*key, nodes[at].op] // getattr(
                nodes[at].primitive, "most_in_a_pass", len(nodes)
            )
            counts[*key, nodes[at].op] += 1
            groups.setdefault((*key, overflow), []).append(at)
        return list(groups.values())

    def _is_own_step(self, position: int, loop: int | None) -> bool:
        return self._loop_of[position] == loop and ends_a_pass(self._nodes[position])

    def _passes_before(self, loop: int | None, placed: Mapping[int, int]) -> list[int]:
        """For each node, how many of the region's passes must end before it is known."""
        known: list[int] = []
        for position, node in enumerate(self._nodes):
            ready = max([known[operand] for operand in node.operands], default=0)
            known.append(placed.get(position, ready) + 1 if self._is_own_step(position, loop) else ready)
        return known

    def _place_steps(self, loop: int | None) -> dict[int, int]:
        """The fewest passes, with each step that has a choice in the pass that reads most of its inputs.

        Ties go to the later pass, which tends to be the one that reads everything.
        """
        known = self._passes_before(loop, {})
        read: list[set[int]] = [set() for _ in range(max(known, default=0))]

        def place(choose: Callable[[set[int], range], int]) -> dict[int, int]:
            deadline, placed = [len(read)] * len(self._nodes), {}
            for position, node in reversed(list(enumerate(self._nodes))):
                if self._is_own_step(position, loop):
                    latest_first = range(deadline[position] - 1, known[position] - 2, -1)
                    inputs = set(self._inputs_of(self._swept([position])))
                    placed[position] = deadline[position] = choose(inputs, latest_first)
                for operand in node.operands:
                    deadline[operand] = min(deadline[operand], deadline[position])
            return placed

        def note_if_forced(inputs: set[int], choices: range) -> int:
            if len(choices) == 1:
                read[choices[0]] |= inputs
            return choices[0]

        def cheapest(inputs: set[int], choices: range) -> int:
            number = min(choices, key=lambda number: len(inputs - read[number]))
            read[number] |= inputs
            return number

        place(note_if_forced)
        return place(cheapest)

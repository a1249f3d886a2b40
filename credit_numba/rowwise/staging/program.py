"""A traced function as passes over the row, and the memory traffic that they imply."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import Level, Node, StraightLine, ancestors

INDEX_OUTSIDE = (
    "a row function's index is outside its row, or an integer's exponent is negative; keep an index between "
    "-len(x) and len(x) - 1, as with np.clip or np.where, and raise floats to negative powers"
)


class Operand(NamedTuple):
    node: int
    dtype: np.dtype  # in memory
    role: Role


@dataclass(frozen=True)
class Pass:
    """One sweep along the row. Every pass but the last ends in one exchange of its reductions."""

    prologue: StraightLine  # the per-row values that have just become known
    body: StraightLine  # for one element
    inputs: tuple[int, ...]  # positions in `Program.inputs`
    reductions: tuple[int, ...]


class Traffic(NamedTuple):
    """Bytes per element. Arrays shared by all rows stay in cache, and are not counted."""

    least: int  # every input read once and every output written once
    reread: int  # more, if nothing is kept on chip
    retained: int  # kept on chip to avoid that


@dataclass(frozen=True)
class Program:
    """Holds no width and no constant, so equal programs share their kernels."""

    nodes: tuple[Node, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    parameters: tuple[int, ...]
    in_place: bool = False  # an output replaces an input
    skip: Any = None  # the input that, if true, says that no row is to be written
    index_checks: tuple[int, ...] = ()  # per-row bools that are false if an index is outside the row
    # Rows in which the per-row bool `is_usual` is false are computed by `fallback` instead. It has the same
    # inputs, outputs and parameters.
    is_usual: Any = None
    fallback: "Program | None" = None

    @property
    def may_exit(self) -> bool:
        """Whether skipping the rows leaves nothing to do."""
        return self.skip is not None and all(output.role is Role.ROW for output in self.outputs)

    @functools.cached_property
    def longest_pass(self) -> int:
        """In operations on each element."""
        return max(len(each.body.positions) for each in self.passes)

    @functools.cached_property
    def column_sums(self) -> tuple[int, ...]:
        """The outputs that are summed over the rows, as positions among the inputs and then the outputs."""
        outputs = enumerate(self.outputs, len(self.inputs))
        return tuple(position for position, output in outputs if output.role is Role.SHARED)

    @property
    def summed_bytes(self) -> int:
        """Of the column sums, per column."""
        return sum(output.dtype.itemsize for output in self.outputs if output.role is Role.SHARED)

    @functools.cached_property
    def passes(self) -> tuple[Pass, ...]:
        placed = self._place_reductions()
        known = self._passes_before(placed)
        row_outputs = [output.node for output in self.outputs if output.role is not Role.PER_ROW]
        last = max(placed.values(), default=-1) + 1
        passes = []
        for number in range(last + 1):
            reductions = tuple(sorted(position for position, place in placed.items() if place == number))
            roots = row_outputs if number == last else self._summands(reductions)
            fresh = [
                at for at, node in enumerate(self.nodes) if node.level < Level.ELEMENT and known[at] == number
            ]
            body = StraightLine(self.nodes, self._element_nodes(roots))
            passes.append(Pass(StraightLine(self.nodes, fresh), body, self._inputs_of(roots), reductions))
        return tuple(passes)

    @property
    def stages(self) -> tuple[Pass, ...]:
        return self.passes[:-1]

    @functools.cached_property
    def stage_words(self) -> tuple[int, ...]:
        """The 32-bit words that each stage's totals fill."""
        return tuple(
            sum(self.nodes[position].dtype.itemsize for position in stage.reductions) // 4
            for stage in self.stages
        )

    @functools.cached_property
    def reductions_by_dtype(self) -> dict[np.dtype, list[int]]:
        groups: dict[np.dtype, list[int]] = {}
        for stage in self.stages:
            for position in stage.reductions:
                groups.setdefault(self.nodes[position].dtype, []).append(position)
        return groups

    @functools.cached_property
    def columns(self) -> int | None:
        return next((position for position, node in enumerate(self.nodes) if node.op == "columns"), None)

    def reread(self, role: Role) -> tuple[int, ...]:
        """The inputs of this role that several passes read, and so are worth keeping on chip."""
        return tuple(position for position, reads in self.reads(role).items() if reads > 1)

    def bytes_per_element(self, inputs: Iterable[int]) -> int:
        return sum([self.inputs[position].dtype.itemsize for position in inputs])

    @functools.cached_property
    def traffic(self) -> Traffic:
        reads = self.reads(Role.ROW)
        written = sum(output.dtype.itemsize for output in self.outputs if output.role is Role.ROW)
        reread = sum(self.bytes_per_element([position]) * (count - 1) for position, count in reads.items())
        retained = self.bytes_per_element(self.reread(Role.ROW))
        return Traffic(self.bytes_per_element(reads) + written, reread, retained)

    def reads(self, role: Role) -> dict[int, int]:
        """For each input of this role that is swept, the number of passes that read it."""
        return self._reads_by_role[role]

    @functools.cached_property
    def _reads_by_role(self) -> dict[Role, dict[int, int]]:
        reads: dict[Role, dict[int, int]] = {role: {} for role in Role}
        for position, operand in enumerate(self.inputs):
            if passes := sum(position in each.inputs for each in self.passes):
                reads[operand.role][position] = passes
        return reads

    def writing(self, in_place: bool, skip: int | None) -> "Program":
        fallback = self.fallback and self.fallback.writing(in_place, skip)
        return replace(self, in_place=in_place, skip=skip, fallback=fallback)

    def with_shared_as_rows(self) -> "Program":
        """What the same function traces to for a single 1-D row, beside which every array is a row."""
        inputs = [
            operand._replace(role=Role.ROW) if operand.role is Role.SHARED else operand
            for operand in self.inputs
        ]
        fallback = self.fallback and self.fallback.with_shared_as_rows()
        return replace(self, inputs=tuple(inputs), fallback=fallback)

    def _summands(self, reductions: Iterable[int]) -> list[int]:
        return [self.nodes[position].operands[0] for position in reductions]

    def _element_nodes(self, roots: Iterable[int]) -> list[int]:
        needed = ancestors(self.nodes, roots, lambda node: node.level == Level.ELEMENT)
        return [position for position in needed if self.nodes[position].level == Level.ELEMENT]

    def _inputs_of(self, roots: Iterable[int]) -> tuple[int, ...]:
        needed = self._element_nodes(roots)
        return tuple(position for position, operand in enumerate(self.inputs) if operand.node in needed)

    def _passes_before(self, placed: dict[int, int]) -> list[int]:
        """For each node, how many passes must end before it is known. Unplaced reductions go early."""
        known: list[int] = []
        for position, node in enumerate(self.nodes):
            ready = max((known[operand] for operand in node.operands), default=0)
            known.append(placed.get(position, ready) + 1 if node.op == "reduce" else ready)
        return known

    def _place_reductions(self) -> dict[int, int]:
        """The fewest passes, with each reduction that has a choice in the pass that reads most of its inputs.

        Ties go to the later pass, which tends to be the one that reads everything.
        """
        known = self._passes_before({})
        read: list[set[int]] = [set() for _ in range(max(known, default=0))]

        def place(choose: Callable[[set[int], range], int]) -> dict[int, int]:
            deadline, placed = [len(read)] * len(self.nodes), {}
            for position, node in reversed(list(enumerate(self.nodes))):
                if node.op == "reduce":
                    latest_first = range(deadline[position] - 1, known[position] - 2, -1)
                    inputs = set(self._inputs_of(node.operands))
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

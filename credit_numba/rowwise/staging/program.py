"""A function as a kernel runs it: passes over the row, and the memory traffic that they imply."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.online import joined, with_moments
from credit_numba.rowwise.staging.passes import Arrangement, Pass, Region
from credit_numba.rowwise.staging.tables import Tables

# The run-time lengths of a program's rows, and then the starts of its windows. The first is its width.
Sizes = Sequence[Any]


class Operand(NamedTuple):
    node: int
    dtype: np.dtype  # in memory
    role: Role
    domain: int = 0  # the position of its length among the sizes
    every: int = 1  # an output takes the first of each so many elements of its node
    patch: tuple[int, ...] = ()  # the nodes of a few columns, and of values that then replace those there


class Traffic(NamedTuple):
    """Bytes per element of the width. Arrays shared by all rows stay in cache, and are not counted."""

    least: Any  # every input read once and every output written once
    reread: Any  # more, if nothing is kept on chip
    retained: int  # kept on chip to avoid that


@dataclass(frozen=True)
class Program:
    """Holds no width and no constant, so equal programs share their kernels."""

    nodes: tuple[Node, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    parameters: tuple[int, ...]
    domains: int = 1  # how many different lengths its rows have
    in_place: bool = False  # an output replaces an input
    checks: tuple[tuple[int, str], ...] = ()  # per-row bools that must be true, and what to say otherwise
    # Rows in which the per-row bool `is_usual` is false are computed by `fallback` instead. It has the same
    # inputs, outputs and parameters.
    is_usual: Any = None
    fallback: "Program | None" = None
    skip_flag: Any = None  # the position of an input that, if true, turns off the writes of rows
    short_domains: frozenset[int] = frozenset()  # those that are a small part of the width
    is_online: bool = False  # a maximum or a mean shares its pass with the sums that it shifts

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, each.name) for each in fields(self)))

    @property
    def operands(self) -> tuple[Operand, ...]:
        return *self.inputs, *self.outputs

    @property
    def may_exit(self) -> bool:
        """Whether skipping the rows leaves nothing to do."""
        return self.skip_flag is not None and all(output.role is Role.ROW for output in self.outputs)

    @property
    def numbers_rows(self) -> bool:
        """Whether a result depends on its row's place in the batch, as random numbers do."""
        return any(node.op == "row_number" for node in self.nodes)

    @functools.cached_property
    def longest_pass(self) -> int:
        """In operations on each element."""
        return max(len(each.body.positions) for each in self.all_passes)

    @functools.cached_property
    def column_sums(self) -> tuple[int, ...]:
        """The outputs that are summed over the rows, as positions among the operands."""
        outputs = enumerate(self.outputs, len(self.inputs))
        return tuple(position for position, output in outputs if output.role is Role.SHARED)

    @property
    def summed_bytes(self) -> int:
        """Of the column sums, per column."""
        return sum(output.dtype.itemsize for output in self.outputs if output.role is Role.SHARED)

    @functools.cached_property
    def region(self) -> Region:
        written = {
            number: (output.node, self.nodes[output.node].extent)
            for number, output in enumerate(self.outputs)
            if output.role is not Role.PER_ROW
        }
        patches = {number: output.patch for number, output in enumerate(self.outputs) if output.patch}
        nodes = [node for node in self.nodes if node.op != "moment"]
        region = Arrangement(nodes, [operand.node for operand in self.inputs]).region(written, patches)
        return joined(self.nodes, region) if self.is_online else region

    @functools.cached_property
    def online(self) -> "Program | None":
        """The same in fewer passes, if it has only reductions, and some can be folded online."""
        if self.is_online:
            return None
        other = replace(self, nodes=with_moments(self.nodes), is_online=True)
        return other if self.is_plain and len(other.stages) < len(self.stages) else None

    @property
    def stages(self) -> tuple[Pass, ...]:
        return self.region.stages

    @functools.cached_property
    def all_passes(self) -> tuple[Pass, ...]:
        """With those inside loops."""
        return tuple(self.region.flattened())

    @functools.cached_property
    def tables(self) -> Tables:
        return Tables(self.nodes, self.all_passes)

    @functools.cached_property
    def steps(self) -> tuple[int, ...]:
        """The collective steps other than reductions and loops."""
        return tuple(at for each in self.all_passes if not each.iteration for at in each.steps)

    @functools.cached_property
    def declared_registers(self) -> int:
        """The most that any step allows a thread, or 0."""
        return max([self.nodes[at].primitive.registers for at in self.steps], default=0)

    @functools.cached_property
    def known_registers(self) -> int:
        """The same, if some step is sure to take them all. Otherwise 0."""
        return self.declared_registers * any(self.nodes[at].primitive.fills_registers for at in self.steps)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether it has only elementwise code and reductions, on rows of one length."""
        return self.domains == 1 and not any(each.steps or each.direction for each in self.all_passes)

    @functools.cached_property
    def ordered_domains(self) -> frozenset[int | None]:
        """Those in which each warp owns an unbroken run of the row."""
        return frozenset(each.domain for each in self.all_passes if each.direction)

    @functools.cached_property
    def replicated_domains(self) -> frozenset[int]:
        """Short rows that each block of a cluster works out in full, which saves the cluster's barriers."""
        is_allowed = all(self.nodes[at].primitive.replicates for at in self.steps)
        has_state = any(node.op == "carried" and node.is_row for node in self.nodes)
        if not (self.steps and is_allowed) or has_state or self.in_place or self.column_sums:
            return frozenset()
        return self.short_domains

    def largest_group(self, domain: int) -> int:
        steps = [at for each in self.all_passes if each.domain == domain for at in each.body.lane_steps]
        return max([self.nodes[at].primitive.group for at in steps], default=1)

    @property
    def is_patched(self) -> bool:
        """Whether it fills a result, and then writes a few of its columns again."""
        return any(each.patch for each in self.outputs)

    @functools.cached_property
    def packs(self) -> bool:
        """Whether several rows can share a block."""
        return not self.is_patched and all(self.nodes[at].primitive.packs for at in self.steps)

    @functools.cached_property
    def splits(self) -> bool:
        """Whether several clusters can share a row. Each launch repeats the earlier passes' prologues."""
        arrays = [self.nodes[at].operands[0] for each in self.all_passes for at in each.prologue.loads]
        if any(each.iteration for each in self.stages) or any(at in self.tables.slot_of for at in arrays):
            return False
        return not self.is_patched and all(self.nodes[at].primitive.splits for at in self.steps)

    def words(self, stage: Pass) -> int:
        """The 32-bit words that a stage's totals fill."""
        return sum(self.nodes[position].dtype.itemsize for position in stage.reductions) // 4

    @functools.cached_property
    def stage_words(self) -> tuple[int, ...]:
        return tuple(map(self.words, self.stages))

    @functools.cached_property
    def reused_words(self) -> int:
        """The most of any stage that runs in a loop or in the fallback. All those share their slots."""
        in_loops = [self.words(each) for each in self.all_passes if each.is_in_loop]
        return max([*in_loops, *(self.fallback.stage_words if self.fallback else ())], default=0)

    @functools.cached_property
    def reductions_by_dtype(self) -> dict[np.dtype, list[int]]:
        groups: dict[np.dtype, list[int]] = {}
        for stage in self.stages:
            for position in stage.reductions:
                groups.setdefault(self.nodes[position].dtype, []).append(position)
        return groups

    def times(self, sweep: Pass) -> float:
        """How often a row is likely to make this pass."""
        loops = [each for each in self.all_passes if each.iteration and sweep in each.iteration.flattened()]
        return max([self.nodes[each.steps[0]].primitive.usual for each in loops], default=1)

    def reread(self, role: Role) -> tuple[int, ...]:
        """The inputs of this role that several passes read, and so are worth keeping on chip."""
        return tuple(position for position, reads in self.reads(role).items() if reads > 1)

    def bytes_per_element(self, inputs: Iterable[int]) -> int:
        return sum([self.inputs[position].dtype.itemsize for position in inputs])

    def reads(self, role: Role) -> dict[int, float]:
        """For each input of this role that is swept at the full width, the number of passes that read it."""
        return self._reads_by_role[role]

    @functools.cached_property
    def _reads_by_role(self) -> dict[Role, dict[int, float]]:
        reads: dict[Role, dict[int, float]] = {role: {} for role in Role}
        for position, operand in enumerate(self.inputs):
            passes = sum(min(2, self.times(each)) for each in self.all_passes if position in each.inputs)
            if passes and operand.domain == 0:
                reads[operand.role][position] = passes
        return reads

    def traffic(self, sizes: Sizes = (1,)) -> Traffic:
        def share(elements: int, operand: Operand) -> Any:
            return operand.dtype.itemsize * (1 if elements == sizes[0] else elements / max(1, sizes[0]))

        by_name: dict[str, list[Any]] = {}  # what each pass reads of an array
        operands = {operand.node: operand for operand in self.inputs if operand.role is Role.ROW}
        for each in self.all_passes:
            read = [
                *(self.inputs[at].node for at in each.inputs),
                *(self.nodes[at].operands[0] for at in each.body.loads),
            ]
            shares = {
                self.nodes[at].primitive.name: share(
                    min(sizes[each.domain or 0], sizes[operands[at].domain]), operands[at]
                )
                for at in read
                if at in operands
            }
            for name, nbytes in shares.items():
                by_name.setdefault(name, []).append(nbytes * min(1, self.times(each)))
        least = sum(map(max, by_name.values()))
        written = sum(
            share(sizes[output.domain], output) for output in self.outputs if output.role is Role.ROW
        )
        retained = self.bytes_per_element(self.reread(Role.ROW))
        return Traffic(least + written, sum(map(sum, by_name.values())) - least, retained)

    def with_shared_as_rows(self) -> "Program":
        """What the same function traces to for a single 1-D row, beside which every array is a row."""
        inputs = [
            operand._replace(role=Role.ROW) if operand.role is Role.SHARED else operand
            for operand in self.inputs
        ]
        fallback = self.fallback and self.fallback.with_shared_as_rows()
        return replace(self, inputs=tuple(inputs), fallback=fallback)

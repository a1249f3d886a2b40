"""Gives each table a slot of memory, which a later table takes over once the first is dead."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.primitives.table import Store, is_table
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.sweeps import table_operands


class Slot(NamedTuple):
    dtype: np.dtype
    domain: int
    is_private: bool  # each thread reads only what it wrote, so it needs no barrier


class Tables:
    """`slot_of` has a position in `slots` for each node that is a table."""

    def __init__(self, nodes: Sequence[Node], passes: Sequence[Pass]) -> None:
        """`passes` are in the order of the code, with those of a loop's iteration after the loop."""
        self._nodes, self._origin = nodes, dict[int, int]()
        for at, node in enumerate(nodes):
            if is_table(node):
                is_changed = getattr(node.primitive, "in_place", False)
                self._origin[at] = self._origin[node.operands[0]] if is_changed else at
        addressed = {self._origin.get(at) for node in nodes for at in table_operands(node)}
        self.slots: list[Slot] = []
        busy_until, slot_of = list[int](), {}
        for table, (first, last) in self._lives(passes).items():
            node = nodes[table]
            is_own = isinstance(node.primitive, Store) and node.primitive.every == 1
            slot = Slot(node.dtype, node.extent, is_own and table not in addressed)
            free = (at for at, each in enumerate(self.slots) if each == slot and busy_until[at] < first)
            if (number := next(free, len(self.slots))) == len(self.slots):
                self.slots.append(slot)
                busy_until.append(last)
            slot_of[table], busy_until[number] = number, last
        self.slot_of = {at: slot_of[origin] for at, origin in self._origin.items()}
        self._shared_in = {
            each: any(not self.slots[self.slot_of[at]].is_private for at in self.used_by(each))
            for each in passes
        }

    def needs_barrier(self, sweep: Pass) -> bool:
        """Whether the pass touches a table that threads share."""
        return self._shared_in[sweep]

    def used_by(self, sweep: Pass) -> list[int]:
        nodes = self._nodes
        users = (*sweep.prologue.loads, *sweep.body.loads, *sweep.steps)
        used = [
            *sweep.body.tables,
            *sweep.steps,
            *(at for user in users for at in table_operands(nodes[user])),
        ]
        if sweep.iteration:
            used += nodes[sweep.steps[0]].primitive.parts(nodes[sweep.steps[0]].operands)[2]
        return [at for at in used if at in self._origin]

    def _lives(self, passes: Sequence[Pass]) -> dict[int, tuple[int, int]]:
        """The first and the last pass that use each table."""
        lives: dict[int, tuple[int, int]] = {}
        for number, each in enumerate(passes):
            for table in map(self._origin.__getitem__, self.used_by(each)):
                lives[table] = lives.get(table, (number,))[0], number
        for start, each in enumerate(passes):
            end = start + len(list(each.iteration.flattened())) if each.iteration else -1
            for table, (first, last) in lives.items():
                if first <= start <= last <= end:  # the next iteration needs it again
                    lives[table] = first, end
        return lives

"""The Python variables that hold a function's IR variables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from numba.cuda import types
from numba.cuda.core import analysis, ir

from credit_numba.gpu.inference import TypedFunction
from credit_numba.sim.translation.values import Unassigned, UnassignedSequence, conversion
from credit_numba.sim.translation.writer import Operand, Writer


def source_name(name: str) -> str:
    """Numba calls the versions of `x` `x`, `x.1`, `x.2` and so on."""
    return name.partition(".")[0]


def _mentioned(node: Any) -> Iterator[str]:
    """Numba's own `list_vars` misses some where an inlined `numba.extending` overload mixes two IRs."""
    if isinstance(node, ir.var_types):
        yield node.name
    elif isinstance(node, ir.inst_types):
        yield from _mentioned(vars(node))
    elif isinstance(node, dict | list | tuple):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _mentioned(part)


class Variables:
    """Two versions of a variable may be live at once, so each has its own.

    The user's name then holds the latest, for debuggers and tracebacks.
    """

    def __init__(self, typed: TypedFunction, writer: Writer) -> None:
        self._typed, self._writer = typed, writer
        self._aliases: dict[str, str] = {}
        self._assignments: Counter[str] = Counter()
        self._settled: set[str] = set()  # assigned in one place, so that a copy needs no variable
        self.members: dict[str, list[str]] = {}  # of a tuple, where they can be read without it
        self.used: set[str] = set()
        for block in typed.blocks.values():
            for statement in block.body:
                mentioned = list(_mentioned(statement))
                if isinstance(statement, ir.assign_types):
                    self._assignments[statement.target.name] += 1
                    mentioned.remove(statement.target.name)
                self.used.update(mentioned)
        code = typed.function.__code__
        versions = defaultdict(set)
        for name in self._assignments:
            versions[source_name(name)].add(name)
        self._users = {*code.co_varnames, *code.co_cellvars}
        self._mirrored = {name for name in self._users if versions[name] - {name}}

    def own(self, name: str) -> str:
        return self._writer.variable(f"{name}.0" if name in self._mirrored else name)

    def note_members(self, name: str, items: list[Any]) -> None:
        members = [self.operand(each) for each in items]
        is_uncast = not any(map(conversion, (each.type for each in members), self._typed.types[name]))
        if is_uncast and self._assignments[name] == 1 and all(each.text in self._settled for each in members):
            self.members[self.own(name)] = [each.text for each in members]

    def settle(self, name: str) -> str:
        """For one that a `for` statement assigns."""
        self._settled.add(self.own(name))
        return self.own(name)

    def operand(self, variable: Any) -> Operand:
        name = variable.name
        return Operand(self._aliases.get(name) or self.own(name), self._typed.types[name])

    def assign(self, name: str, text: str, is_constant: bool = False, is_shown: bool = True) -> str:
        """The statement that assigns it, which is empty if its readers can use `text` themselves."""
        if source_name(name) not in self._users:
            if name not in self.used:
                return "" if is_constant or text in self._settled else text
            if (is_constant or text in self._settled) and self._assignments[name] == 1:
                self._aliases[name] = text
                return ""
        if self._assignments[name] == 1:
            self._settled.add(self.own(name))
        if is_shown and source_name(name) in self._mirrored:
            shown = self._writer.variable(source_name(name))
            return f"{shown} = {text}; {self.own(name)} = {shown}"
        return f"{self.own(name)} = {text}"

    def unassigned(self, graph: Any) -> list[str]:
        """Statements for those that some path reads before it assigns them."""
        blocks = self._typed.blocks
        uses = analysis.compute_use_defs(blocks)
        live = analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap)[graph.entry_point()]
        return [f"{self.own(name)} = {self.nothing(name)}" for name in sorted(live)]

    def nothing(self, name: str) -> str:
        is_indexed = isinstance(self._typed.types[name], types.BaseTuple | types.Array | types.Record)
        return self._writer.constant((UnassignedSequence if is_indexed else Unassigned)(source_name(name)))

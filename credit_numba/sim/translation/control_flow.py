"""Arranges basic blocks as Python's `if` and `while`.

A block comes after the one that dominates it. A jump that no `continue` or `break` can express sets a
variable to its target and falls out, and the blocks that it passes test that variable.
"""

import ast
from collections import defaultdict
from typing import Any, NamedTuple

from credit_numba.errors import CreditError
from credit_numba.sim.translation.writer import Writer

Code = list[ast.stmt]
TARGET = "$target"


class Block(NamedTuple):
    statements: Code
    targets: tuple[int, ...]  # none, one, or where to go if `condition` holds and if it does not
    condition: str
    line: int  # of its end
    iteration: str = ""  # `item in iterator`, if it starts a `for` loop, whose test is then left out


def _is_jump(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", None) == TARGET


class Layout:
    """Methods return code, with the set of blocks that it may be on its way to when it falls out."""

    def __init__(self, graph: Any, blocks: dict[int, Block], writer: Writer) -> None:
        self._blocks, self._writer = blocks, writer
        self._target = writer.variable(TARGET)
        self._loops = {header: loop.body for header, loop in graph.loops().items()}
        self._exits: dict[int, set[int]] = defaultdict(set)
        # What each block dominates, and what follows each loop, last first.
        self._dominated: dict[int, list[int]] = defaultdict(list)
        self._after_loop: dict[int, list[int]] = defaultdict(list)
        self._has_one_way_in: set[int] = set()
        self._parents: dict[int, int] = {}
        dominators = graph.immediate_dominators()
        for label in reversed(graph.topo_order()[1:]):
            parent = self._parents[label] = dominators[label]
            if left := [each for each, body in self._loops.items() if parent in body and label not in body]:
                parent = self._parents[label] = max(left, key=lambda each: len(self._loops[each]))
                self._after_loop[parent].append(label)
                continue
            self._dominated[parent].append(label)
            sources = [
                each for each, _ in graph.predecessors(label) if each not in self._loops.get(label, ())
            ]
            if len(sources) == 1:
                self._has_one_way_in.add(label)

    def arrange(self, entry: int) -> Code:
        code, unplaced = self._sequence([entry], {entry}, None)
        if unplaced:
            raise CreditError("the simulator cannot run a loop with two entries; simplify its condition")
        return code

    def _statement(self, text: str, label: int) -> Any:
        return self._writer.parse(text, self._blocks[label].line)[0]

    def _sequence(self, labels: list[int], pending: set[int], loop: int | None) -> tuple[Code, set[int]]:
        """The blocks in `labels`, from the last, with all that they dominate."""
        code: Code = []
        while labels:
            label = labels.pop()
            if pending == {label}:
                more, pending, following = (
                    self._loop(label) if label in self._loops else self._block(label, loop)
                )
                if code and _is_jump(code[-1]):
                    code.pop()  # only a test would read it
                code += more
                labels += following
            elif label in pending:
                # On a line that has run, so that a debugger shows none that is skipped.
                guard = self._statement(f"if {self._target} == {label}: pass", self._parents[label])
                guard.body, rest = self._sequence([label], {label}, loop)
                code.append(guard)
                pending = pending - {label} | rest
        return code, pending

    def _loop(self, header: int) -> tuple[Code, set[int], list[int]]:
        block = self._blocks[header]
        if block.iteration:
            body, end = block.targets
            loop = self._statement(f"for {block.iteration}: pass", header)
            loop.orelse = [self._statement(f"{self._target} = {end}", header)]
            self._exits[header].add(end)
            first, pending = self._jump(header, body, header)
            first, following = block.statements + first, list(self._dominated[header])
        else:
            loop = self._statement("while True: pass", header)
            first, pending, following = self._block(header, header)
        rest, pending = self._sequence(following, pending, header)
        loop.body = first + rest
        if pending - {header}:  # an inner loop was left for a block outside this one
            loop.body.append(self._statement(f"if {self._target} != {header}: break", header))
            self._exits[header] |= pending - {header}
        return [loop], self._exits[header], list(self._after_loop[header])

    def _block(self, label: int, loop: int | None) -> tuple[Code, set[int], list[int]]:
        block, following = self._blocks[label], list(self._dominated[label])
        code = list(block.statements)
        if not block.targets:
            return code, set(), following
        if len(set(block.targets)) == 1:
            more, pending = self._jump(label, block.targets[0], loop)
            return code + more, pending, following
        test = self._statement(f"if {block.condition}: pass", label)
        test.body, pending = self._arm(label, block.targets[0], loop, following)
        if not pending:  # the other arm needs no indentation
            more, pending = self._jump(label, block.targets[1], loop)
            return [*code, test, *more], pending, following
        test.orelse, more_pending = self._arm(label, block.targets[1], loop, following)
        return [*code, test], pending | more_pending, following

    def _arm(self, label: int, target: int, loop: int | None, following: list[int]) -> tuple[Code, set[int]]:
        if target in following and target in self._has_one_way_in:
            following.remove(target)
            return self._sequence([target], {target}, loop)
        return self._jump(label, target, loop)

    def _jump(self, label: int, target: int, loop: int | None) -> tuple[Code, set[int]]:
        if target == loop:
            return [self._statement("continue", label)], set()
        code = [self._statement(f"{self._target} = {target}", label)]
        if loop is None or target in self._loops[loop]:
            return code, {target}
        self._exits[loop].add(target)
        return [*code, self._statement("break", label)], set()

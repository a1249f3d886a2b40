"""Turns a traced graph into a list of NumPy calls, which reuse a few buffers and drop what is dead."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import exp2
from credit_numba.intrinsics.convert import BFLOAT16, BOOL, FLOAT8, FLOAT16, FLOAT32, FLOAT64, INT64
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.ir.core import Cast
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.steps import Fold
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import NEUTRAL, Operation, constant_of
from credit_numba.rowwise.primitives.reduce import Reduce
from credit_numba.rowwise.targets.numpy.step import Step, Steps, Values, in_full
from credit_numba.rowwise.targets.numpy.tiles import Tile, tiled

SOURCES = ("input", "over_rows", "row_number")
_SAME_AS_LAST_OPERAND = ("same", "variable", "spread", "custom_result")
_UNBUFFERED = 4  # a guess at how many arrays are alive in such a step as a sort
_UFUNC_NAMES = {f"quick_{name}": name for name in ("exp", "exp2", "log2")}


class UnusualRowsError(Exception):
    """A block has a row for which a `Usually` node is not its constant."""


class Evaluation:
    """The steps that compute `roots`, for sources of which only the `varying` ones differ between rows.

    If it `assumes_usual`, it leaves out what only unusual rows need, and raises when it meets one.
    The sources in `copied` are moved into buffers first. Rows wider than `tile` are cut into such tiles.
    """

    def __init__(
        self,
        graph: Graph,
        roots: Sequence[int],
        varying: Collection[int],
        copied: Collection[int],
        assumes_usual: bool,
        tile: Tile | None,
    ) -> None:
        self._graph, self._copied, self._tile = graph, copied, tile
        self._nodes = nodes = list(graph.nodes)
        self._conditions: set[int] = set()
        same = self._merge(needed(graph.nodes, roots), assumes_usual)
        self.roots = [same[at] for at in roots]
        order = needed(nodes, [*self.roots, *self._conditions])
        self.numbers = [at for at in order if nodes[at].level == Level.CALL]
        self.sources = [at for at in order if nodes[at].op in SOURCES]
        self._varying = set(varying)
        self._regions: dict[int | None, list[int]] = {}  # each loop's iteration, and what is outside all
        for at in order:
            if graph.loops[at] or nodes[at].op == "loop" or self._varying & self._reads(at):
                self._varying.add(at)
            if nodes[at].level > Level.CALL:
                self._regions.setdefault(max(graph.loops[at], default=None), []).append(at)
        self.buffers: list[tuple[int, np.dtype]] = []  # the extent and dtype of each
        self.whole_buffers: set[int] = set()  # those that hold a whole block, and not only its tiles
        self._unbuffered_bytes = 0  # of the widest row that a step allocates for itself
        self.live_bytes = 0  # of each row, in the most temporaries that are alive at once
        outside = self._regions.get(None, [])
        per_block = [at for at in outside if at in self._varying]
        once = [at for at in outside if at not in self._varying]
        self.per_block = self._steps(per_block, self.roots)
        self.once = self._steps(once, [*self.roots, *[each for at in per_block for each in self._reads(at)]])

    def row_bytes(self, lent: Collection[int]) -> int:
        """About how much memory each row of a block needs, apart from the buffers in `lent`."""
        own = [self.buffers[at] for at in self.whole_buffers.difference(lent)]
        return sum([extent * dtype.itemsize for extent, dtype in own]) + _UNBUFFERED * self._unbuffered_bytes

    def _merge(self, order: Sequence[int], assumes_usual: bool) -> dict[int, int]:
        """For each node, the first that has its value. Operands are changed to those."""
        graph, nodes = self._graph, self._nodes
        same: dict[int, int] = {}
        known: dict[Any, int] = {}
        for at in order:
            node = nodes[at]
            if not _is_computed(node):
                same[at] = at
                continue
            operands = tuple([same[each] for each in node.operands])
            nodes[at] = node._replace(operands=operands)
            if node.op in _SAME_AS_LAST_OPERAND:
                same[at] = operands[-1]
            elif (
                node.op == "usually"
                and assumes_usual
                and not graph.loops[at]
                and _is_computed(nodes[operands[0]])
            ):
                self._conditions.add(operands[0])
                same[at] = operands[1]
            elif node.op in NEUTRAL and _is_exactly(constant_of(graph, operands[1]), NEUTRAL[node.op]):
                same[at] = operands[0]
            else:
                same[at] = known.setdefault((node.primitive, operands, node.type, graph.loops[at]), at)
        return same

    def _reads(self, position: int) -> set[int]:
        node = self._nodes[position]
        if node.op in SOURCES:
            return set()
        if node.op != "loop":
            return set(node.operands)
        inside = self._regions.get(node.primitive.number, [])
        return set(node.operands).union(*map(self._reads, inside)).difference(inside)

    def _steps(self, positions: Sequence[int], kept: Collection[int]) -> Steps:
        made, own = Steps(), set(positions).difference(kept)
        last_reader = {each: at for at in positions for each in (at, *self._reads(at)) if each in own}
        dying: dict[int, list[int]] = {}
        for each, reader in last_reader.items():
            dying.setdefault(reader, []).append(each)
        changes = [self._bytes(at) - sum(map(self._bytes, dying.get(at, []))) for at in positions]
        self.live_bytes = max([self.live_bytes, *itertools.accumulate(changes)])
        free: dict[tuple[int, np.dtype], list[int]] = {}

        def release(dead: Sequence[int]) -> None:
            for buffer in [made.buffer_of[each] for each in dead if each in made.buffer_of]:
                free[self.buffers[buffer]].append(buffer)

        for at in positions:
            node, dead = self._nodes[at], dying.get(at, [])
            operands, ufunc = (
                ((at,), _copy) if at in self._copied else (node.operands, _ufunc(self._nodes, node))
            )
            if ufunc is None and self._tile and node.primitive.reach is Reach.OWN and node.dtype != FLOAT8:
                ufunc = functools.partial(_copy_result, node.primitive.reference)
            # Elementwise code may write over an operand, and other steps take no buffer.
            release([each for each in dead if each != at])
            if ufunc is not None and node.is_row and at in self._varying:
                if not (alike := free.setdefault((node.extent, node.dtype), [])):
                    alike.append(len(self.buffers))
                    self.buffers.append((node.extent, node.dtype))
                made.buffer_of[at] = alike.pop()
                step = Step(at, operands, ufunc, made.buffer_of[at], dead)
            else:
                step = Step(at, operands, self._function(at), None, dead)
                if at in self._varying and node.op not in SOURCES:
                    self._note_unbuffered(node)
            if at in self._conditions:
                made.steps += [step._replace(dead=()), Step(at, (), _require_usual(at), None, dead)]
            elif step.buffer is not None or dead or node.op not in (*SOURCES, "carried"):
                made.steps.append(step)
        if self._tile:
            made = tiled(made, self._nodes, self._graph.nodes, self._tile)
        self.whole_buffers.update(made.buffer_of.values())
        return made

    def _bytes(self, position: int) -> int:
        node = self._nodes[position]
        is_temporary = node.is_row and position in self._varying and node.op not in SOURCES
        return node.extent * node.dtype.itemsize if is_temporary else 0

    def _note_unbuffered(self, node: Node) -> None:
        if not isinstance(node.primitive, Reduce):
            rows = [each for each in (node, *map(self._nodes.__getitem__, node.operands)) if each.is_row]
            sizes = [each.extent * each.dtype.itemsize for each in rows]
            self._unbuffered_bytes = max([self._unbuffered_bytes, *sizes])

    def _function(self, position: int) -> Callable[..., Any]:
        node = self._nodes[position]
        operands, reference = node.operands, node.primitive.reference
        if node.op in (*SOURCES, "carried"):
            return lambda values, buffers, rows: values[position]
        if node.op == "loop":
            parts = node.primitive.parts(operands)
            first = [self._nodes[at].operands[0] for at in parts[2]]
            body = self._steps(self._regions[node.primitive.number], [parts[1], *parts[3]])
            return functools.partial(_loop, body, first, *parts)
        if _ufunc(self._nodes, node) is not None:
            return lambda values, buffers, rows: reference(*[values[at] for at in operands])
        # The types of the operands as they were traced: a merged one may be of a lower level.
        traced = [self._graph.nodes[at] for at in self._graph.nodes[position].operands]
        is_whole = node.primitive.reach not in (Reach.NONE, Reach.OWN)
        extents = [each.extent if each.is_row else 1 for each in traced]
        may_be_view = not isinstance(node.primitive, Fold)
        is_varying = position in self._varying

        def by_reference(values: Values, buffers: Sequence[np.ndarray], rows: int) -> Any:
            arrays = [values[at] for at in operands]
            if is_whole:
                arrays = [in_full(*each, rows) for each in zip(arrays, extents, strict=True)]
            result = reference(*arrays)
            return _apart_from(result, arrays, buffers) if may_be_view and is_varying else result

        return by_reference


def needed(nodes: Sequence[Node], roots: Collection[int]) -> list[int]:
    return ancestors(nodes, roots, lambda node: node.level > Level.CALL and node.op != "over_rows")


def _is_computed(node: Node) -> bool:
    return node.level > Level.CALL and node.op not in SOURCES


def _is_exactly(value: Any, number: int) -> bool:
    return value is not None and value == number and not np.signbit(value)


def _copy(value: np.ndarray, out: np.ndarray) -> np.ndarray:
    out[...] = value
    return out


def _copy_result(function: Callable[..., Any], *values: np.ndarray, out: np.ndarray) -> np.ndarray:
    return _copy(function(*values), out)


def _ufunc(nodes: Sequence[Node], node: Node) -> Callable[..., Any] | None:
    """The node's meaning as a function that takes `out`, if NumPy has one."""
    primitive = node.primitive
    if isinstance(primitive, Cast):
        source = nodes[node.operands[0]].dtype
        is_plain = (
            node.dtype in (FLOAT32, FLOAT64)
            or (source == FLOAT32 and node.dtype in (FLOAT16, BFLOAT16))
            or (source.kind in "biu" and node.dtype in (BOOL, INT64))
        )
        return _copy if is_plain and not primitive.rounds else None
    if node.op == "exp2":
        return exp2
    if isinstance(primitive, Operation) and node.op != "ldexp":  # NumPy's takes an integer
        found = getattr(np, _UFUNC_NAMES.get(node.op, node.op), None)
        return found if isinstance(found, np.ufunc) else None
    return None


def _apart_from(result: Any, operands: Sequence[Any], buffers: Sequence[np.ndarray]) -> Any:
    """A copy, if the result lies in a buffer that a later step may write."""
    if isinstance(result, tuple):
        return tuple([_apart_from(each, operands, buffers) for each in result])
    if result is None or (result.base is None and not any([result is each for each in operands])):
        return result
    return result.copy("K") if any([np.may_share_memory(result, each) for each in buffers]) else result


def _require_usual(position: int) -> Callable[..., Any]:
    def check(values: Values, buffers: Sequence[np.ndarray], rows: int) -> Any:
        if not values[position].all():
            raise UnusualRowsError
        return values[position]

    return check


def _loop(
    body: Steps,
    first: Sequence[int],
    starts: int,
    goes_on: int,
    state: Sequence[int],
    following: Sequence[int],
    values: Values,
    buffers: Sequence[np.ndarray],
    rows: int,
) -> tuple[Any, ...]:
    """Rows that have stopped keep their state."""
    is_active, current = values[starts], [values[at].copy("K") for at in first]
    while is_active.any():
        values.update(zip(state, current, strict=True))
        body.run(values, buffers, rows)
        current = [np.where(is_active, values[at], old) for at, old in zip(following, current, strict=True)]
        is_active = is_active & values[goes_on]
    return tuple(current)

"""Which computed rows replace a strip's inputs in registers, so that later passes need not compute them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.staging.sweeps import StraightLine, swept_nodes, swept_operands


class Remembered(NamedTuple):
    stages: frozenset[Pass]  # those whose elements' values stay in registers
    rests: dict[Pass, StraightLine]  # what each pass after the first of those has left to compute


def remembered(program: Program, held: Sequence[int]) -> Remembered:
    """A stage's values stay if those that later passes use take no more registers than the `held` inputs."""
    nodes, passes = program.nodes, [each for each in program.all_passes if each.domain == 0]
    stages, rests = set[Pass](), dict[Pass, StraightLine]()
    if program.is_online or program.steps or program.ordered_domains:
        return Remembered(frozenset(), rests)

    def roots(sweep: Pass) -> list[int]:
        terms = [nodes[at].operands[0] for at in sweep.reductions]
        return [*terms, *[program.outputs[number].node for number in sweep.writes]]

    def operands(positions: Iterable[int]) -> set[int]:
        pairs = [(nodes[at].primitive, nodes[at].operands) for at in positions]
        return {at for pair in pairs for at in swept_operands(nodes, *pair)}

    def words(positions: Iterable[int]) -> int:
        return sum(max(1, nodes[at].dtype.itemsize // 4) for at in positions)

    def used(known: set[int], sweep: Pass) -> set[int]:
        # A fold may take its term's operands, as it does a product's.
        terms = [nodes[at].operands[0] for at in sweep.reductions]
        computed = set(swept_nodes(nodes, roots(sweep))) - known
        return known & (set(roots(sweep)) | operands([*computed, *terms]))

    known = {program.inputs[at].node for at in held}
    room = words(known)
    for number, sweep in enumerate(passes):
        own, body = set(swept_nodes(nodes, roots(sweep))), sweep.body
        if stages:
            rests[sweep] = StraightLine(nodes, sorted(own - known))
        if sweep.reductions and set(sweep.inputs) <= set(held) and not (body.loads or body.vectors):
            needed = set[int]().union(*[used(known | own, each) for each in passes[number + 1 :]])
            if needed - known and words(needed) <= room:
                stages.add(sweep)
                known |= own
    return Remembered(frozenset(stages), rests)

"""The barriers between passes that write a kernel's tables and those that read them. This is macro code."""

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class TableBarriers:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.program = variant, variant.program

    def sync(self, domain: int | None = None) -> None:
        (cluster.sync if self.variant.blocks_in(domain) > 1 else sync_block)()

    def is_sent_to_all(self, stage: Pass, step: int) -> bool:
        """Whether the blocks share the stage's sweep, and each needs all of the step's table."""
        node, variant = self.program.nodes[step], self.variant
        return node.is_row and variant.replicates(node.extent) and not variant.replicates(stage.domain)

    def reaches_peers(self, sweep: Pass) -> bool:
        """Whether the pass uses other blocks' tables."""
        tables = self.program.tables
        used = [tables.slots[tables.slot_of[at]] for at in tables.used_by(sweep)]
        is_distributed = any(not (slot.is_private or self.variant.replicates(slot.domain)) for slot in used)
        return is_distributed or any(self.is_sent_to_all(sweep, at) for at in sweep.steps)

    def share_tables(self, sweep: Pass) -> None:
        """Between split rows' passes, the end of the launch does that."""
        if not self.program.tables.needs_barrier(sweep) or self.variant.split > 1:
            return
        reaches_peers = self.reaches_peers(sweep)
        if not self._has_met(sweep) or (reaches_peers and self.variant.replicates(sweep.domain)):
            (self.sync if reaches_peers else sync_block)()

    def await_readers(self, stage: Pass) -> None:
        """A peer may still be reading its copy of an earlier table, where this stage sends a new one."""
        slot_of, is_repeated = self.program.tables.slot_of, stage.is_in_loop or self.variant.loops
        sent = [at for at in stage.steps if self.is_sent_to_all(stage, at)]
        if any(is_repeated or list(slot_of.values()).count(slot_of[at]) > 1 for at in sent):
            self.sync()

    def _has_met(self, stage: Pass) -> bool:
        """Whether it only reads tables, and ends in an exchange that follows every thread's reads."""
        steps = [self.program.nodes[at] for at in stage.steps]
        if stage.iteration or any(step.is_row or getattr(step.primitive, "tables", 0) for step in steps):
            return False
        return bool(stage.reductions) or all(step.primitive.ends_in_a_barrier for step in steps)

"""Why a variant cannot run, and what to change."""

from credit_numba.kernel.limits import KIB, Limits
from credit_numba.rowwise.staging.program import Sizes
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.strips import addressing as strips
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import HELD_COLUMN_BUCKETS, Strip
from credit_numba.rowwise.targets.cuda.schedule.variant import HELD_VECTOR_BUCKETS, Variant, register_limit

_WORKING_REGISTERS = 24


def obstacle(variant: Variant, sizes: Sizes, limits: Limits) -> str | None:
    """None if it can run."""
    if variant.blocks > limits.max_cluster:
        return f"{limits.arch} allows clusters of at most {limits.max_cluster}; use a smaller cluster"
    if isinstance(variant, Strip):
        return _for_strip(variant, sizes, limits)
    return (
        _for_steps(variant) or _for_shared_memory(variant, sizes, limits) or _for_registers(variant, limits)
    )


def _for_strip(variant: Strip, sizes: Sizes, limits: Limits) -> str | None:
    if reason := strips.obstacle(variant.program):
        return reason
    if variant.split > 1 and not variant.program.splits:
        return "picking from a stored row needs all of it in one launch; use split=1"
    if variant.is_resident:
        return 'a split strip stays on chip for no pass; use keep="reread", or split=1'
    if variant.threads % variant.across and not variant.is_fitted:
        return (
            f"a strip of {variant.rows_per_block} rows is {variant.across} threads wide, which does not "
            f"divide {variant.threads}; use a narrower strip, or a multiple of that many threads"
        )
    most = register_limit(variant.threads)
    if variant.held_vectors > HELD_COLUMN_BUCKETS[-1]:
        return (
            f"each thread would hold {variant.held_vectors} columns, over the limit of "
            f"{HELD_COLUMN_BUCKETS[-1]}; {_remedies(variant, limits)}"
        )
    if variant.held_vectors and variant.needed_registers > most:
        return (
            f"each thread would need {variant.needed_registers} registers, over the limit of {most} "
            f"with {variant.threads} threads; {_remedies(variant, limits)}"
        )
    return _for_shared_memory(variant, sizes, limits)


def _for_steps(variant: Variant) -> str | None:
    program = variant.program
    if variant.split > 1 and not program.splits:
        return "a selection, a sort or a loop needs all of a row in one launch; use split=1"
    if variant.is_resident and not (program.is_plain and program.stages and not program.column_sums):
        return (
            "a split row stays on chip only for plain reductions, with no gradient of a shared array; "
            'use keep="reread"'
        )
    if variant.rows_per_block == 1:
        return None
    if not program.packs:
        return "this function keeps rows in shared memory, which takes a block for each; use rows_per_block=1"
    for domain in range(program.domains):
        if (group := program.largest_group(domain)) > variant.team * variant.in_domain(
            domain
        ).addressing.lanes:
            return f"a row's {variant.team} threads cannot hold a group of {group}; use fewer rows_per_block"
    return None


def _for_shared_memory(variant: Variant, sizes: Sizes, limits: Limits) -> str | None:
    program = variant.program
    # No word of totals, and no tile's padding, takes as much as this.
    rest = 384 * (sum(program.stage_words) + program.reused_words + len(variant.kept))
    is_near = isinstance(variant, Strip) or bool(program.steps)
    is_near = is_near or variant.tile_bytes(sizes[0]) + rest > limits.shared_bytes
    if is_near and (needed := shared_bytes(variant, sizes)) > limits.shared_bytes:
        return (
            f"each block needs {needed / KIB:.1f} KiB of shared memory, over the limit of "
            f"{limits.shared_bytes // KIB} KiB on {limits.arch}; {_remedies(variant, limits)}"
        )
    return None


def _for_registers(variant: Variant, limits: Limits) -> str | None:
    if not variant.held_vectors:
        return None
    vector_bytes = variant.addressing.lanes * variant.kept_bytes
    registers = -(-variant.held_vectors * vector_bytes // 4)
    most = register_limit(variant.threads) - _WORKING_REGISTERS
    most = min(most, -(-HELD_VECTOR_BUCKETS[-1] * vector_bytes // 4))
    if registers > most:
        return (
            f"each thread would hold {registers} registers of the row, over the limit of {most} "
            f"with {variant.threads} threads; {_remedies(variant, limits)}"
        )
    return None


def _remedies(variant: Variant, limits: Limits) -> str:
    is_strip = isinstance(variant, Strip)
    is_packed = variant.rows_per_block > 1 and not is_strip
    helps = {
        "a narrower strip": is_strip,
        "fewer rows_per_block": is_packed,
        "a larger cluster": not is_packed and variant.blocks < limits.max_cluster,
        "a larger split": variant.is_resident,
        "a smaller retain": len(variant.kept) > 1,
        'keep="reread"': True,
    }
    return f"use {', or '.join(remedy for remedy, applies in helps.items() if applies)}"

"""The cost model's inputs: the bytes, instructions and threads that each schedule needs."""

from typing import NamedTuple

import numpy as np

Column = np.ndarray


class Features(NamedTuple):
    """Each field has one entry per schedule. Bytes are per element, except `tile_bytes`."""

    rows: Column
    width: Column
    read_bytes: Column  # each row once
    written_bytes: Column
    has_halves: Column  # rows of 16-bit floats
    stages: Column
    words: Column  # of all the stages' totals
    instructions: Column  # for one element, over all the passes
    functions: Column  # of those, operations that take several, like exp
    double_functions: Column  # and of those, the ones in float64
    row_instructions: Column
    row_double_functions: Column
    is_online: Column
    is_ordered: Column  # it has a scan
    step_instructions: Column  # more, that scans, selections and the like declare
    step_row_instructions: Column
    step_stages: Column  # theirs, among the stages
    summed_bytes: Column  # per column, of gradients that are summed over the rows
    cluster: Column
    threads: Column
    rows_per_block: Column
    split: Column
    two_barriers: Column
    tile_bytes: Column  # of shared memory, per block
    held_vectors: Column  # in each thread's registers, per array
    looks_ahead: Column
    prefetches: Column
    lanes: Column
    has_edges: Column
    kept_arrays: Column
    kept_bytes: Column
    replayed_bytes: Column  # read back from the chip
    reread_bytes: Column  # of rows, read again from L2 or memory
    revisited_bytes: Column  # what L2 must hold, for all of those to hit
    broadcast_bytes: Column  # read from arrays shared by all rows
    loading_passes: Column  # those that read something that is not kept
    wide_accesses: Column  # to device memory, per vector
    narrow_accesses: Column  # per element
    staged_accesses: Column  # per element, to the arrays that a block copies to or from shared memory
    registers: Column  # that a thread would take, with no bounds
    bounded_blocks: Column  # per multiprocessor, by the kernel's bounds on its registers
    rows_at_once: Column  # the most, if the kernel loops over them. Otherwise 0.
    loads_ahead: Column  # its next row, into shared memory
    sums_in_memory: Column
    is_full: Column  # its sweeps have no branches

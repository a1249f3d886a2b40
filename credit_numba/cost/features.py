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
    stages: Column
    words: Column  # of all the stages' totals
    instructions: Column  # for one element, over all the passes
    row_instructions: Column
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
    known_registers: Column  # of a thread, beside the rows that it holds. With 0 they are estimated.

"""Random programs, judged both by the simulator's clocks and by plain sets of events."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import credit_numba as credit
from credit_numba import cluster, fence

BLOCKS, THREADS, CLUSTER = 4, 34, 2
# Two lanes of one warp and one of the next, in each block.
ACTORS = [block * THREADS + thread for block in range(BLOCKS) for thread in (0, 1, 33)]
READ, WRITE, SYNCWARP, SYNCTHREADS, CLUSTER_SYNC, RELAXED_SYNC, FENCE = range(7)
GROUP_OF = {
    SYNCWARP: lambda actor: (actor // THREADS, actor % THREADS // 32),
    SYNCTHREADS: lambda actor: actor // THREADS,
    CLUSTER_SYNC: lambda actor: actor // (THREADS * CLUSTER),
    RELAXED_SYNC: lambda actor: actor // (THREADS * CLUSTER),
}


@credit.jit(cluster=CLUSTER)
def interpret(program, cells):
    for step, actor in program:
        if step == SYNCWARP:
            cuda.syncwarp()
        if step == SYNCTHREADS:
            cuda.syncthreads()
        if step == CLUSTER_SYNC:
            cluster.sync()
        if step == RELAXED_SYNC:
            cluster.arrive(relaxed=True)
            cluster.wait()
        if actor == cuda.grid(1):
            if step == READ:
                cells[0]
            if step == WRITE:
                cells[0] = 1
            if step == FENCE:
                fence.cluster()


def has_race(program):
    known = {actor: set() for actor in ACTORS}
    fenced = {actor: set() for actor in ACTORS}
    accesses = []
    for event, (step, actor) in enumerate(program):
        if step in GROUP_OF:
            released = fenced if step == RELAXED_SYNC else known
            group = GROUP_OF[step]
            known = {
                a: known[a].union(*(released[b] for b in ACTORS if group(a) == group(b))) for a in ACTORS
            }
        elif step == FENCE:
            fenced[actor] = set(known[actor])
        else:
            if any(WRITE in (step, kind) and earlier not in known[actor] for earlier, kind in accesses):
                return True
            accesses.append((event, step))
            known[actor].add(event)
    return False


# Mostly one cluster, or nearly every program would race.
actors = st.sampled_from(ACTORS[:6] * 6 + ACTORS[6:7])
steps = st.tuples(st.sampled_from([READ, READ, WRITE, FENCE, *GROUP_OF]), actors)


@settings(max_examples=200)
@given(st.lists(steps, min_size=4, max_size=12), st.integers(0, 99))
def test_a_race_is_reported_exactly_when_there_is_one(program, seed):
    padded = program + [(-1, -1)] * (12 - len(program))  # so that it is compiled once
    try:
        with credit.simulate(seed):
            interpret[BLOCKS, THREADS](tuple(padded), np.zeros(1))
    except credit.RaceError:
        assert has_race(program)
    else:
        assert not has_race(program)

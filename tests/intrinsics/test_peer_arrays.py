"""Instructions that reach only their own block's shared memory refuse an array from `cluster.map`."""

import numpy as np
import pytest
from numba import cuda, float32, uint64

import credit_numba as credit
from credit_numba import cluster, mbarrier, memory

MISUSES = {
    "bulk_load": lambda x, tile, full, far, far_full: memory.bulk_load(far, x, far_full, 0),
    "its mbarrier": lambda x, tile, full, far, far_full: memory.bulk_load(tile, x, far_full, 0),
    "bulk_store": lambda x, tile, full, far, far_full: memory.bulk_store(x, far[4:8]),
    "bulk_multicast": lambda x, tile, full, far, far_full: memory.bulk_multicast(far, x, full, 0, 1),
    "bulk_copy_peer": lambda x, tile, full, far, far_full: memory.bulk_copy_peer(tile, far, full, 0, 1),
    "copy_async": lambda x, tile, full, far, far_full: memory.copy_async(far, 0, x, 0),
    "store_async": lambda x, tile, full, far, far_full: memory.store_async(far, 0, x[0], full, 0, 0),
    "init": lambda x, tile, full, far, far_full: mbarrier.init(far_full, 0, 1),
    "arrive": lambda x, tile, full, far, far_full: mbarrier.arrive(far_full if x[0] else full, 0),
    "arrive_expect": lambda x, tile, full, far, far_full: mbarrier.arrive_expect(far_full, 0, 16),
    "arrive_peer": lambda x, tile, full, far, far_full: mbarrier.arrive_peer(far_full, 0, 0),
    "wait": lambda x, tile, full, far, far_full: mbarrier.wait(far_full, 0, 0),
}


def calling(function):
    helper = credit.jit(device=True)(function)

    @credit.jit(cluster=2)
    def kernel(x):
        tile, full = cuda.shared.array(8, float32, alignment=16), cuda.shared.array(1, uint64)
        mbarrier.init(full, 0, 1)
        cluster.sync()
        if cluster.rank() == 0:
            helper(x, tile, full, cluster.map(tile, 1), cluster.map(full, 1))
        cluster.sync()

    return kernel


@pytest.mark.parametrize("name", MISUSES)
def test_a_peers_array_is_refused(name):
    kernel, x = calling(MISUSES[name]), np.ones(4, np.float32)
    with credit.simulate(), pytest.raises(credit.CreditError, match=r"own"):
        kernel[2, 1](x)
    with pytest.raises(credit.CreditError, match=r"array from cluster\.map to a block-local instruction"):
        kernel.ptx(x)


def test_plain_accesses_to_a_peer_mix_with_local_instructions(backend, assembled_once):
    def mixed(x, tile, full, far, far_full):
        far[1] = 3
        mbarrier.arrive(full, 0)
        mbarrier.arrive_peer(full, 0, 1)
        x[0] = cuda.atomic.add(far, 1, 1) + far[1]

    calling(mixed)[2, 1](x := np.ones(4, np.float32))
    assert x[0] == 7

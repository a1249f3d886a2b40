"""A histogram whose bins are spread over the shared memory of a cluster.

Each block owns a quarter of the bins, and any thread adds to any bin with an atomic on its owner's shared
memory. A cluster thus holds four times the bins that one block could, and global memory gets one atomic
per bin per cluster, however many samples there are.

It runs on a GPU with clusters (sm_90 or later), or in the simulator if there is no GPU.
"""

import numpy as np
from numba import cuda, int32

import credit_numba as credit

CLUSTER = 4
THREADS = 128
MAX_CLUSTERS = 64
SAMPLES_PER_THREAD = 16


@credit.jit(cluster=CLUSTER)
def count_samples(samples: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts[k]` the number of samples equal to k. Samples outside `counts` are left out."""
    bins = cuda.shared.array(0, int32)  # sized at the launch
    owned = (len(counts) + CLUSTER - 1) // CLUSTER
    for place in range(cuda.threadIdx.x, owned, cuda.blockDim.x):
        bins[place] = 0
    credit.cluster.sync()  # every peer has started, and has cleared its bins

    for position in range(cuda.grid(1), len(samples), cuda.gridsize(1)):
        sample = samples[position]
        if 0 <= sample < len(counts):
            cuda.atomic.add(credit.cluster.map(bins, sample // owned), sample % owned, 1)
    credit.cluster.sync()  # every peer has finished adding, so this block may read its bins and exit

    first = credit.cluster.rank() * owned
    for place in range(cuda.threadIdx.x, owned, cuda.blockDim.x):
        if bins[place]:
            cuda.atomic.add(counts, first + place, bins[place])


def launch_for(samples: int, bins: int) -> tuple[int, int, int, int]:
    """The grid, block, stream and shared bytes."""
    clusters = min(samples // (CLUSTER * THREADS * SAMPLES_PER_THREAD) + 1, MAX_CLUSTERS)
    return clusters * CLUSTER, THREADS, 0, -(-bins // CLUSTER) * np.dtype(np.int32).itemsize


def histogram(samples: np.ndarray, bins: int) -> np.ndarray:
    counts = np.zeros(bins, np.int32)
    count_samples[launch_for(len(samples), bins)](samples, counts)
    return counts


def main() -> None:
    bins = 1001
    samples = np.random.default_rng(0).binomial(bins - 1, 0.5, 10_000).astype(np.int32)
    counts = histogram(samples, bins)
    np.testing.assert_array_equal(counts, np.bincount(samples, minlength=bins))
    for first in range(450, 550, 10):
        total = counts[first : first + 10].sum()
        print(f"{first}-{first + 9} {total:5} {'#' * (total // 50)}")
    print(f"{counts.sum():,} samples in {bins:,} bins: equal to np.bincount")


if __name__ == "__main__":
    main()

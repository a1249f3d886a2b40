"""What a GPU allows a launch to ask for."""

from dataclasses import dataclass

from credit_numba.errors import ArgumentError

KIB = 1024
WARP_SIZE = 32
ALL_LANES = 2**WARP_SIZE - 1
CLUSTER_SIZES = (1, 2, 4, 8, 16)  # those that row kernels use
MAX_THREADS = 1024
MAX_BLOCK_SHAPE = (1024, 1024, 64)
MAX_GRID_SHAPE = (2**31 - 1, 65535, 65535)
MAX_STATIC_SHARED_BYTES = 48 * KIB
REGISTERS_PER_BLOCK = 65536
MAX_REGISTERS_PER_THREAD = 255


@dataclass(frozen=True)
class Limits:
    capability: tuple[int, int]
    shared_bytes: int  # per block, static and dynamic together
    max_cluster: int

    @property
    def arch(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def target(self) -> str:
        """What a kernel for this very GPU is compiled for. "a" adds the instructions that only it has."""
        return self.arch + "a" * self.has_clusters

    @property
    def has_clusters(self) -> bool:
        """Clusters, mbarrier byte counts, bulk copies and dependent launch all came with sm_90."""
        return self.capability >= (9, 0)


def cluster_sizes(limits: Limits) -> list[int]:
    return [size for size in CLUSTER_SIZES if size <= limits.max_cluster]


ARCHITECTURES = {
    limits.arch: limits
    for limits in (
        Limits((7, 5), 64 * KIB, 1),
        Limits((8, 0), 163 * KIB, 1),
        Limits((8, 6), 99 * KIB, 1),
        Limits((8, 9), 99 * KIB, 1),
        Limits((9, 0), 227 * KIB, 16),
        Limits((10, 0), 227 * KIB, 16),
        Limits((12, 0), 99 * KIB, 8),
    )
}


def limits_of(arch: str) -> Limits:
    """`arch` may end in "a", which adds instructions and changes no limit."""
    if not isinstance(arch, str) or arch.removesuffix("a") not in ARCHITECTURES:
        raise ArgumentError(f"arch is {arch!r}; use one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[arch.removesuffix("a")]

"""What a GPU allows a launch to ask for."""

from dataclasses import dataclass

from credit_numba.errors import ArgumentError

KIB = 1024
WARP_SIZE = 32
SECTOR_BYTES = 32  # the least that moves to or from L2
LINE_BYTES = 128  # of cache
ALL_LANES = 2**WARP_SIZE - 1
CLUSTER_SIZES = (1, 2, 4, 8, 16)  # those that row kernels use
MAX_THREADS = 1024
MAX_BLOCK_SHAPE = (1024, 1024, 64)
MAX_GRID_SHAPE = (2**31 - 1, 65535, 65535)
MAX_STATIC_SHARED_BYTES = 48 * KIB
MAX_LOCAL_BYTES = 512 * KIB  # per thread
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
        """What a kernel for this very GPU is compiled for. "a" adds `wgmma`, which only sm_90 has."""
        return self.arch + "a" * (self.capability == (9, 0))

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
        Limits((8, 7), 163 * KIB, 1),
        Limits((8, 9), 99 * KIB, 1),
        Limits((9, 0), 227 * KIB, 16),
        Limits((10, 0), 227 * KIB, 16),
        Limits((10, 3), 227 * KIB, 16),
        Limits((11, 0), 227 * KIB, 8),
        Limits((12, 0), 99 * KIB, 8),
        Limits((12, 1), 99 * KIB, 8),
    )
}


def check_local_bytes(what: str, nbytes: int) -> None:
    if nbytes > MAX_LOCAL_BYTES:
        raise ArgumentError(
            f"{what} takes {nbytes:,} bytes of local memory, over a thread's limit of {MAX_LOCAL_BYTES:,}; "
            "use smaller local arrays, or pass a global array with a part for each thread"
        )


def limits_of(arch: str) -> Limits:
    """From sm_90 `arch` may end in "a", which adds instructions and changes no limit."""
    limits = ARCHITECTURES.get(arch.removesuffix("a")) if isinstance(arch, str) else None
    if limits is None or (arch.endswith("a") and not limits.has_clusters):
        raise ArgumentError(f"arch is {arch!r}; use one of {', '.join(ARCHITECTURES)}")
    return limits

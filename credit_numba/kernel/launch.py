"""A launch configuration, and its checks against a device's limits."""

import math
from dataclasses import dataclass
from typing import Any

from credit_numba.errors import ArgumentError, brief
from credit_numba.intrinsics.machine import Dim3
from credit_numba.kernel.integers import as_integer
from credit_numba.kernel.limits import MAX_BLOCK_SHAPE, MAX_GRID_SHAPE, MAX_THREADS, Limits


def as_dim3(name: str, value: Any) -> Dim3:
    sizes = [as_integer(name, size) for size in (value if isinstance(value, tuple | list) else [value])]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ArgumentError(f"{name} is {brief(value)}; give one to three sizes, each at least 1")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@dataclass(frozen=True)
class Launch:
    grid: Dim3  # in blocks, as in Numba
    block: Dim3
    cluster: Dim3 = (1, 1, 1)
    shared_bytes: int = 0  # dynamic
    # The kernel may start before the previous one ends, and waits for it itself.
    starts_early: bool = False
    is_cooperative: bool = False  # all its blocks run at once, or the driver refuses it

    def __post_init__(self) -> None:
        for name, shape, most in (
            ("grid", self.grid, MAX_GRID_SHAPE),
            ("block", self.block, MAX_BLOCK_SHAPE),
        ):
            if any(size > limit for size, limit in zip(shape, most, strict=True)):
                raise ArgumentError(f"{name} is {shape}, over the limit of {most}; use a smaller {name}")
        if self.threads > MAX_THREADS:
            raise ArgumentError(
                f"block {self.block} has {self.threads} threads, over the limit of {MAX_THREADS}; "
                "use more, smaller blocks"
            )
        if any(blocks % size for blocks, size in zip(self.grid, self.cluster, strict=True)):
            rounded = tuple(
                blocks + -blocks % size for blocks, size in zip(self.grid, self.cluster, strict=True)
            )
            raise ArgumentError(
                f"cluster {self.cluster} does not divide grid {self.grid}; the grid counts blocks, "
                f"so make it a multiple of the cluster, such as {rounded}"
            )
        if self.shared_bytes < 0:
            raise ArgumentError(f"shared_bytes is {self.shared_bytes}; it must be 0 or more")

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    def check(self, limits: Limits, static_shared_bytes: int = 0) -> None:
        check_cluster_size(self.cluster_size, limits)
        if self.starts_early and not limits.has_clusters:
            raise ArgumentError(
                f"dependent_launch needs sm_90 or later, and this is {limits.arch}; leave it out"
            )
        if self.shared_bytes + static_shared_bytes > limits.shared_bytes:
            static = f" plus {static_shared_bytes} bytes of static arrays" if static_shared_bytes else ""
            raise ArgumentError(
                f"shared_bytes of {self.shared_bytes}{static} is over the limit of "
                f"{limits.shared_bytes} bytes of shared memory per block on {limits.arch}; "
                "use less, or spread it over a larger cluster"
            )


def check_cluster_size(size: int, limits: Limits) -> None:
    if size > limits.max_cluster:
        fix = "use a smaller cluster" if limits.has_clusters else "clusters need sm_90 or later"
        raise ArgumentError(
            f"cluster has {size} blocks, over the limit of {limits.max_cluster} on {limits.arch}; {fix}"
        )

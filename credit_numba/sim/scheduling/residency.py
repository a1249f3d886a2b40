"""Which clusters hold a place on the device, and which of those the simulator has started."""

import random
from fractions import Fraction

from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sim.options import Options
from credit_numba.sim.scheduling.hierarchy import Kernel

MULTIPROCESSORS = 132
BLOCKS_PER_MULTIPROCESSOR = 32
WARPS_PER_MULTIPROCESSOR = 64


class Residency:
    """A cluster keeps its place until it ends, so clusters that spin can starve those without one."""

    def __init__(self, options: Options, kernels: list[Kernel], generator: random.Random) -> None:
        self._random = generator
        self._queued = list(kernels)
        self._shares = {kernel: _share_of_device(kernel, options) for kernel in kernels}
        self._free = Fraction(1)
        # Places held by clusters that have no threads yet, as (kernel, position in its grid).
        self.unstarted: list[tuple[Kernel, int]] = []
        # At first the device is empty, and each launch takes all it can before the next one arrives.
        for kernel in kernels:
            while self._can_admit(kernel):
                self._admit(kernel)

    def take_unstarted(self) -> tuple[Kernel, int]:
        places = self.unstarted
        chosen = self._random.randrange(len(places))
        places[chosen], places[-1] = places[-1], places[chosen]
        return places.pop()

    def vacate(self, kernel: Kernel) -> None:
        kernel.unfinished_clusters -= 1
        self._free += self._shares[kernel]
        self.fill()

    def fill(self) -> None:
        while candidates := [each for each in self._queued if self._can_admit(each)]:
            self._admit(self._random.choice(candidates))

    def starved(self) -> list[Kernel]:
        """The kernels that could run more blocks if the device had room."""
        return [kernel for kernel in self._queued if kernel.may_start]

    def _can_admit(self, kernel: Kernel) -> bool:
        has_more = kernel.admitted_clusters < kernel.clusters
        return has_more and kernel.may_start and self._shares[kernel] <= self._free

    def _admit(self, kernel: Kernel) -> None:
        self._free -= self._shares[kernel]
        self.unstarted.append((kernel, kernel.admitted_clusters))
        kernel.admitted_clusters += 1
        if kernel.admitted_clusters == kernel.clusters:
            self._queued.remove(kernel)


def _share_of_device(kernel: Kernel, options: Options) -> Fraction:
    launch = kernel.launch
    per_multiprocessor = min(
        BLOCKS_PER_MULTIPROCESSOR,
        WARPS_PER_MULTIPROCESSOR // -(-launch.threads // WARP_SIZE),
        max(1, options.limits.shared_bytes // max(1, launch.shared_bytes)),
    )
    return Fraction(launch.cluster_size, options.resident_blocks or MULTIPROCESSORS * per_multiprocessor)

"""Terms that several of the models share."""

from typing import NamedTuple, Protocol

import numpy as np

from credit_numba.cost.features import Column, Features
from credit_numba.cost.profile import Profile


class ClusterCosts(NamedTuple):
    """The fields of `profile.Cluster`, for each schedule's cluster size."""

    multiprocessors: Column
    barrier_cycles: Column
    exchange_cycles: Column

    def exchanging(self, two_barriers: Column, barriers: Column | float, exchanges: Column | float) -> Column:
        """The cycles of so many `barriers` for the schedules that use those, or else of the `exchanges`."""
        return np.where(two_barriers > 0, barriers * self.barrier_cycles, exchanges * self.exchange_cycles)


class InstructionCosts(Protocol):
    @property
    def per_operation(self) -> float: ...

    @property
    def per_narrow_access(self) -> float: ...


def by_cluster_size(cluster: Column, values: list[float]) -> Column:
    """`values` has one for each of `CLUSTER_SIZES`."""
    return np.take(values, np.log2(cluster).astype(int))


def cluster_costs(cluster: Column, profile: Profile) -> ClusterCosts:
    fields = [[getattr(each, name) for each in profile.by_cluster_size] for name in ClusterCosts._fields]
    return ClusterCosts(*[by_cluster_size(cluster, values) for values in fields])


def element_instructions(features: Features, costs: InstructionCosts) -> Column:
    """For each element of a vector, over all the passes."""
    return costs.per_operation * features.instructions + costs.per_narrow_access * features.narrow_accesses


def soft_maximum(times: np.ndarray, exponent: Column | float) -> Column:
    """Down the first axis. It is their sum with an exponent of 1, and nears the largest as that grows."""
    worst = np.maximum(times.max(axis=0), 1e-12)
    return worst * ((times / worst) ** exponent).sum(axis=0) ** (1 / exponent)

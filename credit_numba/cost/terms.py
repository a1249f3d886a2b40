"""Terms that the models of rows and of strips share."""

from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost.features import Column
from credit_numba.cost.profile import Profile

LIMITS = (
    "memory bandwidth",
    "L2 bandwidth",
    "a multiprocessor's bandwidth",
    "instruction issue",
    "starting blocks",
    "latency",
)


class ClusterCosts(NamedTuple):
    """The fields of `profile.Cluster`, for each schedule's cluster size."""

    multiprocessors: Column
    barrier_cycles: Column
    exchange_cycles: Column

    def exchanging(self, two_barriers: Column, barriers: Column | float, exchanges: Column | float) -> Column:
        """The cycles of so many `barriers` for the schedules that use those, or else of the `exchanges`."""
        return np.where(two_barriers > 0, barriers * self.barrier_cycles, exchanges * self.exchange_cycles)


def by_cluster_size(cluster: Column, values: list[float]) -> Column:
    """`values` has one for each of `CLUSTER_SIZES`."""
    return np.take(values, np.log2(cluster).astype(int))


def cluster_costs(cluster: Column, profile: Profile) -> ClusterCosts:
    fields = [[getattr(each, name) for each in profile.by_cluster_size] for name in ClusterCosts._fields]
    return ClusterCosts(*[by_cluster_size(cluster, values) for values in fields])


def arithmetic(features: Any, constants: Any) -> tuple[Column, Column]:
    """The instructions for each element over all the passes, and those for each row."""
    f, k = features, constants
    functions = k.per_function * f.functions + k.per_double_function * f.double_functions
    return (
        k.per_operation * f.instructions + functions * (1 + k.rescaling * f.is_online),
        k.per_row_operation * f.row_instructions + k.per_double_function * f.row_double_functions,
    )


def bandwidth_of(written_bytes: Column, memory_bytes: Column, profile: Profile) -> Column:
    """Memory is slower while it turns between reading and writing."""
    turning = np.minimum(1, 2 * written_bytes / np.maximum(1, memory_bytes))
    return profile.read_bandwidth + turning * (profile.copy_bandwidth - profile.read_bandwidth)


def charged_waves(waves: Column, partial_wave: float) -> Column:
    """At least one. A last wave that is not full costs more than its share, the more so among few."""
    waves = np.maximum(1, waves)
    return waves + partial_wave * (np.ceil(waves) - waves) / np.sqrt(waves)


def wave_signs(waves: Column, blocks_per_multiprocessor: Column) -> list[Column]:
    """For the correction: whether the waves are few, the last one's gap, and the multiprocessors in use."""
    return [
        np.minimum(3, waves),
        np.minimum(1, 3 / waves) * (np.ceil(waves) - waves),
        np.minimum(1, waves * blocks_per_multiprocessor),
    ]


def soft_maximum(times: np.ndarray, exponent: Column | float) -> Column:
    """Down the first axis. It is their sum with an exponent of 1, and nears the largest as that grows."""
    worst = np.maximum(times.max(axis=0), 1e-12)
    return worst * ((times / worst) ** exponent).sum(axis=0) ** (1 / exponent)

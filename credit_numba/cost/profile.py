"""What the cost model knows of a GPU, and the JSON file that holds it."""

import dataclasses
import functools
import json
import math
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from credit_numba.errors import ProfileError
from credit_numba.kernel.limits import CLUSTER_SIZES, Limits

FORMAT_VERSION = 1
# Every other number in a profile is positive.
_Count = Annotated[int, "may be 0"]


@dataclass(frozen=True)
class SharedMemory:
    """As one block of 256 threads sees it, with 16-byte accesses."""

    latency_cycles: float
    read_bytes_per_cycle: float
    store_bytes_per_cycle: float


@dataclass(frozen=True)
class Cluster:
    size: int
    multiprocessors: int  # that such clusters can fill: none spans two groups of them
    barrier_cycles: float
    exchange_cycles: float  # a block barrier, then an all-gather by `st.async`


@dataclass(frozen=True)
class Control:
    """A kernel that does nothing but start its clusters and pass their barriers."""

    cluster: int
    shared_bytes: _Count
    barriers: _Count
    seconds_per_row: float


@dataclass(frozen=True)
class Profile:
    name: str
    measured: str | None  # the date, or None for an estimate
    compute_major: int
    compute_minor: _Count
    multiprocessors: int
    clock_hz: float
    l2_bytes: int
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    # Bytes a second. A copy counts what it reads and what it writes.
    copy_bandwidth: float
    read_bandwidth: float
    write_bandwidth: float
    l2_bandwidth: float
    multiprocessor_bandwidth: float
    memory_latency_cycles: float
    l2_latency_cycles: float
    launch_seconds: float
    local: SharedMemory
    remote: SharedMemory | None  # these two are None on a GPU without clusters
    store_visibility_cycles: float | None
    clusters: tuple[Cluster, ...]
    controls: tuple[Control, ...]

    @property
    def limits(self) -> Limits:
        largest = max(cluster.size for cluster in self.clusters)
        return Limits((self.compute_major, self.compute_minor), self.shared_bytes_per_block, largest)

    @functools.cached_property
    def by_cluster_size(self) -> list[Cluster]:
        """For each of `CLUSTER_SIZES`, the costs of the nearest size that was measured."""
        return [min(self.clusters, key=lambda each: abs(each.size - size)) for size in CLUSTER_SIZES]

    @functools.cached_property
    def block_start_seconds(self) -> list[float]:
        """For each of `CLUSTER_SIZES`, the time that the GPU takes to start one more block."""
        return [self.control_seconds(size, 0, 0) / size for size in CLUSTER_SIZES]

    def control_seconds(self, cluster: int, shared_bytes: int, barriers: int) -> float:
        """Per row: the nearest measured size and shared memory, and a line through their barrier counts."""

        def distance(control: Control) -> tuple[int, int, int]:
            return (
                abs(control.cluster - cluster),
                abs(control.shared_bytes - shared_bytes),
                abs(control.barriers - barriers),
            )

        first, second, *_ = sorted(self.controls, key=distance) * 2
        if distance(first)[:2] != distance(second)[:2] or first.barriers == second.barriers:
            return first.seconds_per_row
        slope = (second.seconds_per_row - first.seconds_per_row) / (second.barriers - first.barriers)
        return max(0.0, first.seconds_per_row + slope * (barriers - first.barriers))


def save(profile: Profile, path: Path) -> None:
    document = {"format_version": FORMAT_VERSION} | dataclasses.asdict(profile)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that no other process reads half of it.
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
    draft.replace(path)


def load(path: Path) -> Profile:
    try:
        document = json.loads(path.read_bytes())
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if version != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}, and this release reads {FORMAT_VERSION}")
        return _consistent(_parse(Profile, document, ""))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ProfileError(
            f"the profile {path} cannot be used: {reason}; mend or delete it, or run `credit calibrate`"
        ) from None


def _consistent(profile: Profile) -> Profile:
    sizes = CLUSTER_SIZES if profile.limits.has_clusters else (1,)
    for index, cluster in enumerate(profile.clusters):
        wanted = f"one of {list(sizes)} on {profile.limits.arch}"
        _require(cluster.size in sizes, f"clusters[{index}].size", cluster.size, wanted)
    return profile


def _parse(kind: Any, value: Any, field: str) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _parse(members[0], value, field)
    if origin is tuple:
        _require(isinstance(value, list) and value, field, value, "a list with one entry or more")
        return tuple(_parse(members[0], entry, f"{field}[{index}]") for index, entry in enumerate(value))
    if dataclasses.is_dataclass(kind):
        return _parse_record(kind, value, field)
    if kind is str:
        _require(isinstance(value, str), field, value, "text")
        return value
    is_number = type(value) in ((int, float) if kind is float else (int,))
    least = 0 if kind is _Count else math.ulp(0)
    wanted = f"a {'number' if kind is float else 'whole number'}, {'above 0' if least else '0 or more'}"
    _require(is_number and least <= value < 2**63, field, value, wanted)
    return value


def _parse_record(kind: Any, value: Any, field: str) -> Any:
    _require(isinstance(value, dict), field, value, "an object")
    kinds, prefix = typing.get_type_hints(kind, include_extras=True), f"{field}." * bool(field)
    for names, fault in (
        (value.keys() - kinds, "is no field of a profile"),
        (kinds - value.keys(), "is missing"),
    ):
        if names:
            raise ValueError(f"{prefix}{min(names)} {fault}")
    return kind(**{name: _parse(kinds[name], value[name], prefix + name) for name in kinds})


def _require(holds: Any, field: str, value: Any, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{field} is {json.dumps(value)[:60]}, and must be {wanted}")

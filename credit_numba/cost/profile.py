"""What the cost model knows of a GPU, and the JSON file that holds it."""

import dataclasses
import functools
import json
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from credit_numba.errors import ProfileError
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, MAX_THREADS, Limits

FORMAT_VERSION = 1
# Each number has a least and a most. They are far from any GPU's, but catch a slip such as GB/s for bytes.
_Cycles = Annotated[float, 1, 1e6]
_BytesPerCycle = Annotated[float, 0.1, 1e5]
_Bandwidth = Annotated[float, 1e8, 1e15]
_Units = Annotated[int, 1, 10_000]
_SharedBytes = Annotated[int, KIB, 16 * KIB * KIB]


@dataclass(frozen=True)
class SharedMemory:
    """As one block of 256 threads sees it, with 16-byte accesses."""

    latency_cycles: _Cycles
    read_bytes_per_cycle: _BytesPerCycle
    store_bytes_per_cycle: _BytesPerCycle


@dataclass(frozen=True)
class Cluster:
    size: _Units
    multiprocessors: _Units  # that such clusters can fill: none spans two groups of them
    barrier_cycles: _Cycles
    exchange_cycles: _Cycles  # a block barrier, then an all-gather by `st.async`


@dataclass(frozen=True)
class Control:
    """A kernel that does nothing but start its clusters and pass their barriers."""

    cluster: _Units
    shared_bytes: Annotated[int, 0, 16 * KIB * KIB]
    barriers: Annotated[int, 0, 1000]
    seconds_per_row: Annotated[float, 1e-12, 1e-3]


@dataclass(frozen=True)
class Profile:
    name: str
    measured: str | None  # the date, or None for an estimate
    compute_major: Annotated[int, 5, 99]
    compute_minor: Annotated[int, 0, 9]
    multiprocessors: _Units
    clock_hz: Annotated[float, 1e7, 1e11]
    l2_bytes: Annotated[int, 64 * KIB, 16 * KIB**3]
    shared_bytes_per_block: _SharedBytes
    shared_bytes_per_multiprocessor: _SharedBytes
    threads_per_multiprocessor: Annotated[int, MAX_THREADS, 64 * MAX_THREADS]
    blocks_per_multiprocessor: _Units
    # Bytes a second. A copy counts what it reads and what it writes.
    copy_bandwidth: _Bandwidth
    read_bandwidth: _Bandwidth
    write_bandwidth: _Bandwidth
    l2_bandwidth: _Bandwidth
    multiprocessor_bandwidth: _Bandwidth
    memory_latency_cycles: _Cycles
    l2_latency_cycles: _Cycles
    launch_seconds: Annotated[float, 1e-9, 1e-2]
    local: SharedMemory
    remote: SharedMemory | None  # these two are None on a GPU without clusters
    store_visibility_cycles: _Cycles | None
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
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if version != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}, and this release reads {FORMAT_VERSION}")
        return _consistent(_parse(Profile, document, ""))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ProfileError(
            f"the profile {path} cannot be used: {reason}; mend or delete it, or run `credit calibrate`"
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep the last, so an edit added above the original would do nothing."""
    record: dict[str, Any] = {}
    for name, value in pairs:
        if name in record:
            raise ValueError(f"{name} is given twice")
        record[name] = value
    return record


def _consistent(profile: Profile) -> Profile:
    per_block, most = profile.shared_bytes_per_block, profile.shared_bytes_per_multiprocessor
    wanted = f"at most shared_bytes_per_multiprocessor, {most}"
    _require(per_block <= most, "shared_bytes_per_block", per_block, wanted)
    allowed = CLUSTER_SIZES if profile.limits.has_clusters else (1,)
    for index, cluster in enumerate(profile.clusters):
        wanted = f"one of {list(allowed)} on {profile.limits.arch}"
        _require(cluster.size in allowed, f"clusters[{index}].size", cluster.size, wanted)
        fits = cluster.size <= cluster.multiprocessors <= profile.multiprocessors
        wanted = f"from its size, {cluster.size}, to the GPU's multiprocessors, {profile.multiprocessors}"
        _require(fits, f"clusters[{index}].multiprocessors", cluster.multiprocessors, wanted)
    # The models would give a missing size the costs of its neighbour.
    sizes = sorted(cluster.size for cluster in profile.clusters)
    needed = [size for size in allowed if size <= sizes[-1]]
    if sizes != needed:
        raise ValueError(f"clusters has the sizes {sizes}, and must have each of {needed} once")
    for index, control in enumerate(profile.controls):
        wanted = f"one of {list(allowed)} on {profile.limits.arch}"
        _require(control.cluster in allowed, f"controls[{index}].cluster", control.cluster, wanted)
    if missing := set(sizes) - {control.cluster for control in profile.controls}:
        raise ValueError(f"controls has no entry whose cluster is {min(missing)}")
    return profile


def _parse(kind: Any, value: Any, field: str) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _parse(members[0], value, field)
    if origin is tuple:
        _require(isinstance(value, list) and value, field, value, "a list with one entry or more")
        return tuple(_parse(members[0], entry, f"{field}[{index}]") for index, entry in enumerate(value))
    if dataclasses.is_dataclass(kind):
        return _parse_record(kind, value, field)
    if kind is str:
        _require(isinstance(value, str) and value.isprintable(), field, value, "text on one line")
        return value
    number, least, most = members
    is_in_range = type(value) in (int, float) and least <= value <= most
    wanted = (
        f"a number from {least:g} to {most:g}"
        if number is float
        else f"a whole number from {least} to {most}"
    )
    _require(is_in_range and number(value) == value, field, value, wanted)
    return number(value)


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

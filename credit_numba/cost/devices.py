"""Which profile describes a GPU: the one calibrated here, a shipped one, or an estimate."""

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from credit_numba.cost.profile import Profile
from credit_numba.cost.profile_file import load
from credit_numba.errors import ArgumentError
from credit_numba.gpu.device import Device
from credit_numba.kernel.backend import Backend

_SHIPPED_FOLDER = Path(__file__).parent / "profiles"
_REFERENCE = "h100"


class Source(NamedTuple):
    profile: Profile
    origin: str  # for people to read


def saved_path(device_name: str) -> Path:
    stem = re.sub(r"[^a-z0-9]+", "-", device_name.lower()).strip("-")
    return platformdirs.user_data_path("credit_numba", appauthor=False) / "profiles" / f"{stem}.json"


@functools.cache
def _shipped() -> dict[str, Source]:
    paths = sorted(_SHIPPED_FOLDER.glob("*.json"))
    return {path.stem: Source(load(path), f"the shipped profile {path.stem}") for path in paths}


def reference() -> Source:
    """What stands in for a GPU where there is none."""
    return _shipped()[_REFERENCE]


def shipped_for(device_name: str) -> Source | None:
    return next((each for each in _shipped().values() if each.profile.name == device_name), None)


def named(device: Any) -> Source:
    """A shipped profile, or the one in a file."""
    if isinstance(device, str) and device.lower() in _shipped():
        return _shipped()[device.lower()]
    if not isinstance(device, str | os.PathLike) or not os.path.exists(device):
        raise ArgumentError(
            f"device is {device!r}; use {' or '.join(map(repr, _shipped()))}, "
            "or the path of a profile that `credit calibrate` saved"
        )
    return Source(load(Path(device)), f"the profile {device}")


@functools.cache
def for_gpu(device: Device) -> Source:
    """It launches nothing, and reads the files once in a process."""

    def fits(profile: Profile) -> bool:
        # One name can cover differently partitioned cards.
        return (profile.name, profile.multiprocessors) == (
            device.name,
            device.attribute("MULTIPROCESSOR_COUNT"),
        )

    path = saved_path(device.name)
    saved = [Source(load(path), f"the calibration in {path}")] if os.path.exists(path) else []
    for source in (*saved, *_shipped().values()):
        if fits(source.profile):
            return source
    return Source(estimate(device), "an estimate from its attributes; `credit calibrate` measures it")


def for_backend(backend: Backend | None) -> Source:
    return for_gpu(backend) if isinstance(backend, Device) else reference()


def attributes(device: Device) -> dict[str, Any]:
    """The fields of a profile that the driver can tell."""
    return {
        "name": device.name,
        "compute_major": device.limits.capability[0],
        "compute_minor": device.limits.capability[1],
        "multiprocessors": device.attribute("MULTIPROCESSOR_COUNT"),
        "clock_hz": 1e3 * device.attribute("CLOCK_RATE"),
        "l2_bytes": device.attribute("L2_CACHE_SIZE"),
        "shared_bytes_per_block": device.limits.shared_bytes,
        "shared_bytes_per_multiprocessor": device.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        "threads_per_multiprocessor": device.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        "blocks_per_multiprocessor": device.attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
    }


def usable_multiprocessors(device: Device, cluster: int) -> int:
    if cluster == 1:
        return device.attribute("MULTIPROCESSOR_COUNT")
    return cluster * device.resident_clusters(cluster, device.limits.shared_bytes)


# What the driver's attributes give for the reference GPU: a 5,120-bit bus at 2,619 MHz, on both edges.
_REFERENCE_PEAK_BANDWIDTH = 640 * 2 * 2619e6


def estimate(device: Device) -> Profile:
    """The reference's cycle counts, and its bandwidths scaled by this GPU's memory bus, size and clock."""
    known, base = attributes(device), reference().profile
    peak = device.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 * 2e3 * device.attribute("MEMORY_CLOCK_RATE")
    clock = known["clock_hz"] / base.clock_hz
    size = clock * known["multiprocessors"] / base.multiprocessors
    memory = peak / _REFERENCE_PEAK_BANDWIDTH or size  # some integrated GPUs report no bus
    has_clusters, largest = device.limits.has_clusters, device.limits.max_cluster
    return dataclasses.replace(
        base,
        **known,
        measured=None,
        copy_bandwidth=memory * base.copy_bandwidth,
        read_bandwidth=memory * base.read_bandwidth,
        write_bandwidth=memory * base.write_bandwidth,
        l2_bandwidth=max(size, memory) * base.l2_bandwidth,
        multiprocessor_bandwidth=clock * base.multiprocessor_bandwidth,
        remote=base.remote if has_clusters else None,
        store_visibility_cycles=base.store_visibility_cycles if has_clusters else None,
        clusters=tuple(
            dataclasses.replace(cluster, multiprocessors=usable_multiprocessors(device, cluster.size))
            for cluster in base.clusters
            if cluster.size <= largest
        ),
        controls=tuple(
            dataclasses.replace(control, seconds_per_row=control.seconds_per_row / size)
            for control in base.controls
            if control.cluster <= largest
        ),
    )

"""The schedules that `tune` has picked, kept in the disk cache for other processes.

An entry has no cubin. Its JSON has the schedule's fields, and the number of candidates that were timed.
"""

import dataclasses
import hashlib
from collections.abc import Hashable
from typing import NamedTuple

from credit_numba.gpu import disk_cache
from credit_numba.gpu.device import Device
from credit_numba.rowwise.schedule import Schedule

_FORMAT = "tuned schedule 1"


class Tuned(NamedTuple):
    schedule: Schedule
    candidates: int


def load(device: Device, problem: Hashable, wanted: Schedule) -> Tuned | None:
    if (entry := disk_cache.read(_key(device, problem, wanted))) is None:
        return None
    facts, _ = entry
    return Tuned(Schedule(**facts["schedule"]), facts["candidates"])


def save(device: Device, problem: Hashable, wanted: Schedule, tuned: Tuned) -> None:
    facts = {"schedule": dataclasses.asdict(tuned.schedule), "candidates": tuned.candidates}
    disk_cache.write(_key(device, problem, wanted), facts, b"")


def _key(device: Device, problem: Hashable, wanted: Schedule) -> str:
    """It leaves out the package's version, since a timing holds as long as the program does."""
    return hashlib.sha256(repr((_FORMAT, device.name, problem, wanted)).encode()).hexdigest()

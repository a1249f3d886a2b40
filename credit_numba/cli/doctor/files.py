"""What the package keeps on disk: the profile and the cache."""

import os
import tempfile

from credit_numba.cli import cache
from credit_numba.cli.doctor.finding import Finding
from credit_numba.cost import devices
from credit_numba.errors import ProfileError
from credit_numba.gpu import disk_cache
from credit_numba.gpu.device import Device


def check_profile(gpu: Device | None) -> Finding:
    if gpu is None:
        return Finding("ok", f"{devices.reference().origin} stands in for a GPU")
    calibrate = "credit calibrate" + f" --gpu {gpu.device}" * bool(gpu.device)
    try:
        profile, origin = devices.for_gpu(gpu)
    except ProfileError as error:
        return Finding("FAIL", str(error), f"Run `{calibrate}`, or delete {devices.saved_path(gpu.name)}.")
    if profile.measured is None:
        return Finding("note", origin, f"For better schedules, run `{calibrate}`.")
    return Finding("ok", origin)


def check_cache() -> Finding:
    folder: object = "the cache's folder"  # until it is known
    try:
        folder = path = disk_cache.folder()
        if fault := disk_cache.distrust():
            return Finding("note", f"the cache is not used, since {fault}", cache.DISTRUST_FIX)
        usage = disk_cache.usage()
        # The nearest folder that exists, so that the check leaves nothing behind.
        existing = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        text = (
            f"{folder} cannot be written ({error.strerror}), so every process compiles any new kernel again"
        )
        return Finding("note", text, "Set CREDIT_NUMBA_CACHE to a folder that you can write to.")
    return Finding(
        "ok", f"{cache.describe(usage)} of at most {cache.size(disk_cache.MOST_BYTES)}, in {folder}"
    )

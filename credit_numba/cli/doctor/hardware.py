"""The driver, the GPU and its clusters."""

import os
import warnings

from cuda.bindings import driver as cu

from credit_numba.cli.doctor.finding import Finding
from credit_numba.cost import devices
from credit_numba.dispatch.threads import core_count
from credit_numba.errors import DeviceError
from credit_numba.gpu import driver
from credit_numba.gpu.device import Device
from credit_numba.kernel.limits import ARCHITECTURES, KIB, cluster_sizes

_INSTALL = "To use a GPU, install NVIDIA's driver: 580 or later for CUDA 13, or 525 or later for CUDA 12."


def gpu_count() -> int:
    with warnings.catch_warnings(action="ignore"):  # `check_driver` reports a driver that cannot start
        return driver.device_count()


def driver_release() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports. None if there is no driver."""
    try:
        error, version = cu.cuDriverGetVersion()
    except (RuntimeError, OSError):
        return None
    return None if error or not version else (version // 1000, version % 1000 // 10)


def check_driver() -> Finding:
    if (release := driver_release()) is None:
        return Finding("note", "none", _INSTALL)
    text, started = "supports CUDA {}.{}".format(*release), cu.cuInit(0)
    if started[0] == cu.CUresult.CUDA_ERROR_STUB_LIBRARY:
        return Finding("note", "only the toolkit's stub library", _INSTALL)
    if started[0] != cu.CUresult.CUDA_ERROR_NO_DEVICE:
        try:
            driver.checked(started)
        except DeviceError as error:
            fix = "Run nvidia-smi. If it fails too, restart the machine, or reinstall the driver."
            return Finding("FAIL", f"{text}, but does not start: {error}", fix)
    return Finding("ok", text)


def check_device(gpu: Device | None) -> Finding:
    if gpu is None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        why = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
        cores = f"{core_count()} cores" if core_count() > 1 else "one core"
        return Finding("note", f"none{why}; row ops run in NumPy on {cores}, and kernels in the simulator")
    text = (
        f"{gpu.name}, {gpu.limits.arch}, {gpu.attribute('MULTIPROCESSOR_COUNT')} multiprocessors "
        f"(GPU {gpu.device}; {gpu_count()} visible)"
    )
    oldest = min(ARCHITECTURES.values(), key=lambda limits: limits.capability)
    if gpu.limits.capability < oldest.capability:
        fix = f"Use a GPU of {oldest.arch} or later, or hide this one with CUDA_VISIBLE_DEVICES=''."
        return Finding("FAIL", f"{text} is too old", fix)
    return Finding("ok", text)


def check_clusters(gpu: Device | None) -> Finding:
    limits = gpu.limits if gpu else devices.reference().profile.limits
    shared = f"{limits.shared_bytes // KIB} KiB of shared memory a block"
    if not limits.has_clusters:
        return Finding("note", f"none before sm_90, so a row gets one block; {shared}")
    text = f"up to {limits.max_cluster} blocks, with {shared}"
    if gpu is None:
        return Finding("note", f"{text}, in the simulator")
    usable = [f"{devices.usable_multiprocessors(gpu, size)} at {size}" for size in cluster_sizes(limits)]
    return Finding("ok", f"{text}\nusable multiprocessors, by cluster size: {', '.join(usable)}")

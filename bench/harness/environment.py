"""The machine and software that a result came from."""

import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata

import torch

LIBRARIES = ("credit_numba", "numba", "numba-cuda", "llvmlite", "numpy", "cuda-bindings", "triton")


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def describe_environment(*more_libraries: str) -> dict[str, str]:
    device = torch.cuda.get_device_properties(0)
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "card": device.name,
        "compute_capability": f"{device.major}.{device.minor}",
        "driver": _driver_version(),
        "cuda": str(torch.version.cuda),
        "cores": str(core_count()),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{name: _library_version(name) for name in LIBRARIES + more_libraries},
    }


def _library_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"


def _driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=20).split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return "unknown"

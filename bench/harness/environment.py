"""The machine and software that a result came from."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

_DISTRIBUTIONS = ("credit_numba", "numba", "numba-cuda", "llvmlite", "numpy", "cuda-bindings", "triton")


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def describe_environment(has_gpu: bool, distributions: Sequence[str]) -> dict[str, str]:
    """With no GPU, the card is the processor."""
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        **(_gpu() if has_gpu else {"card": f"{_processor()}, {core_count()} cores"}),
        "cores": str(core_count()),
        "python": platform.python_version(),
        **{name: _version(name) for name in (*_DISTRIBUTIONS, *distributions)},
    }


def _gpu() -> dict[str, str]:
    import torch

    device = torch.cuda.get_device_properties(0)
    return {
        "card": device.name,
        "compute_capability": f"{device.major}.{device.minor}",
        "driver": _driver_version(),
        "cuda": str(torch.version.cuda),
        "torch": str(torch.__version__),
    }


def _processor() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


def _version(name: str) -> str:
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

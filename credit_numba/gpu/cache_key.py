"""The key under which a compiled kernel is kept on disk."""

import functools
import hashlib
import os
import sys
from typing import Any

import llvmlite
import ml_dtypes
import numba
import numba_cuda
import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from numba.cuda import config
from numba.cuda.cudadrv.libs import get_libdevice

from credit_numba.gpu.extensions import UnknownError
from credit_numba.gpu.fingerprint import fingerprint
from credit_numba.kernel.backend import Source
from credit_numba.location import PACKAGE

# Those that change a kernel. A program can assign them, and a file can set them.
_SETTINGS = (
    "BOUNDSCHECK",
    "CUDA_DEBUGINFO_DEFAULT",
    "CUDA_ENABLE_NRT",
    "CUDA_INCLUDE_PATH",
    "CUDA_NRT_STATS",
    "CUDA_NVRTC_EXTRA_SEARCH_PATHS",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "FORCE_CUDA_CC",
    "OPT",
)


def _package_digest() -> str | None:
    digest, paths = hashlib.sha256(), sorted(PACKAGE.rglob("*.py"))
    for path in paths:
        digest.update(os.fsencode(path.relative_to(PACKAGE)) + b"\0" + path.read_bytes())
    return digest.hexdigest() if paths else None


# Now, since the files may be upgraded while this process still runs their old code.
_PACKAGE_DIGEST = _package_digest()


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def library_stamp(name: str) -> str:
    """It changes when the CUDA library is replaced."""
    return _stamp(str(load_nvidia_dynamic_lib(name).abs_path))


@functools.cache
def _toolchain() -> tuple[Any, ...]:
    libraries = library_stamp("nvvm"), library_stamp("nvJitLink"), _stamp(str(get_libdevice()))
    versions = [module.__version__ for module in (llvmlite, ml_dtypes, numba, numba_cuda, np)]
    return sys.version, libraries, versions


def _settings() -> tuple[Any, ...]:
    config.reload_config()  # as the compiler will
    variables = sorted((name, value) for name, value in os.environ.items() if name.startswith("NUMBA_"))
    # Some exist only once their module has been imported.
    return variables, [repr(getattr(config, name, None) or None) for name in _SETTINGS]


def cache_key(source: Source, argument_types: tuple[Any, ...], arch: str) -> str | None:
    """None if it cannot be kept: linked files may include others, and exceptions are Python objects."""
    if (
        not (source.may_be_saved and _PACKAGE_DIGEST)
        or source.options.get("link")
        or source.options.get("debug")
    ):
        return None
    try:
        parts = (
            _PACKAGE_DIGEST,
            _toolchain(),
            _settings(),
            arch,
            fingerprint(source.function, source.options, argument_types),
        )
    except (UnknownError, DynamicLibNotFoundError, OSError, RecursionError):
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()

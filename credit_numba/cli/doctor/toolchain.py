"""The CUDA libraries that compile and link, and which to install."""

import re
from collections.abc import Callable

from cuda import pathfinder
from cuda.bindings import nvjitlink, nvrtc, nvvm

from credit_numba.cli.doctor.finding import Finding
from credit_numba.cli.doctor.hardware import driver_release
from credit_numba.cli.versions import version_of

_Release = tuple[int, int]
_EMPTY_PROGRAM = """target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 %d, i32 %d}
"""


def _nvvm_release() -> _Release:
    """NVVM's own version is not CUDA's, which it tells only in the PTX that it writes."""
    source, program = (_EMPTY_PROGRAM % nvvm.ir_version()[:2]).encode(), nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, source, len(source), "empty")
        nvvm.compile_program(program, 0, [])
        nvvm.get_compiled_result(program, ptx := bytearray(nvvm.get_compiled_result_size(program)))
    finally:
        nvvm.destroy_program(program)
    major, minor = re.findall(rb"release (\d+)\.(\d+)", ptx)[0]
    return int(major), int(minor)


# Each one's name for the loader, and how to ask it for its CUDA release.
LIBRARIES: dict[str, tuple[str, Callable[[], _Release]]] = {
    "NVVM": ("nvvm", _nvvm_release),
    "NVRTC": ("nvrtc", lambda: nvrtc.nvrtcVersion()[1:]),
    "nvJitLink": ("nvJitLink", lambda: nvjitlink.version()),
}


def check(library: str) -> Finding:
    try:
        path = pathfinder.load_nvidia_dynamic_lib(LIBRARIES[library][0]).abs_path
    except pathfinder.DynamicLibNotFoundError:
        return Finding("FAIL", "not found", _installation())
    release = _release_of(library)
    return Finding("ok", f"CUDA {_dotted(release)}, in {path}" if release else f"in {path}")


def mismatch() -> str:
    """For a kernel that failed. Only that shows a mismatch to matter, since some mixtures work."""
    supported, compiler, linker = driver_release(), _release_of("NVVM"), _release_of("nvJitLink")
    if supported and supported < (12, 0):
        return f"The driver supports only CUDA {_dotted(supported)}. Install driver 525 or later."
    if supported and compiler and supported[0] < compiler[0]:
        return (
            f"The driver supports CUDA {_dotted(supported)}, and cannot load code from CUDA {compiler[0]}. "
            f"Update it, or install this package with its [cu{supported[0]}] extra in a new environment."
        )
    if compiler and linker and linker < compiler:
        package = "nvidia-nvjitlink" + "-cu12" * (compiler[0] == 12)
        return (
            f"nvJitLink {_dotted(linker)} is older than NVVM {_dotted(compiler)}, whose code it must link: "
            f'pip install "{package}>={_dotted(compiler)}"'
        )
    return ""


def remedy() -> str:
    """For a kernel that does not compile."""
    return mismatch() or _installation()


def _installation() -> str:
    supported = driver_release()
    is_12 = (supported and supported[0] == 12) or version_of("cuda-bindings").startswith("12.")
    extra = "cu12" if is_12 else "cu13"
    return (
        f'Install the toolchain, as this package\'s [{extra}] extra does: pip install "numba-cuda[{extra}]"'
    )


def _release_of(library: str) -> _Release | None:
    try:
        return LIBRARIES[library][1]()
    except Exception:  # the bindings' errors have no common base class
        return None


def _dotted(release: _Release) -> str:
    return "{}.{}".format(*release)

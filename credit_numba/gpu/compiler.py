"""From Python source to PTX and to a cubin, with or without a GPU."""

import contextlib
import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cuda.core import Linker, LinkerOptions, ObjectCode
from cuda.pathfinder import DynamicLibNotFoundError
from numba.cuda import config, dispatcher
from numba.cuda.cudadrv import nvrtc
from numba.cuda.cudadrv.error import NvvmSupportError

from credit_numba.errors import DeviceError
from credit_numba.gpu import disk_cache, workarounds
from credit_numba.gpu.abi import type_of
from credit_numba.gpu.cache_key import cache_key, library_stamp
from credit_numba.gpu.fingerprint import watching_helpers
from credit_numba.gpu.instructions import check_instructions
from credit_numba.gpu.peer_addresses import check_peer_addresses
from credit_numba.gpu.written import written_arrays
from credit_numba.kernel.backend import SOFT_REGISTER_LIMIT, Source
from credit_numba.kernel.limits import check_local_bytes

_LINK_FIXES = {
    "too much shared data": "static shared arrays may total 48 KiB, so use dynamic shared memory for more",
    "sm_90 or higher": "clusters, mbarrier byte counts and bulk copies need sm_90 or later",
}


@dataclass(frozen=True, eq=False)
class Binary:
    """All that a launch needs of a compiled kernel. Another process can make it."""

    cubin: bytes
    entry: str
    cooperative: bool
    carveout: int | None
    written: Sequence[int]  # positions, among the arguments' leaves, of the arrays that it may write
    exception_of: Callable[[int], Any] | None = None  # under `debug=True`, what an error code stands for
    # Linked code's `setup_callback`s and `teardown_callback`s.
    setups: Sequence[Callable[[Any], None]] = ()
    teardowns: Sequence[Callable[[Any], None]] = ()


def _nearest_target(arch: str) -> tuple[int, int, str]:
    """A cubin also runs on later GPUs of its major version, which the toolkit may not know."""
    major, minor = divmod(int(arch.removeprefix("sm_").removesuffix("a")), 10)
    if arch.endswith("a"):
        targets = [each for each in nvrtc.get_supported_ccs() if each == (major, minor)]
    else:
        targets = [each for each in nvrtc.get_supported_ccs() if (major, 0) <= each <= (major, minor)]
    if not targets:
        raise DeviceError(
            f"the installed CUDA toolkit cannot compile for {arch}; install one that supports that GPU"
        )
    return major, max(targets)[1], "a" * arch.endswith("a")


class Compiled:
    def __init__(self, source: Source, argument_types: tuple[Any, ...], arch: str) -> None:
        self.arch = arch
        # `debug` includes line information, and Numba warns of it for a function with no source.
        has_source = bool(linecache.getlines(source.function.__code__.co_filename))
        lineinfo = has_source and not source.options.get("debug")
        options = {"lineinfo": lineinfo, **source.options, "link": list(source.options.get("link", ()))}
        self._soft_limit = options.pop(SOFT_REGISTER_LIMIT, None)
        try:
            self._capability = _nearest_target(arch)
            with (
                workarounds.compiling_for(self._capability),
                workarounds.naming_plainly(source.function, argument_types),
                workarounds.keeping_line_information_out_of_subroutines(),
                workarounds.leaving_types_out_of_line_information(),
                workarounds.merging_copied_calls(),
                workarounds.quoting_file_names(),
                workarounds.explaining_recursion(source.function),
            ):
                self.kernel = dispatcher._Kernel(source.function, argument_types, **options)
                self.ptx: str = self.kernel.library.get_asm_str()
        except (NvvmSupportError, DynamicLibNotFoundError) as error:
            missing = "NVRTC" if "nvrtc" in str(error).lower() else "NVVM"
            raise DeviceError(
                f"compiling needs {missing}, from CUDA 12.8 or later; "
                "install this package with its [cu13] extra"
            ) from error
        check_instructions(source.function.__name__, self.ptx, self._capability[:2])
        check_peer_addresses(source.function.__name__, self.ptx)
        for size in re.findall(r"(?m)^\s*\.local .*__local_depot\d+\[(\d+)\]", self.ptx):
            check_local_bytes(source.function.__name__, int(size))
        if "lto" not in source.options and not self.kernel.debug:
            workarounds.optimise_across_linked_files(self.kernel.library)
        workarounds.let_line_information_link(self.kernel.library)

    @property
    def cubin(self) -> bytes:
        """Linked here, since the driver may be too old for the PTX that the installed NVVM writes."""
        try:
            with workarounds.compiling_for(self._capability):
                return self._within_soft_limit() or bytes(self.kernel.library.get_cubin().code)
        except Exception as error:  # the linker's errors have no public base class
            fixes = [fix for symptom, fix in _LINK_FIXES.items() if symptom in str(error)]
            headline = "; ".join([f"{self.kernel.py_func.__name__} does not link for {self.arch}", *fixes])
            raise DeviceError(f"{headline}\n{error}") from error

    def _within_soft_limit(self) -> bytes | None:
        """None if there is no such limit, or the kernel spills under it."""
        if self._soft_limit is None or workarounds.links_files(self.kernel.library):
            return None
        ptx = re.sub(r"(?m)^\.maxntid .*", rf"\g<0>\n.maxnreg {self._soft_limit}", self.ptx)
        arch = "sm_{}{}{}".format(*self._capability)
        # A cubin from the linker's cache comes without the assembler's report of spills.
        options = LinkerOptions(arch=arch, ptxas_options=["-v"], no_cache=True)
        with contextlib.closing(Linker(ObjectCode.from_ptx(ptx.encode()), options=options)) as linker:
            cubin = bytes(linker.link("cubin").code)
            return None if re.search(r"\b[1-9]\d* bytes spill", linker.get_info_log()) else cubin

    @property
    def sass(self) -> str:
        with workarounds.compiling_for(self._capability):
            return self.kernel.inspect_sass()

    @property
    def binary(self) -> Binary:
        kernel = self.kernel
        exception_of = kernel.call_helper.get_exception if kernel.debug else None
        carveout, written = kernel.shared_memory_carveout, written_arrays(kernel, self.ptx)
        facts = kernel.entry_name, kernel.cooperative, carveout, written, exception_of
        return Binary(self.cubin, *facts, *workarounds.module_callbacks(kernel.library))


def compilation_key(arguments: tuple[Any, ...], arch: str) -> tuple[tuple[Any, ...], str]:
    forced = config.FORCE_CUDA_CC
    return tuple(map(type_of, arguments)), "sm_" + "".join(map(str, forced)) if forced else arch


def binary_of(source: Source, arguments: tuple[Any, ...], arch: str) -> Binary:
    key = compilation_key(arguments, arch)
    return source.binaries.get(key) or source.binaries.setdefault(
        key, _saved_or_compiled(source, arguments, arch)
    )


def _saved_or_compiled(source: Source, arguments: tuple[Any, ...], arch: str) -> Binary:
    key = cache_key(source, *compilation_key(arguments, arch))
    if key and (saved := disk_cache.read(key)):
        facts, cubin = saved
        # NVRTC is in no key, since loading it takes as long as the rest of a first call.
        with contextlib.suppress(DynamicLibNotFoundError):  # compiling will say what to install
            if not (stamp := facts.pop("nvrtc")) or stamp == library_stamp("nvrtc"):
                return Binary(cubin, **facts)
    # The PTX that `ptx()` made earlier may hold older values of the function's globals than the key does.
    is_fresh = compilation_key(arguments, arch) not in source.compiled
    compiled = compile_kernel(source, arguments, arch)
    binary = compiled.binary
    if key and is_fresh and not (binary.exception_of or binary.setups or binary.teardowns):
        facts = {name: getattr(binary, name) for name in ("entry", "cooperative", "carveout", "written")}
        facts["nvrtc"] = workarounds.links_files(compiled.kernel.library) and library_stamp("nvrtc")
        disk_cache.write(key, facts, binary.cubin)
    return binary


def compile_kernel(source: Source, arguments: tuple[Any, ...], arch: str) -> Compiled:
    key = compilation_key(arguments, arch)
    if key not in source.compiled:
        with watching_helpers(source.function):
            source.compiled.setdefault(key, Compiled(source, *key))
    return source.compiled[key]

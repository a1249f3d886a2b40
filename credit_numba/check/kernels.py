"""Numba's kernels, and ours, launched on the simulated device."""

import contextlib
import enum
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import dispatcher, types
from numba.cuda.args import ArgHint
from numba.cuda.cudadrv import devicearray
from numba.cuda.cudadrv import driver as numbas
from numba.cuda.np.numpy_support import as_dtype

from credit_numba import sim
from credit_numba.check.driver import Driver
from credit_numba.check.journal import FINDINGS
from credit_numba.dispatch import libraries
from credit_numba.dispatch.kernel_arguments import take_argument
from credit_numba.errors import ArgumentError, ArgumentTypeError, MemoryAccessError
from credit_numba.gpu import inference
from credit_numba.gpu.abi import POINTERS, SCALARS, fields_of, pointee_of
from credit_numba.gpu.numba_streams import stream_beside
from credit_numba.gpu.signatures import assembled
from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.kernel.launch import Launch, as_dim3
from credit_numba.kernel.limits import MAX_THREADS, WARP_SIZE
from credit_numba.kernel.nested import is_branch, map_leaves
from credit_numba.kernel.typed_arguments import PointerArgument, RecordArgument
from credit_numba.sim.scheduling import residency

_DEFAULT_SHARED_BYTES = 48 << 10  # Numba never asks the driver for more


class _MissingCode:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> Any:
        self._driver.refuse("queries of compiled code on a machine with no CUDA toolkit")


class Kernels:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.compiles = False  # whether Numba goes on from LLVM IR to PTX, which needs the CUDA toolkit

    def install(self) -> None:
        """For the rest of the process."""
        kernel, jitted = dispatcher._Kernel, dispatcher.CUDADispatcher
        compile_kernel, compile_helper, active = kernel.__init__, jitted.compile_device, sim.active

        def new_kernel(new: Any, function: Any, argtypes: Any, **options: Any) -> None:
            journal = self._driver.device.journal
            with journal.reporting(f"the compilation of {function.__name__}"), inference.compiling():
                if self.compiles or options.get("device"):
                    return compile_kernel(new, function, argtypes, **options)
                lowered = inference.compile_to_llvm(function, argtypes, types.void, options)
            vars(new).update(py_func=function, debug=options.get("debug"), entry_point=None, objectmode=False)
            new.signature, new.target_context = lowered.signature, lowered.target_context
            new._codelibrary, new._type_annotation = _MissingCode(self._driver), lowered.type_annotation
            new.extensions, new.launch_bounds = options.get("extensions") or [], options.get("launch_bounds")

        def new_helper(*arguments: Any, **keywords: Any) -> Any:
            with inference.compiling():
                return compile_helper(*arguments, **keywords)

        def launch(*arguments: Any) -> None:
            __tracebackhide__ = True
            try:
                self._launch(*arguments)
            except FINDINGS as finding:  # it has the user's lines, and pytest would print all of ours
                raise finding.with_traceback(None) from None

        kernel.__init__, jitted.compile_device = new_kernel, new_helper
        kernel.launch = launch
        kernel.bind = jitted.enable_caching = lambda _: None
        kernel.max_cooperative_grid_blocks = _resident_blocks
        dispatcher.ForAll._compute_thread_per_block = _forall_threads
        devicearray._assign_kernel = lambda ndim: SimpleNamespace(forall=self._assignment)
        # For our own kernels and ops, in any thread. To them, the simulated device's memory is the host's.
        sim.active = lambda: active() or self._driver.device
        libraries.Numba.describe = lambda _, name, array: self._describe(array)  # type: ignore[method-assign,assignment]
        libraries.Numba.empty = _empty_beside  # type: ignore[method-assign,assignment]

    def _launch(
        self, kernel: Any, arguments: Sequence[Any], grid: Any, block: Any, stream: int, shared_bytes: int
    ) -> None:
        device = self._driver.device
        afterwards: list[Callable[[], Any]] = []
        with device.journal.reporting(f"the launch of {kernel.py_func.__name__}"):
            launch = Launch(as_dim3("grid", grid), as_dim3("block", block), shared_bytes=int(shared_bytes))
            for name, value, most in (
                ("threads in a block", launch.threads, _most_threads(kernel)),
                ("bytes of dynamic shared memory", launch.shared_bytes, _DEFAULT_SHARED_BYTES),
            ):
                if value > most:
                    raise ArgumentError(f"{value} {name} are over this kernel's limit of {most}; use fewer")
            owner = cuda.external_stream(stream) if stream else 0
            taken = [
                self._take(kind, value, kernel.extensions, owner, afterwards)
                for kind, value in zip(kernel.argument_types, arguments, strict=True)
            ]
            if kernel.py_func.__code__.co_flags & inspect.CO_VARARGS:
                taken[-1:] = taken[-1]  # Numba takes `*rest` as one tuple
            infer = functools.partial(inference.typed_function, kernel)
            device.launch(kernel.py_func, launch, taken, stream, contextlib.nullcontext, infer)
        if kernel.debug:  # Numba waits for its error code
            self._driver.cuCtxSynchronize()
        for step in afterwards:
            step()

    def _take(self, kind: Any, value: Any, extensions: Any, stream: Any, afterwards: list[Any]) -> Any:
        declared = kind
        for extension in reversed(extensions):
            kind, value = extension.prepare_args(kind, value, stream=stream, retr=afterwards)
        taken = self._take_prepared(kind, value, extensions, stream, afterwards)
        if kind == declared or not (isinstance(declared, POINTERS) or fields_of(declared)):
            return taken
        # The kernel sees the type that it declared, put together from what the extension made.
        parts = map_leaves(lambda leaf: self._describe(leaf) if type(leaf) is np.ndarray else leaf, taken)
        return self._with_memory(assembled("an argument", parts, declared))

    def _with_memory(self, argument: Any) -> Any:
        """With a view in place of each buffer, and of each address: the rest of its allocation."""
        if isinstance(argument, PointerArgument) and isinstance(argument[0], np.integer):
            address, dtype = int(argument[0]), pointee_of(argument.numba_type)
            count = 0
            if address:
                if (allocation := self._driver.device.heap.find(address, 1)) is None:
                    self._driver.refuse("device memory that Numba did not allocate, or has freed")
                count = (allocation.address + allocation.data.size - address) // dtype.itemsize
            argument = argument._make(
                [Buffer(address, (count,), (dtype.itemsize,), dtype, owner=allocation if address else None)]
            )
        if is_branch(argument):
            members = list(map(self._with_memory, argument))
            return argument._make(members) if hasattr(argument, "_make") else tuple(members)
        return argument.as_numpy() if isinstance(argument, Buffer) else argument

    def _take_prepared(
        self, kind: Any, value: Any, extensions: Any, stream: Any, afterwards: list[Any]
    ) -> Any:
        if isinstance(kind, POINTERS):
            return self._with_memory(PointerArgument([take_argument("a pointer", value, {})], kind))
        if isinstance(kind, types.BaseTuple):
            members = [
                self._take(*pair, extensions, stream, afterwards) for pair in zip(kind, value, strict=True)
            ]
            return value._make(members) if hasattr(value, "_make") else tuple(members)
        if isinstance(kind, types.Array | types.Record):
            view = self._describe(_on_device(value, stream, afterwards)).as_numpy()
            return (
                RecordArgument([view], kind) if isinstance(kind, types.Record) else _as_declared(view, kind)
            )
        if isinstance(kind, SCALARS):
            return np.asarray(value).astype(as_dtype(kind))[()]
        if isinstance(value, enum.Enum):
            return value
        raise ArgumentTypeError(f"credit check cannot pass a kernel an argument of type {kind}")

    def _describe(self, array: Any) -> Buffer:
        if isinstance(array, np.ndarray):  # mapped or managed
            return libraries.NumPy().describe("an array", array)
        interface = array.__cuda_array_interface__
        dtype = array.dtype if devicearray.is_cuda_ndarray(array) else np.dtype(interface["typestr"])
        (address, read_only), shape = interface["data"], tuple(interface["shape"])
        strides = getattr(array, "strides", None) or interface.get("strides")
        strides = tuple(strides or dense_strides(shape, dtype.itemsize))
        buffer = Buffer(address or 0, shape, strides, dtype, None, not read_only, array)
        low, high = buffer.extent
        if buffer.size and self._driver.device.heap.find(low, high - low) is None:
            self._driver.refuse("device memory that Numba did not allocate, or has freed")
        return buffer

    def _assignment(self, count: int, stream: Any) -> Callable[[Any, Any], None]:
        """In place of the kernel behind `device_array[...] = value`, which would take a thread an element."""

        def assign(destination: Any, source: Any) -> None:
            if count:
                views = (self._describe(array).as_numpy() for array in (destination, source))
                self._driver.device.assign(next(views), next(views), numbas._to_core_stream(stream))

        return assign


def _on_device(value: Any, stream: Any, afterwards: list[Any]) -> Any:
    """As in Numba, a host array is copied in and out, even if it is passed twice."""
    host = value.value if isinstance(value, ArgHint) else value
    is_input = not isinstance(value, cuda.Out) or isinstance(value, cuda.InOut)
    array, is_copy = devicearray.auto_device(host, stream, copy=is_input, user_explicit=True)
    if is_copy and array.size and not isinstance(value, cuda.In) and np.asarray(host).flags.writeable:
        afterwards.append(functools.partial(numbas.device_to_host, host, array, array.alloc_size, stream))
    afterwards.append(lambda: array)  # keeps it alive
    return array


def _as_declared(view: np.ndarray, kind: Any) -> np.ndarray:
    """Under a lone signature Numba checks no argument, and the kernel reads the bytes as declared."""
    dtype = view.dtype if isinstance(kind.dtype, types.Record) else as_dtype(kind.dtype)
    are_integers = {dtype.kind, view.dtype.kind} <= {"i", "u"} and dtype.itemsize == view.itemsize
    is_laid_out = {"C": view.flags.c_contiguous, "F": view.flags.f_contiguous, "A": True}[kind.layout]
    if (dtype == view.dtype or are_integers) and view.ndim == kind.ndim and is_laid_out:
        return view.view(dtype)
    raise MemoryAccessError(
        f"the kernel's signature declares {kind}, and would misread a {view.ndim}-d array of {view.dtype} "
        f"with strides {view.strides}\nLikely fix: convert the array, or change or remove the signature."
    )


def _most_threads(kernel: Any) -> int:
    return int(np.ravel(kernel.launch_bounds or MAX_THREADS)[0])


def _forall_threads(forall: Any, specialised: Any) -> int:
    return forall.thread_per_block or _most_threads(next(iter(specialised.overloads.values())))


def _resident_blocks(kernel: Any, blockdim: Any, dynsmemsize: int = 0) -> int:
    warps = -(-math.prod(as_dim3("blockdim", blockdim)) // WARP_SIZE)
    each = min(residency.BLOCKS_PER_MULTIPROCESSOR, residency.WARPS_PER_MULTIPROCESSOR // warps)
    return residency.MULTIPROCESSORS * each


def _empty_beside(_: Any, like: Buffer, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
    array = cuda.device_array(shape, dtype, stream=stream_beside(like.owner))
    return array, array.__cuda_array_interface__["data"][0] or 0

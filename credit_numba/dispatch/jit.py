"""`credit.jit`: Numba's CUDA decorator, plus clusters and the simulator."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, overload

from credit_numba import sim
from credit_numba.dispatch.argument_extensions import Preparation, checked_extensions
from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.kernel_arguments import realign, signature_of, take_argument
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.overloads import Overloaded, Types
from credit_numba.dispatch.placement import (
    run,
    select_kernel_backend,
    stream_handle,
)
from credit_numba.dispatch.pointers import with_memory
from credit_numba.dispatch.read_only import naming_read_only
from credit_numba.errors import ArgumentError, ArgumentTypeError, CreditError, brief
from credit_numba.gpu import dispatchers
from credit_numba.gpu.abi import type_of
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.gpu.signatures import conform, parse_signatures
from credit_numba.intrinsics.device_function import DeviceFunction
from credit_numba.intrinsics.help_text import call_of
from credit_numba.intrinsics.machine import Dim3, running_thread
from credit_numba.kernel.backend import BoundKernel, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.integers import as_count, as_integer
from credit_numba.kernel.launch import Launch, as_dim3, check_cluster_size
from credit_numba.kernel.limits import ARCHITECTURES, limits_of
from credit_numba.kernel.nested import leaves

_FUNCTION_OPTIONS = {"debug", "fastmath", "forceinline", "inline", "lineinfo", "opt"}
_KERNEL_OPTIONS = {"extensions", "launch_bounds", "link", "lto", "max_registers", "shared_memory_carveout"}
_FORALL_THREADS = 256


@overload
def jit(
    function_or_signature: Callable[..., Any], *, device: Literal[True], **options: Any
) -> DeviceFunction: ...
@overload
def jit(
    function_or_signature: Callable[..., Any], *, device: Literal[False] = False, **options: Any
) -> "Kernel": ...
@overload
def jit(
    function_or_signature: str | list[Any] | None = None, *, device: Literal[False] = False, **options: Any
) -> Callable[[Callable[..., Any]], "Kernel"]: ...
@overload
def jit(
    function_or_signature: str | list[Any] | None = None, *, device: bool, **options: Any
) -> Callable[[Callable[..., Any]], DeviceFunction]: ...
def jit(
    function_or_signature: Any = None,
    *,
    cluster: int | tuple[int, ...] = 1,
    device: bool = False,
    cache: bool = True,
    dependent_launch: bool = False,
    **options: Any,
) -> Any:
    """Make a kernel, launched as `kernel[grid, block, stream, shared_bytes](...)`, or a device function.

    `cluster` is the number of blocks in a cluster, or their (x, y, z). Signatures and the other options
    are Numba's. `cache=False` keeps the kernel out of the disk cache. A `@cuda.jit` function keeps its own
    signatures and options, except those given here.

    With `dependent_launch=True` the kernel may start while the one before it on its stream still runs, so it
    must call `credit.grid.wait()` before it touches what that one uses.
    """
    known = _FUNCTION_OPTIONS | _KERNEL_OPTIONS
    if unknown := sorted(options.keys() - known):
        raise ArgumentTypeError(
            f"credit.jit has no option {unknown[0]!r}; "
            f"it has cluster, dependent_launch, device, {', '.join(sorted(known))}"
        )
    shape = as_dim3("cluster", cluster)
    check_cluster_size(
        shape[0] * shape[1] * shape[2], max(ARCHITECTURES.values(), key=lambda each: each.max_cluster)
    )
    if not isinstance(dependent_launch, bool):
        raise ArgumentTypeError(
            f"dependent_launch is a {type(dependent_launch).__name__}; give True or False"
        )
    if device and (dependent_launch or shape != (1, 1, 1)):
        name = "dependent_launch" if dependent_launch else "cluster"
        raise ArgumentError(f"{name} belongs to a kernel, not to a device function; move it to the kernel")
    options = {name: value for name, value in options.items() if value is not None}
    if "extensions" in options:
        options["extensions"] = checked_extensions(options["extensions"])
    if "launch_bounds" in options:
        bounds = options["launch_bounds"]
        listed = bounds if isinstance(bounds, tuple | list) else [bounds]
        options["launch_bounds"] = tuple(as_integer("launch_bounds", bound) for bound in listed)
    bare = inspect.isfunction(function_or_signature) or hasattr(function_or_signature, "py_func")
    signatures = None if bare else function_or_signature

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba's kernels pass. Ours do not, since their clusters would be lost.
        if not hasattr(function, "__code__"):
            raise ArgumentTypeError(
                f"credit.jit cannot take {function!r}; give it a Python function, such as a kernel's py_func"
            )
        if hasattr(function, "py_func"):
            theirs = dispatchers.options_of(function)
            kept = {name: theirs[name] for name in theirs.keys() & known} | options
            is_device = device or bool(theirs.get("device"))
            declared = signatures or dispatchers.signatures_of(function)
            kept |= {"dependent_launch": dependent_launch}
            return jit(declared, cluster=cluster, device=is_device, cache=cache, **kept)(function.py_func)
        if device:
            return DeviceFunction(function, signatures, **options)
        declared = parse_signatures(signatures) if signatures else None
        return Kernel(function, shape, declared, options, cache, dependent_launch=dependent_launch)

    if signatures is not None:
        parse_signatures(signatures)
    return decorate(function_or_signature) if bare else decorate


class Kernel(DeviceFunction, Overloaded):
    """As in Numba, another kernel may call it as a device function."""

    def __init__(
        self,
        function: Callable[..., None],
        cluster: Dim3,
        signatures: Any,
        options: dict[str, Any],
        cache: bool,
        specialized: bool = False,
        dependent_launch: bool = False,
    ) -> None:
        super().__init__(function, **{name: options[name] for name in options.keys() & _FUNCTION_OPTIONS})
        self._cluster = cluster
        self._is_dependent = dependent_launch
        self._declared = signatures
        self.specialized = specialized
        self.extensions = list(options.get("extensions", ()))  # as in Numba, more may be appended
        self._source = Source(
            function, {name: options[name] for name in options if name != "extensions"}, bool(cache)
        )
        self._simulated: dict[Types, None] = {}
        self._specializations: dict[Types, Kernel] = {}
        self._staged: dict[bool, Source] = {}  # as a pipeline's stage, with and without dependent launch
        self._parameters = inspect.signature(function)
        self._bound: BoundedCache[BoundKernel] = BoundedCache()
        # For each configuration, the launch on the arrays' own stream, and the full path on any stream.
        self._configured: BoundedCache[tuple[Callable[..., None], Callable[..., None]]] = BoundedCache()
        self._usual: BoundedCache[Callable[..., None]] = BoundedCache()  # two integers, found with less work

    def __repr__(self) -> str:
        return f"<kernel {call_of(self.__name__, self.py_func)}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if running_thread.get(None) is None:
            name = self.py_func.__name__
            raise CreditError(f"{name} needs a launch configuration: call {name}[grid, block](...)")
        return super().__call__(*arguments, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "function": self.py_func,
            "cluster": self._cluster,
            "signatures": self._declared,
            "options": self._source.options | {"extensions": self.extensions},
            "cache": self._source.may_be_saved,
            "specialized": self.specialized,
            "dependent_launch": self._is_dependent,
        }

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        is_pair = type(configuration) is tuple and len(configuration) == 2
        if is_pair and type(configuration[0]) is type(configuration[1]) is int:
            return self._usual.get(configuration) or self._usual.add(configuration, self[*configuration, 0])
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ArgumentError(
                f"the configuration is {brief(configuration)}; "
                "give [grid, block, stream, shared_bytes], the last two optional"
            )
        grid, block, stream, shared_bytes = (*configuration, 0, 0)[:4]
        # By type too, so that 1.0 is refused even after 1.
        sizes: Any = grid, block, shared_bytes, type(grid), type(block), type(shared_bytes)
        try:
            configured = self._configured.get(sizes)
        except TypeError:  # a list
            configured, sizes = None, None
        if configured is None:
            shape = as_dim3("grid", grid), as_dim3("block", block), self._cluster
            launch = Launch(*shape, as_integer("shared_bytes", shared_bytes), self._is_dependent)
            in_full = functools.partial(self._launch, launch)
            configured = _configured(functools.partial(in_full, None), self.extensions), in_full
            if sizes is not None:
                self._configured.add(sizes, configured)
        if type(stream) is int and stream == 0:
            return configured[0]
        return functools.partial(_launch_on, configured[1], self.extensions, stream)

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
        """Numba's launch of at least `ntasks` threads in one dimension."""
        if as_integer("ntasks", ntasks) < 0:
            raise ArgumentError(f"ntasks is {ntasks}; it must be 0 or more")
        if ntasks == 0:
            return lambda *arguments: None
        threads = as_count("tpb", tpb or _FORALL_THREADS)
        clusters = -(-ntasks // (threads * self._cluster[0]))
        return self[clusters * self._cluster[0], threads, stream, sharedmem]

    @entry_point
    def ptx(self, /, *arguments: Any, arch: str = "sm_90", **keywords: Any) -> str:
        """The PTX for arguments like these. It needs no GPU."""
        check_cluster_size(self._cluster[0] * self._cluster[1] * self._cluster[2], limits_of(arch))
        taken, buffers = self._take(arguments, **keywords)
        with naming_read_only(buffers):
            return compile_kernel(self._source, taken, arch).ptx

    @entry_point
    def specialize(self, /, *arguments: Any, **keywords: Any) -> "Kernel":
        """The kernel with the types of these arguments as its only signature."""
        if self.specialized:
            raise CreditError(f"{self.py_func.__name__} is already specialized; specialize the original")
        types = tuple(map(type_of, self._take(arguments, **keywords)[0]))
        if types not in self._specializations:
            state: dict[str, Any] = self.__getstate__() | {"signatures": [types], "specialized": True}
            self._specializations[types] = Kernel(**state)
        return self._specializations[types]

    def _take(
        self, arguments: tuple[Any, ...], preparation: Preparation | None = None, /, **keywords: Any
    ) -> tuple[tuple[Any, ...], dict[str, Buffer]]:
        try:
            given = self._parameters.bind(*arguments, **keywords)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.py_func.__name__}{self._parameters}: {error}") from None
        given.apply_defaults()
        buffers: dict[str, Buffer] = {}
        preparation = preparation or Preparation(self.extensions)
        realign(given.arguments, preparation.afterwards)
        if self.extensions:
            return preparation.take(given.arguments, self._declared, buffers), buffers
        taken = {name: take_argument(name, value, buffers) for name, value in given.arguments.items()}
        return conform(taken, self._declared) if self._declared else (*taken.values(),), buffers

    def _check_block(self, launch: Launch) -> None:
        if launch.threads > (most := self._source.options.get("launch_bounds", [launch.threads])[0]):
            raise ArgumentError(
                f"block has {launch.threads} threads, over the limit of {most} that launch_bounds sets; "
                "use a smaller block, or raise the bound"
            )

    @entry_point
    def _launch(self, launch: Launch, stream: Any, /, *arguments: Any, **keywords: Any) -> None:
        self._check_block(launch)
        preparation = Preparation(self.extensions, stream or 0)
        taken, buffers = self._take(arguments, preparation, **keywords)
        backend = select_kernel_backend(buffers)
        if backend.device is None:
            taken = tuple(map(with_memory, self._parameters.parameters, taken, [buffers] * len(taken)))
        key = (backend, launch, signature_of(taken))
        if (kernel := self._bound.get(key)) is None:
            with naming_read_only(buffers):
                kernel = self._bound.add(key, backend.bind(self._source, launch, taken))
            if backend.device is None:
                self._simulated[tuple(map(type_of, taken))] = None
        run(backend, kernel, list(leaves(taken)), stream)
        if preparation.afterwards and isinstance(stream, sim.Stream):
            stream.synchronize()
        for step in preparation.afterwards:
            step()


def _configured(in_full: Callable[..., None], extensions: list[Any]) -> Callable[..., None]:
    """`kernel[grid, block]`. A function is quicker to call than an object."""

    def launch(*arguments: Any, **keywords: Any) -> None:
        if keywords or extensions:
            return in_full(*arguments, **keywords)
        return shortcuts.call(in_full, arguments, in_full, arguments)

    return launch


def _launch_on(
    in_full: Callable[..., None], extensions: list[Any], stream: Any, /, *arguments: Any, **keywords: Any
) -> None:
    if keywords or extensions or stream is None or isinstance(stream, sim.Stream):
        return in_full(stream, *arguments, **keywords)
    return shortcuts.call(in_full, arguments, in_full, (stream, *arguments), None, stream_handle(stream))

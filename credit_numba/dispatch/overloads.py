"""A kernel's variant for each signature, and the methods of Numba's dispatcher that look into them."""

from collections.abc import Callable
from typing import IO, Any

from credit_numba.dispatch.placement import select_kernel_backend
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.gpu.device import Device
from credit_numba.gpu.signatures import parse_signatures
from credit_numba.intrinsics.machine import Dim3
from credit_numba.kernel.backend import Source
from credit_numba.kernel.integers import as_integer
from credit_numba.kernel.launch import Launch, as_dim3

Types = tuple[Any, ...]  # Numba's, one for each argument


class Overload:
    """A kernel for one signature. It is compiled when first asked about, for the GPU in use or simulated."""

    def __init__(self, source: Source, cluster: Dim3, argument_types: Types) -> None:
        self._source, self._cluster, self.argument_types = source, cluster, argument_types

    def compiled(self) -> Compiled:
        return compile_kernel(self._source, self.argument_types, select_kernel_backend({}).limits.target)

    def _device(self, asked: str) -> Device:
        if not isinstance(device := select_kernel_backend({}), Device):
            raise DeviceError(
                f"{asked} comes from a GPU's driver; ask on a machine with a GPU, outside credit.simulate()"
            )
        return device

    def _attribute(self, asked: str, name: str) -> int:
        return self._device(asked).function_attribute(self._source, self.argument_types, name)

    def inspect_asm(self) -> str:
        return self.compiled().ptx

    def inspect_llvm(self) -> str:
        return self.compiled().kernel.inspect_llvm()

    def inspect_sass(self) -> str:
        return self.compiled().sass

    def inspect_types(self, file: IO[str] | None = None) -> None:
        self.compiled().kernel.inspect_types(file)

    @property
    def regs_per_thread(self) -> int:
        return self._attribute("the number of registers", "NUM_REGS")

    @property
    def shared_mem_per_block(self) -> int:
        return self._attribute("the size of shared memory", "SHARED_SIZE_BYTES")

    @property
    def local_mem_per_thread(self) -> int:
        return self._attribute("the size of local memory", "LOCAL_SIZE_BYTES")

    @property
    def const_mem_size(self) -> int:
        return self._attribute("the size of constant memory", "CONST_SIZE_BYTES")

    @property
    def max_threads_per_block(self) -> int:
        return self._attribute("the largest block", "MAX_THREADS_PER_BLOCK")

    def max_cooperative_grid_blocks(self, blockdim: int | tuple[int, ...], dynsmemsize: int = 0) -> int:
        """How many such blocks the GPU holds at once."""
        block, shared_bytes = as_dim3("blockdim", blockdim), as_integer("dynsmemsize", dynsmemsize)
        launch = Launch(self._cluster, block, self._cluster, shared_bytes)
        device = self._device("the largest grid")
        launch.check(device.limits)
        return device.resident(self._source, launch, self.argument_types) * launch.cluster_size


class Overloaded:
    """With no `signature`, a method answers for each of `signatures`, in a dictionary."""

    specialized = False
    _source: Source
    _cluster: Dim3
    _declared: list[Types] | None
    _simulated: dict[Types, None]

    @property
    def signatures(self) -> list[Types]:
        """The declared argument types, or else those that it has been launched or compiled with."""
        compiled = [types for types, _ in (*self._source.binaries, *self._source.compiled)]
        return list(dict.fromkeys(self._declared or (*self._simulated, *compiled)))

    @property
    def overloads(self) -> dict[Types, Overload]:
        """The kernel for each of `signatures`."""
        return {types: Overload(self._source, self._cluster, types) for types in self.signatures}

    def compile(self, sig: Any) -> Overload:
        """Compile it for one of Numba's signatures. It needs no GPU."""
        types = tuple(parse_signatures([sig])[0])
        overload = self._overload(types) if self._declared else Overload(self._source, self._cluster, types)
        overload.compiled()
        return overload

    def _overload(self, signature: Any) -> Overload:
        if (found := self.overloads.get(tuple(parse_signatures([signature])[0]))) is None:
            fix = "declare it" if self._declared else "launch or compile the kernel with it first"
            raise ArgumentError(
                f"signature is {signature}, which is none of the kernel's {self.signatures}; {fix}"
            )
        return found

    def _each(self, signature: Any, ask: Callable[[Overload], Any]) -> Any:
        if signature is not None:
            return ask(self._overload(signature))
        return {types: ask(overload) for types, overload in self.overloads.items()}

    def _figure(self, signature: Any, name: str) -> Any:
        is_only_one = signature is None and self.specialized
        return self._each(self.signatures[0] if is_only_one else signature, lambda each: getattr(each, name))

    def inspect_asm(self, signature: Any = None) -> Any:
        """Its PTX."""
        return self._each(signature, Overload.inspect_asm)

    def inspect_llvm(self, signature: Any = None) -> Any:
        """Its LLVM IR."""
        return self._each(signature, Overload.inspect_llvm)

    def inspect_sass(self, signature: Any = None) -> Any:
        """Its machine code. It needs `nvdisasm`."""
        return self._each(signature, Overload.inspect_sass)

    def inspect_types(self, file: IO[str] | None = None) -> None:
        """Print its source with Numba's IR and types, for each signature."""
        for overload in self.overloads.values():
            overload.inspect_types(file)

    def get_regs_per_thread(self, signature: Any = None) -> Any:
        """The registers that each thread uses."""
        return self._figure(signature, "regs_per_thread")

    def get_shared_mem_per_block(self, signature: Any = None) -> Any:
        """The bytes of static shared memory that each block uses."""
        return self._figure(signature, "shared_mem_per_block")

    def get_local_mem_per_thread(self, signature: Any = None) -> Any:
        """The bytes of local memory that each thread uses."""
        return self._figure(signature, "local_mem_per_thread")

    def get_const_mem_size(self, signature: Any = None) -> Any:
        """The bytes of constant memory that it uses."""
        return self._figure(signature, "const_mem_size")

    def get_max_threads_per_block(self, signature: Any = None) -> Any:
        """The most threads that a block of it may have."""
        return self._figure(signature, "max_threads_per_block")

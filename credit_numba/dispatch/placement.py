"""Where a call runs, and on which stream."""

import functools
import inspect
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from credit_numba import sim
from credit_numba.dispatch.deferred import Deferred
from credit_numba.dispatch.dlpack import awaited
from credit_numba.dispatch.host_copies import copied_to
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.libraries import DLPack, Library, Numba, Torch, owner_library
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.gpu import driver, inference
from credit_numba.gpu.device import open_device
from credit_numba.kernel import writes
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer, is_only_layout
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits
from credit_numba.kernel.nested import leaves, map_leaves


class _Default(threading.local):
    """Runs kernels outside `simulate()`. It lasts, so that a dependent launch meets the launch before it."""

    def __init__(self) -> None:
        self.simulation = sim.Simulation()


_default = _Default()


@dataclass(frozen=True)
class Simulated:
    """Whichever simulation is active at the launch, so that what is bound outlives a `simulate()` block."""

    limits: Limits
    device: None = None

    def bind(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> BoundKernel:
        launch.check(self.limits)
        template = map_leaves(
            lambda leaf: leaf._replace(owner=None) if isinstance(leaf, Buffer) else leaf, arguments
        )

        infer = functools.partial(inference.typed_kernel, source, template)
        sim.typed_form(source.function, infer, sim.active())  # so that a refusal comes before any launch
        is_watched = writes.watched.get() is not None

        def run(values: Sequence[Any], stream: Any) -> None:
            remaining = iter(values)
            placed = map_leaves(lambda leaf: _placed(leaf, next(remaining)), template)
            tensors = list(filter(writes.is_tensor, leaves(placed))) if is_watched else []
            filled = map_leaves(lambda leaf: leaf.as_numpy() if isinstance(leaf, Buffer) else leaf, placed)
            if source.function.__code__.co_flags & inspect.CO_VARARGS:
                filled = (*filled[:-1], *filled[-1])  # Numba takes `*rest` as one tuple
            watcher = functools.partial(writes.marking_changes, tensors)
            (sim.active() or _default.simulation).launch(
                source.function, launch, filled, stream, watcher, infer
            )

        return run

    def resident(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> int:
        """The fewest that differ from one, since a simulation's time goes by its threads."""
        return 2


def _placed(leaf: Any, value: Any) -> Any:
    if isinstance(leaf, Buffer):
        return leaf._replace(pointer=value.pointer, owner=value.owner)
    return None if leaf is None else type(leaf)(value)


def select_backend(buffers: dict[str, Buffer]) -> Backend | None:
    """None if the arrays are on the host, there is no GPU, and no simulation is active."""
    devices = {buffer.device: name for name, buffer in buffers.items() if buffer.device is not None}
    if len(devices) > 1:
        places = " and ".join(f"{name} is on GPU {device}" for device, name in devices.items())
        raise ArgumentError(f"{places}; move them to one GPU")
    if (simulation := sim.active()) is not None:
        return Simulated(simulation.limits)
    if devices:
        return open_device(next(iter(devices)))
    return open_device(driver.current_device()) if driver.device_count() else None


def select_kernel_backend(buffers: dict[str, Buffer]) -> Backend:
    """A kernel has no NumPy route, so with no GPU it is simulated."""
    return select_backend(buffers) or Simulated(sim.Simulation().limits)


def place_of(backend: Backend | None, model: Buffer) -> str | None:
    """Where a call on arrays like `model` runs, in words. None if that is only a layout."""
    if is_only_layout(model):
        return None
    if backend is None:
        return "in NumPy"
    if backend.device is None:
        return "in the simulator"
    return f"on GPU {backend.device}" + ", on copies of its arrays" * (model.device is None)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if isinstance(stream, int) and not isinstance(stream, bool):
        return stream
    raise ArgumentTypeError(
        f"stream is {brief(stream)}; pass a Numba, CuPy or PyTorch stream, or 0 for the arrays' own"
    )


def _has_hidden_stream(library: Library, buffer: Buffer) -> bool:
    """Our own copy of a lazy tensor, or a foreign array whose interface obliges its consumer to wait."""
    if isinstance(library, Numba) and not hasattr(buffer.owner, "__cuda_ndarray__"):
        return bool(buffer.owner.__cuda_array_interface__.get("stream"))
    return isinstance(library, Torch) and not buffer.writable


def run(backend: Backend, kernel: BoundKernel, arguments: Sequence[Any], stream: Any = None) -> None:
    """Launch on buffers and scalars, on `stream` or else on that of the first device array's owner."""
    buffers = [argument for argument in arguments if isinstance(argument, Buffer)]
    owned = [(owner_library(buffer), buffer) for buffer in buffers if buffer.device is not None]
    if owned and isinstance(deferred := owned[0][0], Deferred):
        deferred.add_launch(kernel, arguments)
        return
    streams = [library.stream(buffer) for library, buffer in owned]
    if backend.device is None and not isinstance(stream, sim.Stream | None):
        stream_handle(stream)  # refuse here what a GPU would refuse
    if backend.device is not None:
        if stream is not None:
            # The caller has taken charge of the ordering, as far as it can.
            hidden = [library.stream(each) for library, each in owned if _has_hidden_stream(library, each)]
            streams = [stream_handle(stream), *hidden]
        stream = streams[0] if streams else 0
        if any([isinstance(library, DLPack) for library, _ in owned]):
            kernel = awaited(kernel, backend.device, streams)
    others = set(streams[1:]) - set(streams[:1])
    is_direct = not others and all([buffer.device == backend.device for buffer in buffers])
    if (recording := listening.get()) is not None:
        recording.launches.append((kernel, list(arguments)))
        recording.is_whole &= is_direct
    if is_direct:
        kernel(arguments, stream)
        return
    gpu = next(
        device for device in (backend.device, *(buffer.device for buffer in buffers)) if device is not None
    )
    main = streams[0] if streams else 0
    with driver.on_device(gpu):
        if any([other and driver.is_capturing(other) for other in others]) and not driver.is_capturing(main):
            raise ArgumentError(
                "a CUDA graph is being captured on one array's stream, but not on the stream of this call, "
                "which is the first device array's; put all the arrays on the captured stream"
            )
        for other in others:
            driver.order_streams(other, then=main)
        with copied_to(buffers, backend.device, main) as copies:
            moved = iter(copies)
            placed = [next(moved) if isinstance(argument, Buffer) else argument for argument in arguments]
            # A simulated launch must not be queued here, since the copies end with this block.
            kernel(placed, None if backend.device is None else main)
        for other in others:
            driver.order_streams(main, then=other)

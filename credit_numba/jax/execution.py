"""A call inside a compiled XLA program. XLA calls back into Python with its own buffers and stream."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from credit_numba.dispatch import dlpack
from credit_numba.dispatch.deferred import Deferred
from credit_numba.errors import DeviceError
from credit_numba.jax.calls import StaticCall
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.call import Call
from credit_numba.rowwise.runtime.plan import target_of
from credit_numba.rowwise.schedule import checked


def on_cpu(*arrays: Any, call: StaticCall) -> list[Any]:
    _check_numbers(call, arrays)
    layout = call.layout(arrays)

    def run(context: Any, results: Sequence[Any], *given: Any) -> None:
        out = tuple([np.asarray(result) for result in results])
        call.op.run(call.arguments([np.asarray(array) for array in given]), call.schedule, out)

    types = [(shape, dtype) for shape, (_, dtype) in zip(layout.shapes, layout.results, strict=True)]
    return [_narrowed(result) for result in _called_back(run, types, arrays)]


def _check_numbers(call: StaticCall, arrays: Sequence[Any]) -> None:
    """Raises now what the call's numbers would raise in the callback, where XLA would wrap the error."""
    # As on a device, whose values no check reads.
    unread = {
        name: each._replace(device=0) if isinstance(each, Buffer) else each
        for name, each in call.stand_ins(arrays).items()
    }
    function, taken = call.op.main(unread, call.schedule)
    if isinstance(function, RowFunction):  # any other has checked them by now
        Call(function.new_plan(taken, checked(call.schedule), target_of(None))).parameters(taken)


def on_gpu(*arrays: Any, call: StaticCall) -> list[Any]:
    """Plans and compiles the call now. Its scratch is more results, which XLA allocates and then drops."""
    # The callback must not keep the tracers.
    inputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]

    def planned(device: int) -> tuple[Deferred, list[int]]:
        deferred = Deferred(device)
        buffers = [deferred.input(each.shape, each.dtype) for each in inputs]
        pending = call.op.start(call.arguments(buffers), call.schedule, None)
        pending.launch()
        return deferred, [deferred.allocations.index(result.owner) for result in pending.results]

    first, positions = planned(default_device())
    plans = {first.device: first}

    def launch(context: Any, made: Sequence[Any], *given: Any) -> None:
        device = device_of(given[0])
        if (deferred := plans.get(device)) is None:
            deferred = planned(device)[0]
            if deferred.types != first.types:
                raise DeviceError(
                    f"{call.op.name} needs other scratch on GPU {device} than on GPU {first.device}; "
                    "show JAX GPUs of one model, with CUDA_VISIBLE_DEVICES"
                )
            plans[device] = deferred
        deferred.launch([dlpack.address(buffer) for buffer in (*given, *made)], stream_of(context))

    made = _called_back(launch, first.types, arrays)
    return [_narrowed(made[position]) for position in positions]


def default_device() -> int:
    return jax.local_devices(backend="cuda")[0].local_hardware_id


def device_of(buffer: Any) -> int:
    return buffer.__dlpack_device__()[1]


def stream_of(context: Any) -> int:
    return context.stream


def _called_back(
    callback: Callable[..., None], types: Sequence[tuple[tuple[int, ...], np.dtype]], arrays: Sequence[Any]
) -> list[Any]:
    return buffer_callback(callback, [jax.core.ShapedArray(*each) for each in types])(*arrays)


def _narrowed(result: Any) -> Any:
    """A kernel writes 64 bits even if JAX's 64-bit types are off."""
    return jax.lax.convert_element_type(result, jax.dtypes.canonicalize_dtype(result.dtype))

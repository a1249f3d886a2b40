"""The copy engine's two-dimensional load, and the tensor maps that it takes as `__grid_constant__`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types

from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import I8, I32, I64, Emitter, Value
from credit_numba.intrinsics.machine import Array, thread
from credit_numba.intrinsics.mbarrier import barrier_address

# A box's rows are this long. In shared memory, 16-byte chunk c of row r lies at chunk `c ^ r % 8`.
BOX_ROW_BYTES = 128
SWIZZLE_ALIGNMENT = 8 * BOX_ROW_BYTES
MAP_BYTES, MAP_ALIGNMENT = 128, 64
# What the host and the simulator know of a map. A launch on a GPU passes the driver's encoding in its place.
TENSOR_MAP = np.dtype({"names": ["box_rows"], "formats": [np.int64], "itemsize": MAP_BYTES})


def tensor_map(box_rows: int) -> np.void:
    """A kernel argument that maps the one before it: a 2-D array of uint32, with rows aligned to 16 bytes."""
    return np.array([(box_rows,)], TENSOR_MAP)[0]


def swizzled(addresses: np.ndarray) -> np.ndarray:
    """Where the 128-byte swizzle puts the bytes of these shared addresses."""
    return addresses ^ (addresses >> 7 & 7) << 4


@lowered_by(
    lambda code, array: code.value(Value(code, types.uint32, code.shared_address(array)), types.int64)
)
def shared_address(array: Array) -> int:
    return thread().address(array)


@intrinsic(types.void(), "fence.proxy.async.global;")
def proxy_fence_global() -> None:
    """`fence.proxy_async` for global memory alone, which spares it a barrier across the GPU."""
    thread().fence_proxy_async()


class _ByValue(ir.values.ArgumentAttributes):
    def _to_list(self, typ: ir.Type) -> list[str]:
        # NVVM reads LLVM 7's syntax, in which `byval` names no type.
        return ["byval", f"align {MAP_ALIGNMENT}"]


def _take_maps_as_grid_constants(kernel: ir.Function) -> None:
    """Numba passes a record by address. A map must be the parameter itself, and never a local copy of it."""
    record = ir.ArrayType(I8, MAP_BYTES)
    # Numba drops the first argument from a kernel, so these count from 1, as NVVM does.
    positions = [at for at, each in enumerate(kernel.args) if getattr(each.type, "pointee", None) == record]
    if not positions or isinstance(kernel.args[positions[0]].attributes, _ByValue):
        return
    for position in positions:
        kernel.args[position].attributes = _ByValue(["byval"])
    module = kernel.module
    annotation = [kernel, "grid_constant", module.add_metadata([I32(position) for position in positions])]
    cgutils.get_or_insert_named_metadata(module, "nvvm.annotations").add(module.add_metadata(annotation))


def _emit_load_box(
    code: Emitter, destination: Value, source: Any, row: Any, column: Any, barriers: Value, slot: Any
) -> None:
    _take_maps_as_grid_constants(code.builder.function)
    ptx = (
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[$0], [$1, {$2, $3}], [$4];"
    )
    addresses = [code.shared_address(destination), code.builder.ptrtoint(source[1].llvm, I64)]
    code.asm(ptx, [*addresses, code.u32(column), code.u32(row), barrier_address(code, barriers, slot)])


@lowered_by(_emit_load_box)
def load_box(destination: Array, source: Any, row: int, column: int, barriers: Array, slot: int) -> None:
    """Start copying the box at `[row, column]` to the start of a shared array, swizzled.

    `source` is a pair of kernel arguments: an array and its `tensor_map`. What lies outside the array reads
    as zero, and counts on the mbarrier all the same. Call it from the kernel or a macro, not from a device
    function.
    """
    array, mapping = source
    thread().load_box(destination, array, (int(row), int(column)), int(mapping.box_rows), barriers, slot)

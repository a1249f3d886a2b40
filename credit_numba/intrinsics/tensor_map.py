"""The copy engine's loads of matrices and images, and their `__grid_constant__` tensor maps."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types

from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import I8, I16, I32, I64, Emitter, Value
from credit_numba.intrinsics.machine import Array, thread
from credit_numba.intrinsics.mbarrier import barrier_address

# A box's rows are this long. In shared memory, 16-byte chunk c of row r lies at chunk `c ^ r % 8`.
BOX_ROW_BYTES = 128
SWIZZLE_ALIGNMENT = 8 * BOX_ROW_BYTES
MAP_BYTES, MAP_ALIGNMENT = 128, 64
FILTER_REACH = 1  # pixels each way
# What the host and the simulator know of a map. A launch on a GPU passes the driver's encoding in its place.
TENSOR_MAP = np.dtype({"names": ["box_rows", "reads_ahead"], "formats": ["i8", "?"], "itemsize": MAP_BYTES})


def tensor_map(box_rows: int, reads_ahead: bool = False) -> np.void:
    """A kernel argument that maps the one before it, an array of uint32 with rows aligned to 16 bytes.

    That is a matrix for `load_box`, or `[images, height, width, words]` for `load_pixels`. If it
    `reads_ahead`, L2 fetches the rows of two neighbouring boxes together.
    """
    return np.array([(box_rows, reads_ahead)], TENSOR_MAP)[0]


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


@intrinsic(
    types.uint32(),
    "{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.u32 $0, 1, 0, chosen; }",
    convergent=True,
)
def elect() -> int:
    """1 in one lane of the warp. Unlike a test of its number, that spares each copy a loop over lanes."""
    return thread().across_warp("elect", None, lambda lanes: [int(lane == 0) for lane in range(len(lanes))])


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


def _map_address(code: Emitter, source: Any) -> ir.Value:
    _take_maps_as_grid_constants(code.builder.function)
    return code.builder.ptrtoint(source[1].llvm, I64)


@lowered_by(lambda code, source: code.asm("prefetch.tensormap [$0];", [_map_address(code, source)]))
def prefetch_map(source: Any) -> None:
    """Start fetching the map itself, which the first load would wait for."""


def _emit_load_box(
    is_streamed: bool,
    code: Emitter,
    destination: Value,
    source: Any,
    row: Any,
    column: Any,
    barriers: Value,
    slot: Any,
) -> None:
    copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands = "[$0], [$1, {$2, $3}], [$4]"
    ptx = f"{copy} {operands};"
    if is_streamed:
        policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        ptx = f"{{ {policy} {copy}.L2::cache_hint {operands}, policy; }}"
    addresses = [code.shared_address(destination), _map_address(code, source)]
    code.asm(ptx, [*addresses, code.u32(column), code.u32(row), barrier_address(code, barriers, slot)])


@lowered_by(functools.partial(_emit_load_box, False))
def load_box(destination: Array, source: Any, row: int, column: int, barriers: Array, slot: int) -> None:
    """Start copying the box at `[row, column]` to the start of a shared array, swizzled.

    `source` is a pair of kernel arguments: an array and its `tensor_map`. What lies outside the array reads
    as zero, and counts on the mbarrier all the same. Call it from the kernel or a macro, not from a device
    function.
    """
    array, mapping = source
    rows = [(int(row) + step,) for step in range(mapping.box_rows)]
    thread().load_rows(destination, array, rows, int(column), barriers, slot)


@lowered_by(functools.partial(_emit_load_box, True))
def stream_box(destination: Array, source: Any, row: int, column: int, barriers: Array, slot: int) -> None:
    """`load_box` for data that is soon done with. L2 evicts it before anything else."""
    load_box(destination, source, row, column, barriers, slot)


def _emit_load_pixels(
    code: Emitter,
    destination: Value,
    source: Any,
    pixel: Any,
    tap: Any,
    column: Any,
    barriers: Value,
    slot: Any,
) -> None:
    ptx = (
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[$0], [$1, {$2, $3, $4, $5}], [$6], {$7, $8};"
    )
    image, y, x = pixel
    corner = map(code.u32, (column, x - FILTER_REACH, y - FILTER_REACH, image))
    offsets = [code.builder.trunc(code.u32(offset), I16) for offset in tap[::-1]]
    addresses = [code.shared_address(destination), _map_address(code, source)]
    code.asm(ptx, [*addresses, *corner, barrier_address(code, barriers, slot), *offsets])


@lowered_by(_emit_load_pixels)
def load_pixels(
    destination: Array, source: Any, pixel: Any, tap: Any, column: int, barriers: Array, slot: int
) -> None:
    """`load_box` with a row for each pixel from `(image, y, x)` on, running over lines and images.

    The row is what the `tap` (row, column) of a 3 × 3 filter sees from that pixel.
    """
    array, mapping = source
    (_, height, width, _), (image, y, x) = array.shape, map(int, pixel)
    down, across = (int(offset) - FILTER_REACH for offset in tap)
    places = [divmod(y * width + x + step, width) for step in range(mapping.box_rows)]
    rows = [(image + line // height, line % height + down, at + across) for line, at in places]
    thread().load_rows(destination, array, rows, int(column), barriers, slot)

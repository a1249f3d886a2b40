"""Launches whose arguments include tensor maps.

The host encodes each map and passes it by value. So a call copies nothing and waits for nothing, and a CUDA
graph keeps its own copy.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.gpu.abi import Parameters
from credit_numba.gpu.driver import checked
from credit_numba.intrinsics.tensor_map import BOX_ROW_BYTES, FILTER_REACH, MAP_BYTES, TENSOR_MAP
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import leaves, map_leaves

_ONE_BOX_ROW = cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B
_TWO_BOX_ROWS = cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B


def _is_map(leaf: Any) -> bool:
    return isinstance(leaf, np.void) and leaf.dtype == TENSOR_MAP


def _without_maps(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return map_leaves(lambda leaf: None if _is_map(leaf) else leaf, arguments)


class _Encoding:
    """The map of one layout, wherever the array now is."""

    def __init__(self, words: Buffer, box_rows: int, reads_ahead: bool) -> None:
        self.bytes = ctypes.create_string_buffer(MAP_BYTES)
        self._pointer: int | None = None
        self._known: BoundedCache[bytes] = BoundedCache(256)  # a model's layers take turns at one kernel
        # The driver lists axes from the innermost, and leaves out that one's stride.
        lengths, strides = words.shape[::-1], words.strides[-2::-1]
        box = [cu.cuuint32_t(BOX_ROW_BYTES // words.dtype.itemsize), cu.cuuint32_t(box_rows)]
        self._rank, self._encode = len(lengths), cu.cuTensorMapEncodeTiled
        region: list[Any] = [box]
        if self._rank > 2:
            # The filter's top left tap runs over the image, moved up and left by the filter's reach.
            corner = [-FILTER_REACH] * 2
            self._encode, region = cu.cuTensorMapEncodeIm2col, [corner, corner, *map(int, box)]
        self._layout = (
            list(map(cu.cuuint64_t, lengths)),
            list(map(cu.cuuint64_t, strides)),
            *region,
            [cu.cuuint32_t(1)] * self._rank,
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            _TWO_BOX_ROWS if reads_ahead else _ONE_BOX_ROW,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # zeros
        )

    def point_at(self, pointer: int) -> None:
        if pointer != self._pointer:
            if (known := self._known.get(pointer)) is None:
                words = cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32
                encoded = checked(self._encode(words, self._rank, pointer, *self._layout))
                known = self._known.add(pointer, ctypes.string_at(encoded.getPtr(), MAP_BYTES))
            self.bytes.raw, self._pointer = known, pointer


class MappedParameters(Parameters):
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        flat = list(leaves(arguments))
        self._encodings = {
            position: _Encoding(flat[position - 1], *leaf.item())
            for position, leaf in enumerate(flat)
            if _is_map(leaf)
        }
        self._leaves_placed = 0
        super().__init__(_without_maps(arguments))
        self.set_words = None

    def _addresses(self, leaf: Any, value_address: int) -> list[int]:
        encoding = self._encodings.get(self._leaves_placed)
        self._leaves_placed += 1
        return [ctypes.addressof(encoding.bytes)] if encoding else super()._addresses(leaf, value_address)

    def set(self, flat: Sequence[Any]) -> None:
        values = list(flat)
        for position, encoding in self._encodings.items():
            array = values[position - 1]
            encoding.point_at(array if type(array) is int else array.pointer)
            values[position] = None
        super().set(values)


def parameters_of(arguments: tuple[Any, ...]) -> Parameters:
    """Each tensor map must follow its array."""
    return (MappedParameters if any(map(_is_map, leaves(arguments))) else Parameters)(arguments)

"""Tensor cores from sm_80 on: `ldmatrix` and `mma.sync`. All 32 lanes make each call together.

A fragment is made of 8 × 8 matrices. Lane `4 * row + pair` holds columns `2 * pair` and `2 * pair + 1` of
that row of each: in one uint32 at half precision, or in two float32 registers.
"""

from typing import Any

import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.convert import PTX_HALF_TYPES
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.fragments import Fragment, register_list
from credit_numba.intrinsics.machine import Array, thread


def to_fragments(rows: np.ndarray) -> np.ndarray:
    """16 rows of accumulators, by lane. Every 8 columns give a pair of the top half, then of the bottom."""
    return rows.reshape(2, 8, -1, 4, 2).transpose(1, 3, 2, 0, 4).reshape(32, -1)


def from_fragments(lanes: Any, dtype: np.dtype) -> np.ndarray:
    """The 16 × 16 left operand of a product, from each lane's four words."""
    halves = np.array(lanes, np.uint32).view(dtype).astype(np.float32)
    return halves.reshape(8, 4, 2, 2, 2).transpose(3, 0, 2, 1, 4).reshape(16, 16)


def _emit_load_matrices(code: Emitter, words: Value, index: Any, transposed: bool = False) -> Fragment:
    ptx = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {register_list(0, 4)}, [$4];"
    return code.asm(ptx, [code.shared_address(words, index, False)], [types.uint32] * 4, convergent=True)


@lowered_by(_emit_load_matrices)
def load_matrices(words: Array, index: int, transposed: bool = False) -> Fragment:
    """Four matrices from a shared uint32 array. Lane `8 * matrix + row` gives that row's aligned `index`."""

    def distribute(rows: list[Any]) -> list[Any]:
        matrices = np.array(rows, np.uint32).view(np.uint16).reshape(4, 8, 8)
        matrices = matrices.transpose(0, 2, 1).copy() if transposed else matrices
        return matrices.view(np.uint32).reshape(4, 32).T.tolist()

    return tuple(thread().across_warp("ldmatrix", thread().load_vector(words, index, 4), distribute))


def _emit_multiply(code: Emitter, sums: Fragment, a: Fragment, b: Fragment, dtype: np.dtype) -> Fragment:
    half = PTX_HALF_TYPES[dtype]
    registers = ", ".join(register_list(*span) for span in ((0, 4), (4, 4), (8, 2), (10, 4)))
    ptx = f"mma.sync.aligned.m16n8k16.row.col.f32.{half}.{half}.f32 {registers};"
    operands = [code.value(each).llvm for each in (*a, *b, *sums)]
    return code.asm(ptx, operands, [types.float32] * 4, convergent=True)


@lowered_by(_emit_multiply)
def multiply(sums: Fragment, a: Fragment, b: Fragment, dtype: np.dtype) -> Fragment:
    """`sums + a @ b.T`, for `sums` of 16 × 8, `a` of 16 × 16 and `b` of 8 × 16.

    The matrices of `a` are its top left, bottom left, top right and bottom right.
    """

    def product(lanes: list[Any]) -> np.ndarray:
        addends, lefts, rights = zip(*lanes, strict=True)
        left, right = from_fragments(lefts, dtype), np.array(rights, np.uint32).view(dtype).astype(np.float32)
        right = right.reshape(8, 4, 2, 2).transpose(0, 2, 1, 3).reshape(8, 16)
        return np.array(addends, np.float32) + to_fragments(left @ right.T)

    return tuple(thread().across_warp("mma.sync", (sums, a, b), product))

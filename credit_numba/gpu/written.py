"""Which of its arrays a compiled kernel writes."""

from collections.abc import Iterator
from typing import Any

from numba.cuda import types
from numba.cuda.descriptor import cuda_target

from credit_numba.gpu.abi import POINTERS, fields_of
from credit_numba.gpu.pointer_flow import stored_parameters

_DATA = 4  # the place of the pointer among an array's parameters


def written_arrays(kernel: Any, ptx: str) -> list[int]:
    """The positions, among the leaves of a Numba kernel's arguments, of those that it may write through."""
    stored = stored_parameters(ptx, kernel.entry_name)
    written, first = [], 0
    for position, leaf in enumerate(_leaves(kernel.argument_types)):
        is_array, is_address = isinstance(leaf, types.Array), isinstance(leaf, (*POINTERS, types.Record))
        if (is_array and first + _DATA in stored) or (is_address and first in stored):
            written.append(position)
        first += len(cuda_target.target_context.get_arg_packer([leaf]).argument_types)
    return written


def _leaves(kinds: Any) -> Iterator[types.Type]:
    for kind in kinds:
        if isinstance(kind, types.BaseTuple):
            yield from _leaves(kind)
        elif isinstance(kind, types.EnumMember):
            yield from _leaves([kind.dtype])
        elif fields := fields_of(kind):
            yield from _leaves(fields.values())
        else:
            yield kind

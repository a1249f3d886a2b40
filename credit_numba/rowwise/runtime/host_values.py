"""Arguments' values, for the checks that the host makes before a call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.kernel.buffer import Buffer

_AT_ONCE = 2**16  # elements, so that checking a memmap takes little memory


def host_values(argument: Any) -> np.ndarray:
    """An argument's values, or none if they are on a device: reading those would wait for its stream."""
    if not isinstance(argument, Buffer):
        return np.asarray(argument)
    return argument.as_numpy() if argument.device is None else np.empty(0, argument.dtype)


def find(is_bad: Callable[..., Any], *arguments: Any) -> Any:
    """An element of the first argument at which `is_bad` holds, or None. The arguments broadcast."""
    arrays = list(map(host_values, arguments))
    if not all(each.size for each in arrays):
        return None
    for parts in np.nditer(arrays, ["buffered", "external_loop", "refs_ok"], buffersize=_AT_ONCE):
        values, *others = parts if isinstance(parts, tuple) else (parts,)
        if (bad := values[is_bad(values, *others)]).size:
            return bad[0]
    return None

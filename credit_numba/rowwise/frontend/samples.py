"""What NumPy would have in a traced value's place.

A sample is a Python number, a NumPy scalar or an array of one element. Only its type and dtype matter.
Each elementwise operation is repeated on samples, so NumPy says what it returns, and whether that is a view.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

# Between Python numbers these are Python's operators, which give Python numbers.
_OPERATORS = frozenset(
    [
        *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
        *(np.negative, np.positive, np.absolute, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
        *(np.left_shift, np.right_shift),
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    ]
)


def is_python_number(sample: Any) -> bool:
    return type(sample) in (bool, int, float)


def is_array(sample: Any) -> bool:
    return type(sample) is np.ndarray


def has_attribute(sample: Any, name: str) -> bool:
    """A row's sample has one axis, whatever the row has, and so `mT` would raise."""
    return is_array(sample) if name == "mT" else hasattr(sample, name)


def is_view(sample: Any, of: Any) -> bool:
    return is_array(sample) and is_array(of) and np.may_share_memory(sample, of)


def with_dtype(sample: Any, dtype: np.dtype) -> Any:
    if is_python_number(sample):
        return dtype.type(0).item()
    return np.zeros(sample.shape, dtype) if is_array(sample) else dtype.type(0)


def _is_foreign_number(value: Any) -> bool:
    """Another library's array with no axes, which a body takes as the Python number that it holds."""
    return hasattr(value, "item") and not isinstance(value, np.ndarray | np.generic | type)


def repeat(function: Callable[..., Any], samples: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """NumPy's result, or None where a row function allows more than NumPy does."""
    samples = [each.item() if _is_foreign_number(each) else each for each in samples]
    try:
        with np.errstate(all="ignore"):  # the compiler also traces, outside any body
            result = function(*samples, **keywords)
    except (TypeError, ValueError, OverflowError, AttributeError, IndexError):
        return None
    is_python = function in _OPERATORS and all(map(is_python_number, samples))
    return result.item() if is_python and isinstance(result, np.generic) else result


def with_axes(sample: Any, count: int) -> Any:
    """With no axes, an array that had some gives a scalar."""
    if count == np.ndim(sample):
        return sample
    dtype = np.asarray(sample).dtype
    return np.zeros((1,) * count, dtype) if count else dtype.type(0)

"""Every error that the package raises on purpose, and its way to warn."""

import inspect
import reprlib
import traceback
import warnings

from credit_numba.location import is_in_package

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 3, 80, 120


def brief(value: object) -> str:
    """A `repr` for a message. It is short, however long or deeply nested the value is."""
    return _BRIEF.repr(value)


def warn(message: str) -> None:
    """It points at the line that called the package, however deep the cause is found."""
    stack = [frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe())]
    # Not the first frame outside it, which may be a wrapper of PyTorch's.
    outermost = max(level for level, code in enumerate(stack, 1) if is_in_package(code))
    warnings.warn(message, RuntimeWarning, stacklevel=outermost + 1)


class CreditError(Exception):
    """Base of all the package's errors."""


class ArgumentError(CreditError, ValueError):
    """An argument's value is outside a limit."""


class ArgumentTypeError(CreditError, TypeError):
    """An argument is of a kind that the call cannot take."""


class RowFunctionError(CreditError, TypeError):
    """A function under `credit.rowwise` does something that a row function cannot."""


class DeviceError(CreditError, RuntimeError):
    """The CUDA driver or toolchain is missing, or refused a call."""


class ProfileError(CreditError, ValueError):
    """A device profile cannot be read."""


class RaceError(CreditError):
    """The simulator found unordered accesses, or an access to a peer outside its lifetime."""


class DeadlockError(CreditError):
    """The simulator found threads that can never continue, or a pipeline stopped at a wait."""


class MemoryAccessError(CreditError):
    """The simulator found an invalid access, such as a misaligned one or a read of uninitialised memory."""


class OutOfBoundsError(MemoryAccessError, IndexError):
    """The simulator found an index outside its array, or a pipeline a tile outside its stage."""

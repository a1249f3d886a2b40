"""What one check found."""

from typing import Literal, NamedTuple

from credit_numba.errors import CreditError


class Finding(NamedTuple):
    status: Literal["ok", "note", "FAIL"]  # a note is a limit, and no fault
    text: str
    fix: str = ""


def reason(error: Exception) -> str:
    message = str(error).strip()
    return message if isinstance(error, CreditError) else f"{type(error).__name__}: {message}"

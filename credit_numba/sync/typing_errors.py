"""Shortens Numba's errors about a stage's kernel, which spell out the whole type of `stage`."""

import inspect
import re
import traceback

from credit_numba.location import is_in_package
from credit_numba.sync.handle import Handle
from credit_numba.sync.lines import Line

# It ends with the context's `copied`, and then the ticket.
_HANDLE = re.compile(r"Handle\(Context\(.*?, (Tuple\(\)|UniTuple\(int64 x 2\))\), int64\)")
_BAD_CALL = re.compile(r">>> (tile|split|wait|wait_alone|post|post_alone)\(stage(?:, )?(.*)\)$", re.MULTILINE)


def shorten(failure: Exception) -> None:
    """Changes the message in place. Any other error is left as it is."""
    text, count = _HANDLE.subn("stage", str(failure))
    if not count:
        return
    if call := _BAD_CALL.search(text):
        method, given = call.groups()
        takes = ", ".join(list(inspect.signature(getattr(Handle, method)).parameters)[1:])
        integers = ", where row and column are integers" if takes else ""
        text = f"stage.{method} was given ({given}), but takes ({takes}){integers}"
        text = "\n".join([text, *map(str, _lines_being_typed(failure)[-1:])])
    failure.args = (text,)


def _lines_being_typed(failure: Exception) -> list[Line]:
    """Numba leaves the line out of a method's error, but its type inference has it, as `self.loc`."""
    lines = []
    for frame, _ in traceback.walk_tb(failure.__traceback__):
        if frame.f_code.co_qualname == "CallConstraint.resolve":
            place, function = frame.f_locals["self"].loc, frame.f_locals["typeinfer"].func_id.func
            if not is_in_package(function.__code__):
                lines.append(Line(place.filename, place.line, function.__name__))
    return lines

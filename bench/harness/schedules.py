"""A schedule as the results spell it: its fields in order, such as "16,256,registers,async,1,1,3"."""

import ast
import dataclasses
import functools
import re
from typing import Any

from credit_numba import Schedule

FIELDS = ", ".join(each.name for each in dataclasses.fields(Schedule))


def spelled(schedule: Schedule) -> str:
    """Unset fields at the end are left out, so that a new field changes no saved name."""
    return re.sub(r"(,None|,False)+$", "", ",".join(map(str, dataclasses.astuple(schedule))))


@functools.cache
def parsed(text: str) -> Schedule:
    values: list[Any] = [word if word.islower() else ast.literal_eval(word) for word in text.split(",")]
    return Schedule(*values)

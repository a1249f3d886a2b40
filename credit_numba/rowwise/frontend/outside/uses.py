"""What a function's code does with each value that it loads: calls it, indexes it, or takes an attribute.

It goes by the instructions' places in the source, which mean the same in every version of Python.
"""

import dis
import functools
import itertools
from collections import defaultdict
from types import CodeType

from credit_numba.rowwise.frontend.outside.bytecode import nested_code

Uses = frozenset[str]
CALL, ITEM, ATTRIBUTE, OTHER = "call", "item", "attribute", "other"
IDENTITY = "identity"  # comes with OTHER, in code that has an `is`
_KINDS = {
    **dict.fromkeys(["CALL", "CALL_KW", "CALL_FUNCTION_EX"], CALL),
    **dict.fromkeys(["BINARY_SUBSCR", "BINARY_SLICE", "STORE_SUBSCR", "STORE_SLICE"], ITEM),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD"], ATTRIBUTE),
}


def _kind(step: dis.Instruction) -> str | None:
    return ITEM if (step.opname, step.argrepr) == ("BINARY_OP", "[]") else _KINDS.get(step.opname)


@functools.lru_cache(1024)
def _steps(code: CodeType, lines: bytes) -> list[tuple[dis.Instruction, str]]:
    """Each instruction, with the kind of the next larger expression that begins where its own does."""
    steps = list(dis.get_instructions(code))
    places = [step.positions or (None,) * 4 for step in steps]
    ends: dict[object, dict[object, str]] = defaultdict(dict)
    for step, (line, end_line, column, end_column) in zip(steps, places, strict=True):
        if column is not None:
            known = ends[line, column]
            known[end_line, end_column] = _kind(step) or known.get((end_line, end_column), OTHER)
    following = {
        (start, end): known[larger]
        for start, known in ends.items()
        for end, larger in itertools.pairwise(sorted(known))  # type: ignore[type-var]
    }
    return [
        (step, following.get(((line, column), (end_line, end_column)), OTHER))
        for step, (line, end_line, column, end_column) in zip(steps, places, strict=True)
    ]


@functools.lru_cache(4096)
def _uses_at(code: CodeType, lines: bytes, offset: int) -> Uses:
    steps = _steps(code, lines)
    number = max(number for number, (step, _) in enumerate(steps) if step.offset <= offset)
    step, use = steps[number]
    if step.opname == "IMPORT_FROM" and isinstance(name := steps[number + 1][0].argval, str):
        return uses_of(code, name, assignments=1)
    return frozenset([use])


def uses_at(code: CodeType, offset: int) -> Uses:
    """Of the value that the instruction at this offset loads or imports."""
    return _uses_at(code, code.co_linetable, offset)


@functools.lru_cache(4096)
def uses_of(code: CodeType, name: str, assignments: int = 0) -> Uses:
    """Of a local or closure variable, here and in nested functions. A further assignment counts as a use."""
    uses = set()
    for inner in nested_code(code):
        for step, use in _steps(inner, inner.co_linetable):
            is_variable = "FAST" in step.opname or "DEREF" in step.opname
            if is_variable and name in (step.argval if isinstance(step.argval, tuple) else (step.argval,)):
                is_load = step.opname.startswith("LOAD") and step.argval == name
                assignments -= not is_load
                if is_load or assignments < 0:
                    uses.add(use if is_load else OTHER)
    if OTHER in uses and any(
        step.opname == "IS_OP" for inner in nested_code(code) for step, _ in _steps(inner, inner.co_linetable)
    ):
        uses.add(IDENTITY)
    return frozenset(uses)

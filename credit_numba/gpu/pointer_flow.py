"""Follows a kernel's pointer parameters through its optimised PTX, to find those that it stores through.

PTX shows assignments, atomics, intrinsics and inline assembly alike. Its registers are virtual and hardly
ever reused, so the order of the instructions can be ignored.
"""

import collections
import re
from collections.abc import Hashable
from typing import NamedTuple

_IGNORED = re.compile(r"//.*|^\s*\.(?:loc|file|pragma)\b.*", re.MULTILINE)
_HEADER = re.compile(r"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?[^;{]*([;{])")
_PARAMETER = re.compile(r"([\w$]+)(?:\[\d*\])?\s*(?:,|$)")
_STATEMENT = re.compile(r"(?:[\s{}]|[\w$]+:(?!:))*(?:@\S+\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s]+")
_NAME = re.compile(r"(?<![\w.])[%$A-Za-z_][\w$]*")
_LOW_BITS = re.compile(r"\d{1,9}")

# Their first address is the destination.
_STORES = {"st", "atom", "red", "cp", "multimem", "wmma", "discard"}
_READS_AFTER_ALL = re.compile(r"\.(?:prefetch|load|ld_reduce)")
_MAKE_NO_POINTER = {"setp", "set", "mul", "fma", "div", "rem", "shl", "shr", "bfe", "neg", "bra"}
_HARMLESS_CALLS = {"vprintf", "__assertfail"}
_MEMORY, _WRITTEN = "any memory", "written"


class _Function(NamedTuple):
    returned: list[str]
    parameters: list[str]
    body: str


def stored_parameters(ptx: str, entry: str) -> set[int]:
    """The positions of those that reach a store, or a function whose body is not in this PTX."""
    functions = _functions(_IGNORED.sub("", ptx))
    reaching = _Flow(functions).reaching_a_store()
    return {at for at, name in enumerate(functions[entry].parameters) if (entry, name, 0) in reaching}


def _functions(ptx: str) -> dict[str, _Function]:
    """Those that have a body."""
    headers = list(_HEADER.finditer(ptx))
    ends = [header.start() for header in headers[1:]] + [len(ptx)]
    return {
        header[2]: _Function(
            _PARAMETER.findall(header[1] or ""), _PARAMETER.findall(header[3] or ""), ptx[header.end() : end]
        )
        for header, end in zip(headers, ends, strict=True)
        if header[4] == "{"
    }


class _Flow:
    """A graph of registers and parameters, with an edge wherever a pointer can be copied."""

    def __init__(self, functions: dict[str, _Function]) -> None:
        self._functions = functions
        self._sources: dict[Hashable, list[Hashable]] = collections.defaultdict(list)
        for self._function, function in functions.items():
            # Each call and each piece of inline assembly declares the same names anew.
            self._declarations: collections.Counter[str] = collections.Counter()
            for statement in function.body.split(";"):
                if parts := _STATEMENT.match(statement):
                    self._add(parts[1], _OPERAND.findall(parts[2]))

    def reaching_a_store(self) -> set[Hashable]:
        found: set[Hashable] = {_WRITTEN}
        pending = list(found)
        while pending:
            for source in self._sources.get(pending.pop(), ()):
                if source not in found:
                    found.add(source)
                    pending.append(source)
        return found

    def _nodes(self, *operands: str) -> list[Hashable]:
        names = _NAME.findall(" ".join(operands))
        return [(self._function, name, self._declarations.get(name, 0)) for name in names]

    def _link(self, sources: list[Hashable], targets: list[Hashable]) -> None:
        for target in targets:
            self._sources[target] += sources

    def _add(self, opcode: str, operands: list[str]) -> None:
        if opcode in (".reg", ".param"):
            self._declarations.update(_NAME.findall(" ".join(operands)))
        elif (kind := opcode.partition(".")[0]) == "call":
            self._add_call(operands)
        elif any(operand[0] == "[" for operand in operands):
            self._add_access(kind, opcode, operands)
        elif kind and len(operands) > 1 and kind not in _MAKE_NO_POINTER:
            target, *sources = operands
            if kind == "and" and _LOW_BITS.fullmatch(sources[-1]):
                return  # a test of alignment
            sources = {"mad": sources[2:], "sub": sources[:1]}.get(kind, sources)
            self._link(self._nodes(*sources), self._nodes(target))

    def _add_access(self, kind: str, opcode: str, operands: list[str]) -> None:
        at, address = next((at, operand) for at, operand in enumerate(operands) if operand[0] == "[")
        base, loaded, stored = (self._nodes(*each) for each in ([address], operands[:at], operands[at + 1 :]))
        if ".param" in opcode:
            self._link(base, loaded)
            self._link(stored, base)
            return
        if kind in _STORES and not _READS_AFTER_ALL.search(opcode):
            self._link(base, [_WRITTEN])
        if kind != "cp" and opcode.endswith(("b64", "u64", "s64")):
            self._link(stored, [_MEMORY])
            self._link([_MEMORY], loaded)

    def _add_call(self, operands: list[str]) -> None:
        returned = self._nodes(operands.pop(0)) if operands[0][0] == "(" else []
        name, arguments = operands[0], self._nodes(*operands[1:2])
        if (callee := self._functions.get(name)) is not None:
            for argument, parameter in zip(arguments, callee.parameters, strict=False):
                self._link([argument], [(name, parameter, 0)])
            self._link([(name, each, 0) for each in callee.returned], returned)
        elif name not in _HARMLESS_CALLS:
            self._link([*arguments, _MEMORY], [_WRITTEN, *returned])

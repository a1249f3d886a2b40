"""The user's lines and names, as reports show them."""

import dis
import linecache
from types import CodeType
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"    {shown(self.file)}:{self.number}, in {self.function}\n      {text}"


def posts_in(code: CodeType) -> tuple[Line, ...]:
    """The lines of a kernel that post. If it has none of its own, the line that defines it."""
    numbers = {
        step.positions.lineno
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in ("post", "post_alone")
        if step.positions and step.positions.lineno
    }
    # A function's first line is its decorator's, and the definition follows.
    start = code.co_firstlineno
    following = enumerate(linecache.getlines(code.co_filename)[start - 1 :], start)
    definition = next((number for number, text in following if text.lstrip().startswith("def ")), start)
    return tuple(Line(code.co_filename, number, code.co_name) for number in sorted(numbers) or [definition])


def shown(name: str) -> str:
    """A name with control characters is quoted, so that a terminal does not obey them."""
    return name if name.isprintable() else repr(name)

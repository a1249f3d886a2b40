"""The generated blocks of a page. Each lies between `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Mapping

_OPENING, _CLOSING = r"<!-- generated: (\S+) -->", "<!-- end -->"


class MarkerError(ValueError):
    """The page's markers do not match the blocks."""


def fill(page: str, blocks: Mapping[str, str]) -> str:
    # The text before the first block, then each name and the text that follows it.
    head, *rest = re.split(_OPENING, page)
    names, tails = rest[::2], rest[1::2]
    if unknown := [name for name in names if name not in blocks]:
        raise MarkerError(f"the page has a block {unknown[0]!r}, which nothing generates")
    if unused := [name for name in blocks if name not in names]:
        raise MarkerError(f"the page has no <!-- generated: {unused[0]} -->")
    if _CLOSING in head:
        raise MarkerError(f"the page has {_CLOSING} before any block")
    parts = [head]
    for name, tail in zip(names, tails, strict=True):
        if tail.count(_CLOSING) != 1:
            raise MarkerError(f"the block {name!r} needs exactly one {_CLOSING}")
        parts.append(f"<!-- generated: {name} -->\n\n{blocks[name]}\n\n{tail[tail.index(_CLOSING) :]}")
    return "".join(parts)

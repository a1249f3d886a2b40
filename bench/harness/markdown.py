"""Markdown that also reads well in a terminal."""

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "") -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    return f"{body}\n\n{note}".rstrip()


def document(title: str, preamble: str, sections: dict[str, str]) -> str:
    """Empty sections are left out."""
    return f"# {title}\n\n{preamble}\n" + "".join(
        f"\n## {heading}\n\n{body}\n" for heading, body in sections.items() if body
    )

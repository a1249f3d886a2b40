"""Progress goes to standard error, so that it never mixes with a command's results."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """A spinner, on a terminal only."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    live = Live(Spinner("line", Text(description)), console=console, transient=True, redirect_stdout=False)
    try:  # under `with`, Ctrl-C during the start would leave the cursor hidden
        live.start(refresh=True)
        yield
    finally:
        live.stop()

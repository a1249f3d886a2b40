import contextlib
import io
import multiprocessing
import textwrap
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pytest

from credit_numba import cli
from credit_numba.check.journal import Journal
from credit_numba.check.program import run_program
from credit_numba.cli import check as command

PRELUDE = """\
import numpy as np
import pytest
from numba import cuda

@cuda.jit
def increment(x):
    x[cuda.grid(1)] += 1

"""


class Outcome(NamedTuple):
    status: int
    text: str


@pytest.fixture(scope="session")
def worker():
    """One process for all the programs, since a run leaves Numba on the simulated device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in command._ENVIRONMENT.items():
                patch.setenv(name, value)
            pool.submit(int).result()
        yield pool


@pytest.fixture
def check(worker, tmp_path, monkeypatch):
    """`credit check` on some source, with its runs in the worker. Compiling is slow, so few tests do."""

    def check(source, *flags, prelude=PRELUDE, compiles=False):
        def run_once(program, options, folder, label, position):
            (path := folder / "journal").write_text("")
            (folder / "output").touch()
            status = worker.submit(run_program, program, options, path, compiles).result()
            return Journal(path).read_new(), status

        monkeypatch.setattr(command, "_run_once", run_once)
        (script := tmp_path / f"program_{len(list(tmp_path.iterdir()))}.py").write_text(
            prelude + textwrap.dedent(source)
        )
        with contextlib.redirect_stdout(io.StringIO()) as output:
            status = cli.main(["check", *(flags or ("--seed", "0")), str(script)])
        return Outcome(status, output.getvalue())

    return check

"""The manual's code blocks run as they stand. `make docs` checks its links."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import credit_numba as credit
from bench.__main__ import main as bench
from credit_numba import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(program):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    return [
        shlex.split(line.removeprefix(program), comments=True) for line in lines if line.startswith(program)
    ]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_python_blocks(page, tmp_path):
    """Each page is one program."""
    code = "\n".join(blocks(page, "python"))
    assert re.search(r"assert|pytest\.raises|check_", code)
    if "import torch" in code:
        pytest.importorskip("torch")
    (script := tmp_path / "page.py").write_text(code)
    runpy.run_path(str(script))


def test_the_recipes_as_kernels(tmp_path):
    with credit.simulate():
        test_python_blocks(ROOT / "docs/recipes.md", tmp_path)


@pytest.mark.parametrize("arguments", commands("credit "), ids=" ".join)
def test_credit_commands(arguments, monkeypatch, tmp_path):
    (tmp_path / "my_module.py").write_text("from credit_numba.ops import softmax as my_function")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path))
    assert cli.main(arguments) == 0


@pytest.mark.parametrize("arguments", commands("python -m bench "), ids=" ".join)
def test_benchmarks_take_their_options(arguments, monkeypatch):
    """Most need a GPU and minutes, so they stop once they have read the command line."""

    def parse_and_stop(parser, given):
        raise StopIteration(parser.parse_known_args(given)[1])

    monkeypatch.setattr("argparse.ArgumentParser.parse_args", parse_and_stop)
    with pytest.raises(StopIteration) as stopped:
        bench(arguments)
    assert stopped.value.value == []

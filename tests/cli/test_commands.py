import os
import subprocess
import sys
from unittest import mock

import pytest

from credit_numba import __version__, cli
from credit_numba.cli import demo
from credit_numba.cli.progress import working
from credit_numba.gpu import disk_cache, driver
from credit_numba.ops.references import WORKLOADS


def test_the_demo_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = subprocess.run([sys.executable, "-m", "credit_numba", "demo"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert "simulator" in run.stdout
    assert "6 of 6 ops match" in run.stdout


@pytest.mark.gpu
def test_the_demo_prints_speeds_on_a_gpu(capsys):
    assert cli.main(["demo"]) == 0
    assert capsys.readouterr().out.count("GB/s (") == len(WORKLOADS)


def test_the_demo_fails_on_a_wrong_answer(monkeypatch, capsys):
    right = demo.reference
    monkeypatch.setattr(driver, "device_count", lambda: 0)
    monkeypatch.setattr(demo, "_SIMULATED_SHAPE", (1, 8))
    monkeypatch.setattr(demo, "reference", lambda *arguments: [1.0001 * each for each in right(*arguments)])
    assert cli.main(["demo"]) == 1
    assert capsys.readouterr().out.count("WRONG") == len(WORKLOADS)


def test_no_command_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert "usage: credit" in capsys.readouterr().err


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_every_command_has_help_and_refuses_an_unknown_flag(command, capsys):
    for flag, status in (("--help", "0"), ("--unknown", "2")):
        with pytest.raises(SystemExit, match=status):
            cli.main([command, flag])
    assert f"usage: credit {command}" in capsys.readouterr().out


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"credit {__version__}\n"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt(), 130, "interrupted"), (PermissionError("no entry"), 1, "no entry")],
)
def test_an_interrupt_or_a_system_error_is_one_line(monkeypatch, capsys, error, status, message):
    monkeypatch.setattr(disk_cache, "usage", mock.Mock(side_effect=error))
    assert cli.main(["cache"]) == status
    assert capsys.readouterr().err == f"credit: {message}\n"


@pytest.mark.parametrize("argument", ["cache", "--help"])
def test_a_closed_pipe_is_quiet(monkeypatch, capsys, argument):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:  # closing raises if output is left over
        patch.setattr(sys, "stdout", pipe)
        assert cli.main([argument]) == 141
    assert capsys.readouterr().err == ""


def test_the_cache_is_shown_and_cleared(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path))
    for key in "ab":
        disk_cache.write(64 * key, {}, bytes(2**20))
    assert cli.main(["cache"]) == 0
    assert f"{tmp_path}\nEntries  2\nSize     2 MiB\nBound    " in capsys.readouterr().out
    assert cli.main(["cache", "clear"]) == 0
    assert "Removed 2 entries (2 MiB)" in capsys.readouterr().out
    assert disk_cache.usage() == (0, 0)


def test_a_terminal_sees_progress_apart_from_the_results(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # which makes rich treat any stream as a terminal
    monkeypatch.setenv("TERM", "xterm")
    with working("compiling"):
        print("result")
    printed = capsys.readouterr()
    assert printed.out == "result\n" and "compiling" in printed.err

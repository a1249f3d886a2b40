import subprocess
import sys

import pytest

from credit_numba import cli
from credit_numba.cli import demo
from credit_numba.gpu import driver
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

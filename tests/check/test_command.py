"""What `credit check` prints, and what it calls clean."""

import os

import pytest

from credit_numba import cli

LAUNCH = "increment[1, 4](np.zeros(4))\n"
INTERRUPTED = """
from unittest import mock

@cuda.jit
def interrupt():
    print(1)

with pytest.raises(KeyboardInterrupt), mock.patch("sys.stdout", **{"write.side_effect": KeyboardInterrupt}):
    interrupt[1, 1]()
"""
RACE = """
@cuda.jit
def collide(x):
    x[0] = cuda.threadIdx.x

"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "cuda.to_device(np.zeros(4))[:] = 1",
            "no kernel was launched. Ran 0 launches of 0 kernels under 1 seed",
        ),
        (INTERRUPTED, "a launch was cut short under seed 0"),
        (LAUNCH + "raise ValueError", "the program exited with status 1 under seed 0"),
        (LAUNCH + "raise SystemExit(5)", "the program exited with status 5 under seed 0"),
    ],
)
def test_a_program_that_fails_or_launches_nothing_is_not_clean(source, message, check):
    status, text = check(source, "--seeds", "2")
    assert status == 1
    assert f"NOT CLEAN: {message}" in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("increment[4096, 1024](np.zeros(4))", "raise the limit with --max-threads 4194304"),
        ("increment[1, 2048](np.zeros(4))", "over the limit of (1024, 1024, 64)"),
        ("increment[1, 4, 0, 50_000](np.zeros(4))", "over this kernel's limit of 49152"),
        (
            "x = cuda.to_device([0]); cuda.jit(lambda: print(x[0]))[1, 1]()",
            "takes from a global or a closure",
        ),
        ("increment.inspect_asm()", "does not simulate queries of compiled code"),
        ("cuda.device_array(10**11)", "does not fit in the simulated device's 4 GiB"),
        ("cuda.to_device(np.zeros(4)).get_ipc_handle()", "does not simulate the driver's cu"),
    ],
)
def test_what_was_not_checked_is_not_clean_even_if_caught(call, message, check):
    status, text = check(f"{LAUNCH}try:\n    {call}\nexcept BaseException:\n    pass")
    assert status == 1
    assert "NOT CLEAN: 1 call not checked." in text
    assert message in text
    assert call in text


def test_a_limit_can_be_moved(check):
    assert "over the simulator's limit of 3;" in check(LAUNCH, "--max-threads", "3").text


def test_each_distinct_finding_is_printed_once(check):
    source = """
for launch in (collide[1, 4], collide[2, 8], increment[1, 5]):
    with pytest.raises(Exception):
        launch(np.zeros(4))
"""
    status, text = check(RACE + source, "--seeds", "3")
    assert status == 1
    assert text.count("data race") == text.count("out of bounds") == 1
    assert "Replay with --seed 0." in text
    assert "NOT CLEAN: 2 findings. Ran 9 launches of 2 kernels under 3 seeds." in text


def test_seeds_give_different_orders(check):
    source = """
        @cuda.jit
        def draw(ticket, order):
            order[cuda.atomic.add(ticket, 0, 1)] = cuda.grid(1)

        draw[1, 2](np.zeros(1, np.int32), order := np.zeros(2))
        assert order[0] == 0
    """
    assert {check(source, "--seed", str(seed)).status for seed in range(8)} == {0, 1}


def test_a_kernel_that_numba_rejects_is_not_clean(check):
    source = """
        @cuda.jit
        def swap(x):
            cuda.atomic.exch(x, 0, x[0])

        swap[1, 1](np.zeros(1, np.float32))
    """
    for compiles in (False, True):
        status, text = check(source, compiles=compiles)
        assert status == 1
        assert "TypingError" in text


def test_a_compiled_kernel_is_checked_even_if_the_program_asks_for_numbas_simulator(check):
    source = """
import os
from unittest import mock

with mock.patch.dict(os.environ, NUMBA_ENABLE_CUDASIM="1"):
    increment[1, 4](np.zeros(4))
    cuda.jit(collide.py_func)[1, 2](np.zeros(1))
"""
    assert "NOT CLEAN: 1 finding. Ran 2 launches" in check(RACE + source, compiles=True).text


def test_progress(check):
    source = """
        from unittest import mock

        from credit_numba import sim
        from credit_numba.check import device

        with mock.patch.object(device, "PROGRESS_SECONDS", 0):
            increment[40, 32](np.zeros(40 * 32))
        shown = [entry.text for entry in sim.active().journal.read_new() if entry.kind == "progress"]
        assert shown[0] == "launch 1, increment, 0 of 40 blocks done" != shown[-1]
    """
    assert check(source).status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "check needs a program"),
        (["-m"], "check needs a program"),
        (["missing.py"], "'missing.py' is not a file"),
        (["--seeds", "0", __file__], "--seeds is 0"),
        (["--seed", "-1", __file__], "seed is -1"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert cli.main(["check", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_pytest_in_real_processes_with_input_replayed_and_output_shown_once(tmp_path, monkeypatch, capfd):
    (tmp_path / "test_kernel.py").write_text(
        """
import pathlib
import credit_numba as credit
from credit_numba.check import device

device.PROGRESS_SECONDS = 0

def test_kernel():
    credit.jit(lambda: None)[1, 1]()
    print("read", word := input())
    with open(pathlib.Path(__file__).with_name("runs"), "a") as runs:
        runs.write(word)
"""
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (typed := tmp_path / "typed").write_text("hello\n")
    saved = os.dup(0)
    try:
        with typed.open() as file:
            os.dup2(file.fileno(), 0)
        status = cli.main(["check", "--seeds", "2", "-m", "pytest", "-qs", "--maxfail=1", str(tmp_path)])
    finally:
        os.dup2(saved, 0)
        os.close(saved)
    output, progress = capfd.readouterr()
    assert status == 0, output + progress
    assert output.count("read hello") == output.count("1 passed") == 1
    assert output.endswith("credit check: clean. Ran 2 launches of 1 kernel under 2 seeds.\n")
    assert "credit check: seed 1 (run 2 of 2), " in progress
    assert (tmp_path / "runs").read_text() == "hellohello"

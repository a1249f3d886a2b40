"""Other threads and forks, while a launch or a compilation is under way."""

import gc
import subprocess
import sys

import pytest

from credit_numba.sim.scheduling.collection import collector_paused

FORK = """
import gc, os, signal, threading, time
import numpy as np
import credit_numba as credit
from credit_numba.gpu import workarounds

started, forked = threading.Event(), threading.Event()

@credit.jit
def pause(x):
    started.set()
    forked.wait()

def simulate():
    with credit.simulate(typed=False):
        pause[1, 1](np.zeros(1))

def compile():
    with workarounds.compiling_for((8, 0, "")):
        started.set()
        time.sleep(0.2)

@credit.jit
def fill(x):
    x[0] = 7

for work in (simulate, compile):
    started.clear()
    (thread := threading.Thread(target=work)).start()
    started.wait()
    if not (child := os.fork()):
        signal.alarm(60)
        with credit.simulate():
            fill[1, 1](x := np.zeros(1))
        os._exit(not (gc.isenabled() and x[0] == 7 and "sm_90" in fill.ptx(x)))
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0 and gc.isenabled(), work
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_fork_while_another_thread_simulates_or_compiles():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK], check=True, timeout=150)


def test_the_last_of_overlapping_launches_resumes_the_collector():
    first, second = collector_paused(), collector_paused()
    assert first.__enter__() and second.__enter__()
    first.__exit__(None, None, None)
    assert not gc.isenabled()
    second.__exit__(None, None, None)
    assert gc.isenabled()

"""Options, seeds, errors, reports and debugging."""

import gc
import inspect
import io
import pdb
import threading
import traceback
import weakref

import greenlet
import numpy as np
import pytest
from numba import cuda, float32

import credit_numba as credit
from credit_numba import sim
from credit_numba.sim.scheduling import workers
from tests.sim.pairs import PAIRS


@credit.jit(cluster=2)
def take_tickets(counter, tickets):
    tickets[cuda.grid(1)] = cuda.atomic.add(counter, 0, 1)


def tickets(seed):
    taken = np.zeros(32, np.int32)
    with credit.simulate(seed):
        take_tickets[4, 8](np.zeros(1, np.int32), taken)
    return tuple(taken)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.py_func)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)},"


def test_the_seed_decides_the_interleaving():
    assert tickets(3) == tickets(3)
    assert len({tickets(seed) for seed in range(5)}) == 5


def test_simulations_nest_and_belong_to_one_thread():
    seen = []
    with credit.simulate(arch="sm_120") as outer:
        with credit.simulate() as inner:
            assert sim.active() is inner
        other = threading.Thread(target=lambda: seen.extend([sim.active(), tickets(3)]))
        other.start()
        other.join()
        assert sim.active() is outer
    assert seen == [None, tickets(3)]
    assert sim.active() is None


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"seed": -1}, ValueError),
        ({"seed": 1.5}, TypeError),
        ({"arch": "sm_1"}, ValueError),
        ({"checks": "no"}, TypeError),
        ({"resident_blocks": 0}, ValueError),
        ({"max_polls": None}, TypeError),
    ],
)
def test_bad_options_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))), credit.simulate(**options):
        pass


def test_a_launch_too_large_is_refused_before_it_runs():
    counter = np.zeros(1, np.int32)
    with credit.simulate(), pytest.raises(ValueError, match=r"1,048,576.*simulate\(max_threads=102400000\)"):
        take_tickets[100_000, 1024](counter, counter)
    with credit.simulate(max_elements=8), pytest.raises(ValueError, match=r"simulate\(max_elements=17\)"):
        take_tickets[2, 8](counter, np.zeros(16, np.int32))
    assert counter[0] == 0


def test_shared_memory_limits():
    def kernel_with(count):
        @credit.jit
        def declare(out):
            out[0] = len(cuda.shared.array(count, float32)) + len(cuda.shared.array(0, float32))

        return declare

    out = np.zeros(1)
    with credit.simulate():
        kernel_with(12288)[1, 1, 0, 65536](out)
        assert out[0] == 12288 + 16384
        with pytest.raises(ValueError, match="over the limit of 49152"):
            kernel_with(12289)[1, 1](out)
    with credit.simulate(arch="sm_120"), pytest.raises(ValueError, match=r"49152 bytes of static.*sm_120"):
        kernel_with(12288)[1, 1, 0, 65536](out)


def test_a_race_report_names_everything():
    @credit.jit
    def racy(out):
        tile = cuda.shared.array((2, 3), float32)
        if cuda.threadIdx.y == 1 and cuda.blockIdx.x == 1:
            tile[1][2] = 1
        if cuda.threadIdx.y == 2 and cuda.blockIdx.x == 1:
            out[0] = tile[-1, -1]

    for seed in range(6):
        with credit.simulate(seed), pytest.raises(credit.RaceError) as caught:
            racy[2, (1, 4)](np.zeros(1))
        for part in (
            "tile[1, 2] in the shared memory of block 1",
            "write by thread (0, 1, 0) of block 1",
            "read by thread (0, 2, 0) of block 1",
            line_of(racy, "tile[1][2] = 1"),
            line_of(racy, "tile[-1, -1]"),
            "cuda.syncthreads()",
            f"credit.simulate(seed={seed})",
        ):
            assert part in str(caught.value)


def test_a_fault_inside_a_collective_names_the_users_line_too():
    @credit.jit(cluster=2)
    def gather_too_early(out):
        slots = cuda.shared.array(2, float32)
        credit.cluster.all_gather(float32(1), slots)

    with credit.simulate(), pytest.raises(credit.RaceError) as caught:
        gather_too_early[2, 32](np.zeros(1))
    assert "collectives" in str(caught.value)
    assert line_of(gather_too_early, "all_gather(") in str(caught.value)


def test_an_exception_keeps_its_traceback_and_leaves_only_idle_greenlets():
    @credit.jit
    def fail(out):
        cuda.syncthreads()
        if cuda.grid(1) == 37:
            raise KeyError("unlucky")
        cuda.syncthreads()

    with credit.simulate(7), pytest.raises(KeyError) as caught:
        fail[2, 32](np.zeros(1))
    text = "".join(traceback.format_exception(caught.value))
    assert 'raise KeyError("unlucky")' in text
    assert "thread 5 of block 1, under credit.simulate(seed=7)" in text
    alive = [each for each in gc.get_objects() if type(each) is greenlet.greenlet and each]
    idle = [each for each in alive if each.parent is not None]
    assert all(each.gr_context is None and each.gr_frame.f_back is None for each in idle)
    assert len(idle) <= workers.MOST_KEPT


@pytest.mark.parametrize("name", ["async_store_read_early", "bulk_load_read_early", "read_after_write"])
def test_without_checks_a_missing_wait_gives_wrong_data(name):
    def is_wrong(seed):
        with credit.simulate(seed, checks=False):
            np.testing.assert_array_equal(*PAIRS[name].run(broken=False))
            return not np.array_equal(*PAIRS[name].run(broken=True))

    assert sum(map(is_wrong, range(10))) >= 3


def test_without_checks_a_plain_spin_loop_ends():
    with credit.simulate(checks=False):
        np.testing.assert_array_equal(*PAIRS["plain_flag"].run(broken=True))


def test_print_and_pdb(capsys):
    screen = io.StringIO()
    commands = io.StringIO("p cuda.threadIdx.x, x[1] + 1\np x\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=screen, nosigint=True, readrc=False)

    @credit.jit
    def talk(x):
        if cuda.threadIdx.x == 2:
            debugger.set_trace()
            print("thread", cuda.threadIdx.x, x[1])
        cuda.syncthreads()

    with credit.simulate():
        talk[1, 4](np.array([5, 6]))
    assert capsys.readouterr().out == "thread 2 6\n"
    assert "(2, 7)" in screen.getvalue()
    assert "x: array([5, 6])" in screen.getvalue()


def test_a_launch_lets_go_of_its_arrays_without_the_collector():
    x = np.ones((2, 64), np.float32)
    alive = weakref.ref(x)
    gc.disable()
    try:
        with credit.simulate():
            credit.ops.softmax(x, schedule=credit.Schedule(cluster=2, threads=32))
        del x
        assert alive() is None
    finally:
        gc.enable()

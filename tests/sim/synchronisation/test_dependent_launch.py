"""A dependent launch overlaps the kernel before it, on the default stream and on a simulated one."""

import pickle
import weakref

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import grid
from credit_numba.gpu import driver
from tests.support.fake_driver import installed

SEEDS = range(20)
IN_TIME, LATE, NEVER = range(3)


@credit.jit
def produce(x):
    grid.launch_dependents()
    x[cuda.grid(1)] = cuda.grid(1)


@credit.jit(dependent_launch=True)
def consume(x, weights, out, waits):
    i = cuda.grid(1)
    grid.launch_dependents()
    weight = weights[i]
    if waits == IN_TIME:
        grid.wait()
    out[i] = weight * x[len(out) - 1 - i]
    if waits == LATE:
        grid.wait()


@credit.jit(dependent_launch=True)
def pass_on(waits_first):
    if waits_first:
        grid.wait()
    grid.launch_dependents()
    grid.wait()


def run(seed, on_stream, waits, between=lambda simulation, stream: None):
    x, weights, out = np.zeros(20), np.full(16, 2.0), np.zeros(16)
    with credit.simulate(seed) as simulation:
        stream = simulation.stream() if on_stream else 0
        produce[2, 10, stream](x)
        between(simulation, stream)
        consume[2, 8, stream](x[4:], weights, out, waits)
    assert out.tolist() == list(range(38, 6, -2))


both_streams = pytest.mark.parametrize("on_stream", [False, True])


@both_streams
def test_a_wait_orders_the_two(on_stream):
    for seed in SEEDS:
        run(seed, on_stream, IN_TIME)


@both_streams
@pytest.mark.parametrize("waits", [LATE, NEVER])
def test_a_read_before_the_wait_is_a_race(on_stream, waits):
    for seed in SEEDS:
        with pytest.raises(credit.RaceError, match=r"(?s)data race on x\[.*credit\.grid\.wait") as caught:
            run(seed, on_stream, waits)
        assert "in produce" in str(caught.value) and "in consume" in str(caught.value)


@both_streams
def test_the_overlap_passes_through_a_kernel_that_has_not_waited(on_stream):
    for seed in SEEDS:
        run(seed, on_stream, LATE, lambda _, stream: pass_on[1, 1, stream](True))
        with pytest.raises(credit.RaceError, match=r"data race on x\["):
            run(seed, on_stream, LATE, lambda _, stream: pass_on[1, 1, stream](False))


@both_streams
def test_synchronising_ends_the_overlap(on_stream):
    run(0, on_stream, LATE, lambda simulation, _: simulation.synchronize())


def test_the_race_is_found_with_no_gpu_and_no_simulate(monkeypatch):
    monkeypatch.setattr(driver, "device_count", lambda: 0)
    produce[1, 4](x := np.zeros(4))
    with pytest.raises(credit.RaceError, match=r"data race on x\["):
        consume[1, 4](x, np.ones(4), np.ones(4), LATE)


def test_a_kernel_that_never_waits_is_reported():
    with pytest.raises(credit.RaceError, match="consume is a dependent launch, and never waits"):
        run(0, False, NEVER, lambda simulation, _: simulation.synchronize())


def test_only_the_last_few_launches_keep_their_arrays():
    with credit.simulate():
        produce[1, 1](x := np.zeros(1))
        gone, x = weakref.ref(x), None
        for _ in range(4):
            assert gone() is not None
            pass_on[1, 1](False)
        assert gone() is None


def test_the_driver_gets_the_attribute_on_warm_calls_too():
    with installed() as fake, fake.on(0):
        x = fake.array((16,), np.float64)
        for kernel in (consume, consume, pickle.loads(pickle.dumps(consume.specialize(x, x, x, 0)))):
            produce[1, 16](x)
            kernel[1, 16](x, x, x, IN_TIME)
        assert [each.starts_early for each in fake.launches] == [False, True] * 3


def test_misuse_is_refused():
    with credit.simulate(arch="sm_89"), pytest.raises(ValueError, match="dependent_launch needs sm_90"):
        pass_on[1, 1](True)
    with pytest.raises(ValueError, match="dependent_launch belongs to a kernel"):
        credit.jit(device=True, dependent_launch=True)
    with pytest.raises(TypeError, match="give True or False"):
        credit.jit(dependent_launch="no")


@pytest.mark.gpu
def test_on_a_gpu():
    count = 1 << 20
    weights = cuda.to_device(np.full(count, 2.0))
    for _ in range(20):
        x, out = cuda.to_device(np.zeros(count)), cuda.device_array(count)
        produce[count // 256, 256](x)
        consume[count // 256, 256](x, weights, out, IN_TIME)
        np.testing.assert_array_equal(out.copy_to_host(), 2 * np.arange(count)[::-1])

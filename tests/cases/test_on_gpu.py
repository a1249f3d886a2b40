"""The kinds that need a real GPU: streams, graphs, bits, and sizes too large to simulate."""

import functools

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.testing.capacity import capacity_edges
from tests.cases.forms import FORMS, FULLEST, PERIOD, each_of
from tests.cases.on_device import DEVICE, check_every_row, on_host, repeated, tensor
from tests.support.autograd import torch
from tests.support.compare import BFLOAT16

pytestmark = pytest.mark.gpu
# One width for the first two tests, so that they share most of their kernels.
WIDTH, REPEATS = 2**17, 171
OVER_31_BITS, HUGE_ROW, LONG_ROW, MANY_ROWS = 2**31, 2**28, 2**21, 2**17
BUSY_CYCLES = 2 * 10**8  # about a tenth of a second


@pytest.fixture(autouse=True)
def memory_returned():
    yield
    torch.cuda.empty_cache()


def same_bits(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@each_of(FORMS.values())
def test_streams_graphs_and_bits(form):
    sample, other = (form.sample(WIDTH, BFLOAT16, seed) for seed in (0, 1))
    with torch.cuda.stream(torch.cuda.Stream()):
        right, wrong, arrays = (repeated(form, each, REPEATS) for each in (sample, other, other))

        def fill(source):
            for name, array in arrays.items():
                array.copy_(source[name])

        def call_behind_a_long_kernel():
            fill(wrong)
            torch.cuda._sleep(BUSY_CYCLES)
            (ended := torch.cuda.Event()).record()
            fill(right)
            results = form(arrays)
            return results, not ended.query()

        # Loading a kernel may wait, and so may the allocator. A busy host may be late once or twice.
        form(arrays)
        for _ in range(4):
            results, has_returned_first = call_behind_a_long_kernel()
            if has_returned_first:
                break
        assert has_returned_first
        check_every_row(form, results, form.expected(sample, REPEATS))
        assert all(same_bits(form(arrays), results) for _ in range(5))

        fill(wrong)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = form(arrays)
        graph.replay()
        assert not same_bits(captured, results)
        fill(right)
        graph.replay()
        assert same_bits(captured, results)
        assert same_bits(arrays.values(), right.values())


def past_32_bits(form):
    """Past 2**32 elements where two such arrays will do, and past 2**31, which is 2**32 bytes, otherwise."""
    sample = form.sample(WIDTH, BFLOAT16)
    x = next(iter(sample.values()))
    large_results = sum(each.shape == x.shape for each in form.expected(sample))
    elements = OVER_31_BITS * (1 if large_results > 1 or form.is_pipelined else 2)
    repeats = elements // x.size + 2
    check_every_row(form, form(repeated(form, sample, repeats)), form.expected(sample, repeats))


def one_huge_row(name):
    x = torch.empty((1, HUGE_ROW), device=DEVICE).normal_(generator=torch.Generator(DEVICE).manual_seed(0))
    # PyTorch's own kernels give one row one block.
    x64 = x.double()
    expected = {
        "softmax": lambda: x64.exp() / x64.exp().sum(),
        "logsumexp": lambda: x64.exp().sum(-1).log(),
        "layer_norm": lambda: (x64 - x64.mean()) / (x64.var(correction=0) + 1e-5).sqrt(),
    }[name]()
    assert (getattr(ops, name)(x) - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.timeout(450)
def test_the_largest_arrays():
    """One test, so that no two of them are on the GPU at once. Each takes up to 18 GB."""
    cases = [(past_32_bits, form, form.name) for form in FORMS.values()]
    cases += [(one_huge_row, name, name) for name in ("softmax", "logsumexp", "layer_norm")]
    failures = []
    for check, subject, name in cases:
        try:
            check(subject)
        except (AssertionError, credit.CreditError) as error:
            failures.append(f"{check.__name__} of {name}: {error!r}")
        torch.cuda.empty_cache()
    assert not failures, "\n".join(failures)


@each_of(FULLEST)
def test_one_row_that_is_split_over_the_gpu(form):
    sample = form.first(form.sample(LONG_ROW + 4), 1)
    arrays = {name: tensor(array) for name, array in sample.items()}
    form.check(map(on_host, form(arrays, schedule=credit.Schedule(split=16))), form.expected(sample))


@each_of(FULLEST)
def test_an_odd_vocabulary(form):
    sample = form.sample(50257)
    form.check(form(sample), form.expected(sample))


@each_of(FULLEST)
def test_both_sides_of_the_largest_clusters_capacity(form):
    """The widest rows that fit in shared memory fill it, and wider ones get another schedule."""
    on_chip = credit.Schedule(cluster=16, keep="shared")

    def at_width(width):
        arrays = {
            name: np.empty(shape, np.int64 if form.roles[name] == "L" else np.float32)
            for name, shape in form.shapes(PERIOD, width).items()
        }
        return functools.partial(form.op.schedule, **form.named(arrays))

    widest = capacity_edges(at_width, on_chip, 2**22)[-1]
    fitting, wider = form.sample(widest), form.sample(widest + 1)
    form.check(form(fitting, schedule=on_chip), form.expected(fitting))
    with pytest.raises(ValueError, match="over the limit"):
        form(wider, schedule=on_chip)
    form.check(form(wider), form.expected(wider))


# The norms' gradients have this case in tests/ops.
@each_of(form for form in FULLEST if not form.of.startswith(("layer_norm", "rms_norm")))
def test_many_narrow_rows(form):
    sample, repeats = form.sample(8, BFLOAT16), MANY_ROWS // PERIOD + 1
    check_every_row(form, form(repeated(form, sample, repeats)), form.expected(sample, repeats))


def test_tuning_an_update_in_place_does_not_apply_it():
    form = FORMS["lars_step"]
    sample = form.sample(4104)  # no other test has this shape, and so gets this schedule
    arrays = {name: tensor(array).clone() for name, array in sample.items()}
    out = arrays["w"], arrays["m"]
    ops.lars_step.tune(**arrays, out=out, candidates=2)
    form(arrays, out=out)
    form.check(map(on_host, out), form.expected(sample))

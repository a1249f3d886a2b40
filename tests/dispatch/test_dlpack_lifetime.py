"""What DLPack lends lasts for the call and no longer, whenever the garbage collector runs."""

import gc
import weakref

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.errors import OutOfBoundsError
from credit_numba.rowwise.frontend.definition import Rules
from credit_numba.rowwise.runtime.op_impl import impl
from tests.support.fake_driver import installed
from tests.support.lenders import Lender
from tests.support.pipelined import mlp_case
from tests.sync.kernels import whole_numbers

X = whole_numbers((1, 2))


class Temporary(Lender):
    """It lends copies, which only their capsules keep alive."""

    def __init__(self, array):
        self.array, self.lent = array, []

    def __dlpack__(self, **options):
        self.lent.append(weakref.ref(array := self.array.copy()))
        return array.__dlpack__(**options)

    @property
    def outstanding(self):
        assert self.lent
        return sum(array() is not None for array in self.lent)


def copy(x, y):
    y[cuda.grid(2)] = x[cuda.grid(2)]


def copying():
    """New, so that it has to compile."""

    @credit.jit
    def kernel(stage, x, y):
        y[cuda.grid(2)] = x[cuda.grid(2)]

    return sync.Pipeline([sync.Stage(kernel, ["x", "y"], tiles=(1, 1), block=X.shape)])


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_loan_lasts_for_the_call_and_no_longer(backend):
    x, during = Temporary(X), []
    op = credit.rowwise(lambda x: x + 1)
    impl(op).definition.rules = Rules(widens=True, check=lambda arguments: during.append(x.outstanding))
    np.testing.assert_array_equal(op(x), X + 1)
    assert (during, x.outstanding) == ([1], 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: credit.jit(copy)[1, X.shape](x, X.copy()),
        lambda x: credit.jit(copy).ptx(x, X.copy()),
        lambda x: copying()(x=x, y=X.copy()),
    ],
    ids=["kernel", "ptx", "pipeline"],
)
def test_a_call_that_compiles_releases_its_arrays(call, tmp_path, monkeypatch):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path))
    with installed(compiles=True):
        call(x := Temporary(X))
    assert x.outstanding == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda x: credit.jit(copy)[1, 1](x, 2**64),
        lambda x: ops.softmax(x, out=X[:1].copy()),
        lambda x: ops.mlp(x, *mlp_case(2, 16).arrays[1:]),
        lambda x: copying()(x=x, y=2**64),
    ],
    ids=["kernel", "op", "pipelined op", "pipeline"],
)
def test_an_error_that_is_kept_holds_no_loan(call):
    with pytest.raises(credit.CreditError) as kept:
        call(x := Temporary(X))
    assert kept.tb is not None and x.outstanding == 0


def test_a_queued_simulation_keeps_its_loan():
    x, y = Temporary(X), np.zeros_like(X)
    with credit.simulate() as simulation:
        credit.jit(copy)[1, X.shape, simulation.stream()](x, y)
        assert x.outstanding == 1
    np.testing.assert_array_equal(y, X)


def test_a_simulators_error_can_still_show_its_arrays():
    x = Temporary(X)
    with credit.simulate(), pytest.raises(OutOfBoundsError) as kept:
        credit.jit(copy)[2, X.shape](x, X.copy())
    assert kept.tb is not None and x.outstanding == 1

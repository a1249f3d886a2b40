"""Real arrays in a body keep every bit, and regular ones are not stored."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import RowFunctionError
from credit_numba.rowwise.function import row_function
from tests.support.routes import numpy_route
from tests.support.row_by_row import assert_as_numpy, normal

WIDTH = 300_001  # as float32, too large to compile in
REGULAR = {
    "uniform": lambda n: np.ones(n) / 5,
    "negative zeros": lambda n: np.full(n, -0.0),
    "arange": lambda n: np.arange(n),
    "downwards": lambda n: np.arange(n, 0, -1) * 3.0,
    "fractions": lambda n: np.arange(1, n + 1) / n,
    "linspace": lambda n: np.linspace(-1, 1.3, n),
    "open linspace": lambda n: np.linspace(0.1, 7, n, endpoint=False),
    "quotients": lambda n: (np.arange(n) + 5) // 32,
    "remainders": lambda n: (np.arange(n) + 5) % 24,
    "both": lambda n: np.arange(n) // 8 % 3,
    "a prefix": lambda n: np.arange(n) < 1000,
    "a comb": lambda n: np.arange(n) % 7 == 3,
    "tiles": lambda n: np.resize(np.sin(np.arange(100)), n),
    "bands": lambda n: np.where(abs(np.arange(n) - 500) < 20, np.nan, -np.inf),
}


@pytest.mark.parametrize("name", REGULAR)
def test_a_regular_array_of_any_length_is_exact(name):
    make, x = REGULAR[name], np.ones((1, WIDTH), np.float32)
    with numpy_route():
        result = credit.rowwise(lambda x: x * make(len(x)))(x)
    assert result.dtype == np.float32
    assert result.tobytes() == make(WIDTH).astype(np.float32).tobytes()


@pytest.mark.parametrize("name", REGULAR)
def test_one_changed_element_is_kept(name):
    constant, x = REGULAR[name](2000).astype(np.float64), np.ones((1, 2000), np.float32)
    constant[1234] = 0.123
    with numpy_route():
        assert credit.rowwise(lambda x: x * constant)(x).tobytes() == constant.astype(np.float32).tobytes()


def test_they_do_not_widen_the_arithmetic():
    taps = np.sin(np.arange(100))
    function = row_function(credit.rowwise(lambda x, n: (x * taps + np.arange(100))[:n].mean(), per_row="n"))
    arguments = function.take((np.ones((2, 100), np.float32), np.array([3, 4])), {})
    nodes = function.compilation(arguments).traced.graph.nodes
    assert not [node for node in nodes if node.level and node.dtype == np.float64]


def test_they_keep_their_precision_beside_float64():
    taps, x = np.sin(np.arange(100)), np.ones((1, 100), np.float32)
    with numpy_route():
        assert (credit.rowwise(lambda x: (x.astype(np.float64) * taps).astype(np.float64))(x) == taps).all()
        assert (credit.rowwise(lambda x: x * taps)(x.astype(np.int32)) == taps).all()


def test_a_large_irregular_array_is_refused():
    with pytest.raises(
        RowFunctionError, match=r"1,200,004 bytes, over the limit of 1,048,576.*as an argument"
    ):
        credit.rowwise(lambda x: x * np.sin(np.arange(len(x))))(np.ones((1, WIDTH), np.float32))


@pytest.mark.parametrize(
    "times",
    [
        1_700_000_000 + np.arange(24),
        1_700_000_000 + np.arange(24) ** 2,
        1_000_001 * np.arange(24),
        1.7e9 + np.arange(24),
        60_000 + np.arange(24) / 1440,
    ],
)
def test_timestamps_keep_their_digits(backend, times):
    def body(x):
        peak = times[x.argmax()] - float(times[x.size // 2])
        return np.corrcoef(times, x)[0, 1], np.diff(times[x > 0]).std(), peak % 7, (times + x) % 7

    assert_as_numpy(body, normal(24, dtype=np.float32))


def test_discounts_below_float32s_range_do_not_vanish():
    def reward_to_go(reward):
        discounts = 0.5 ** np.arange(len(reward))
        return np.cumsum((reward * discounts)[::-1])[::-1] / discounts

    rewards = normal(200, dtype=np.float32)
    with numpy_route():
        assert_as_numpy(reward_to_go, rewards)
        assert credit.rowwise(reward_to_go)(rewards).dtype == np.float32


def test_ordinary_constants_leave_float32_alone():
    def body(x):
        return x @ np.linspace(1990, 2030, 24), x @ np.where(np.arange(24) > 3, -1e30, 0.1), x @ np.arange(24)

    with numpy_route():
        assert all(each.dtype == np.float32 for each in credit.rowwise(body)(normal(24, dtype=np.float32)))


@pytest.mark.parametrize("index", [np.s_[:], np.s_[3:], np.arange(24) % 5 > 0, np.arange(24) ** 2 % 23, 4])
def test_a_float64_array_holds_what_is_written_into_it(index):
    def body(x):
        floats, integers = np.zeros(24), np.zeros(24)
        floats[0] = x[0]
        floats[index] = (x.astype(np.float64) + 1e9)[index]
        integers[index] = ((x > 0) + 1_700_000_001)[index]
        return floats % 7, integers % 7

    with numpy_route():
        assert_as_numpy(body, normal(24, dtype=np.float32))

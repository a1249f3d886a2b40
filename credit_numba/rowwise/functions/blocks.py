"""An input that has several axes in each row, as the upstream gradient of such a result does."""

from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import Tracer, bind, implements
from credit_numba.rowwise.primitives.elementwise import Variable
from credit_numba.rowwise.primitives.window import Layout, view


@implements("input block")
def _block(flat: Tracer, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    # A node of its own, so that no slice of it can bypass a gradient by it.
    return np.reshape(bind(Variable(0), view(flat, Layout.of(0, shape, strides))), shape)

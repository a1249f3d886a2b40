import numpy as np
import pytest
from numba import cuda, float32

import credit_numba as credit

X = np.zeros(32, np.float32)


def test_device_code_on_the_host():
    with pytest.raises(credit.CreditError, match="this is device code"):
        credit.cluster.sync()


@pytest.mark.parametrize(
    ("signature", "ptx", "message"),
    [
        ("f32", "", "signature must be Numba's"),
        (float32(float32), "neg.f32 $0, $2;", r"past \$1"),
        (float32(float32, float32), "neg.f32 $0, $1;", "signature has 2 arguments"),
    ],
)
def test_a_bad_definition(signature, ptx, message):
    with pytest.raises(credit.CreditError, match=message):
        credit.intrinsic(signature, ptx)(lambda value: -value)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: credit.memory.store_release(x, 0, 1, "planet"), "scope must be one of"),
        (lambda x: credit.memory.store16(x, 0, (1, 2)), "tuple of 4 elements"),
        (lambda x: credit.memory.store16(x[::2], 0, (1, 2, 3, 4)), "contiguous 1-D"),
        (lambda x: credit.mbarrier.arrive(cuda.shared.array(1, float32), 0), "array of uint64"),
        (lambda x: credit.mbarrier.arrive(x), "missing a required argument: 'slot'"),
    ],
)
def test_a_bad_call_does_not_compile(kernel, message):
    with pytest.raises(Exception, match=message):
        credit.jit(kernel).ptx(X)

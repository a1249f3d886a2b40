"""Kernels load in another process, with their helpers and options."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numba.cuda import cloudpickle

import credit_numba as credit
from credit_numba.intrinsics import pickling

SAVE = """
import pickle, sys
import numpy as np
from numba import cuda, float32
from numba.cuda import cloudpickle
import credit_numba as credit

total, rank = credit.block.sum, credit.cluster.rank

@credit.intrinsic(float32(float32), "neg.f32 $0, $1;")
def negate(x):
    return -x

@credit.jit("int32(float32)", device=True)
def whole(x):
    return x

def make(scale):
    @credit.jit("void(float32[:])", cluster=2, launch_bounds=32)
    def kernel(x):
        x[rank()] = total(whole(negate(x[rank()]))) * scale
    return kernel

kernel = make(3)
kernel[2, 1](np.ones(2, np.float32))
kernel.ptx(np.ones(2, np.float32))
sys.stdout.buffer.write(pickle.dumps([pickle.dumps(kernel), cloudpickle.dumps(kernel)]))
"""


@credit.jit
def importable(x):
    x[0] = 1


@pytest.fixture(scope="module")
def pickled():
    return pickle.loads(
        subprocess.run([sys.executable, "-c", SAVE], stdout=subprocess.PIPE, check=True).stdout
    )


@pytest.mark.parametrize("which", [0, 1], ids=["pickle", "cloudpickle"])
def test_a_scripts_kernel_after_use(backend, pickled, which):
    kernel, x = pickle.loads(pickled[which]), np.float32([1.5, 2.5])
    kernel[2, 1](x)
    assert x.tolist() == [-3, -6]
    assert ".maxntid 32" in kernel.ptx(x)
    with pytest.raises(TypeError, match="signatures"):
        kernel[2, 1](np.zeros(2))


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_a_modules_kernel_goes_by_name(pickler):
    assert pickle.loads(pickler.dumps(importable)) is importable


def test_a_function_that_refers_to_itself():
    @credit.jit(device=True)
    def recursive(n):
        return n and recursive(n - 1)

    loaded = pickle.loads(pickle.dumps(recursive))
    assert loaded.py_func.__closure__[0].cell_contents is loaded is not recursive


def test_another_pythons_bytecode_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "_VERSION", (1, 3, 10))
        old = pickle.dumps(credit.jit(importable.py_func))
    with pytest.raises(credit.CreditError, match=r"by Python 3\.10"):
        pickle.loads(old)

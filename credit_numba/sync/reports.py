"""The host's end of a fault: the memory that a kernel reports it in, and reading it from there."""

from typing import cast

import numpy as np
from numba import cuda

from credit_numba.dispatch.libraries import describe
from credit_numba.gpu import driver
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer
from credit_numba.sync.semaphores import NO_FAULT, Fault


def new_report(backend: Backend) -> Buffer:
    """Host memory in which a kernel can leave a `Fault`."""
    report = np.zeros(len(Fault._fields), INT64)
    if backend.device is not None:
        with cuda.gpus[backend.device], driver.outside_any_graph():
            report = cuda.mapped_array(report.shape, INT64)
        report[:] = 0
    return cast(Buffer, describe("report", report))


def take_fault(report: Buffer) -> Fault | None:
    if (words := report.owner)[0] == NO_FAULT:
        return None
    fault, words[0] = Fault(*words.tolist()), NO_FAULT
    return fault

"""Find and fix two races in a cluster kernel, with no GPU.

The kernel sums each row. Two blocks take half of the row each, and block 0 adds its peer's total to its own.
It needs three barriers, and the first draft has only one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, float32

import credit_numba as credit
from credit_numba.testing import In, Out, check_kernel

THREADS = 32


def row_sum_kernel(wait_for_total: bool, outlive_reader: bool) -> Any:
    @credit.jit(cluster=2)
    def row_sum(x: np.ndarray, out: np.ndarray) -> None:
        partials = cuda.shared.array(THREADS, float32)
        total = cuda.shared.array(1, float32)
        row, thread, rank = cuda.blockIdx.x // 2, cuda.threadIdx.x, credit.cluster.rank()
        partials[thread] = 0
        for column in range(rank * THREADS + thread, x.shape[1], 2 * THREADS):
            partials[thread] += x[row, column]
        credit.cluster.sync()  # the partials are written, and the peer has started
        if thread == 0:
            total[0] = 0
            for other in range(THREADS):
                total[0] += partials[other]
        if wait_for_total:
            credit.cluster.sync()
        if thread == 0 and rank == 0:
            out[row] = total[0] + credit.cluster.map(total, 1)[0]
        if outlive_reader:
            credit.cluster.sync()

    return row_sum


def check(kernel: Any) -> None:
    check_kernel(
        kernel,
        lambda x: x.sum(-1),
        In("rows", "columns"),
        Out("rows"),
        launch=lambda rows: (2 * rows, THREADS),
        sizes={"rows": [1, 2, 3]},
    )


def show_race(run: Callable[[], None]) -> None:
    try:
        run()
    except credit.RaceError as error:
        print(f"RaceError: {error}", *getattr(error, "__notes__", []), sep="\n")
    else:
        raise SystemExit("The race was not found.")


def main() -> None:
    draft = row_sum_kernel(wait_for_total=False, outlive_reader=False)
    x, out = np.ones((1, 100), np.float32), np.zeros(1, np.float32)

    print("1. With the checks off, as on a GPU, the draft's answer depends on luck.\n")
    right = []
    for seed in range(20):
        with credit.simulate(seed, checks=False):
            draft[2, THREADS](x, out)
        if out[0] == 100:
            right.append(seed)
    print(f"It is right on {len(right)} of 20 interleavings.")

    print("\n2. With them on, even an interleaving that gave the right answer is reported.\n")

    def run_lucky_draft() -> None:
        with credit.simulate(right[0]):
            draft[2, THREADS](x, out)

    show_race(run_lucky_draft)

    print(
        "\n3. A barrier before the read fixes that. check_kernel finds the next bug, and shrinks its case.\n"
    )
    show_race(lambda: check(row_sum_kernel(wait_for_total=True, outlive_reader=False)))

    print("\n4. A block's shared memory goes when it exits, so the peer must wait for its reader.\n")
    check(row_sum_kernel(wait_for_total=True, outlive_reader=True))
    print("With both barriers, every case passes.")


if __name__ == "__main__":
    main()

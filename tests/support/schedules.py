import math
import re

import credit_numba as credit
from credit_numba.testing import strategies
from credit_numba.testing.capacity import threads_per_row

SIMULATED_THREADS = 512  # one row of the largest cluster, in about two seconds

# One of each kind of kernel.
SCHEDULE_KINDS = [
    credit.Schedule(cluster=cluster, threads=64, keep=keep, exchange=exchange)
    for keep in ("shared", "registers", "reread")
    for cluster, exchange in ((1, "async"), (4, "async"), (4, "barrier"))
] + [
    credit.Schedule(cluster=2, threads=64, keep="shared", exchange="async", retain=1),
    credit.Schedule(cluster=2, threads=64, keep="shared", exchange="async", batch_invariant=True),
    credit.Schedule(cluster=1, threads=64, keep="registers", rows_per_block=2),
    credit.Schedule(cluster=1, threads=64, keep="reread", rows_per_block=8),
    credit.Schedule(cluster=1, threads=32, keep="reread", split=3),
    credit.Schedule(cluster=2, threads=32, keep="reread", exchange="async", split=2),
    credit.Schedule(cluster=2, threads=32, keep="reread", exchange="barrier", split=2),
]


def affordable_schedules(backend, op, arguments):
    rows = math.prod(arguments[0].shape[:-1])
    return strategies.schedules(op, arguments).filter(
        lambda schedule: (
            backend == "gpu"
            or rows * threads_per_row(op.schedule(*arguments, schedule=schedule)) <= SIMULATED_THREADS
        )
    )


def kind_name(schedule):
    return re.sub(r"Schedule|[()' ]", "", repr(schedule))

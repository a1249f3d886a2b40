from hypothesis import reject
from hypothesis import strategies as st

import credit_numba as credit
from tests.support.compare import FLOAT_DTYPES

dtypes = st.sampled_from(FLOAT_DTYPES)
seeds = st.integers(0, 2**16)
# Small blocks keep the simulator quick; 96 is not a power of two.
schedules = st.builds(
    credit.Schedule,
    cluster=st.sampled_from([2, 1, 4, 8, 16, None]),
    threads=st.sampled_from([32, 64, 96, None]),
    keep=st.sampled_from(["shared", "registers", "reread", None]),
    exchange=st.sampled_from(["async", "barrier", None]),
)
widths = st.one_of(
    # Either side of a warp's vectors, of a batch of them, and of several batches.
    st.builds(int.__add__, st.sampled_from([128, 256, 512, 1024, 2048]), st.integers(-9, 9)),
    st.integers(1, 40),  # narrower than the cluster, and than the edges of a misaligned row
    st.integers(41, 3000),
)
leading_shapes = st.sampled_from([(2,), (3,), (), (1,), (2, 1), (1, 2)])

# One of each kind of kernel.
SCHEDULE_KINDS = [
    credit.Schedule(cluster=cluster, threads=64, keep=keep, exchange=exchange)
    for keep in ("shared", "registers", "reread")
    for cluster, exchange in ((1, "async"), (4, "async"), (4, "barrier"))
]


def kind_name(schedule):
    return f"{schedule.keep}-{schedule.cluster}-{schedule.exchange}"


def reject_if_registers_overflow(op, arguments, schedule):
    try:
        op.schedule(*arguments, schedule=schedule)
    except credit.CreditError as error:
        assert "registers of the row" in str(error)
        reject()

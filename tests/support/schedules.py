import credit_numba as credit

# One of each kind of kernel.
SCHEDULE_KINDS = [
    credit.Schedule(cluster=cluster, threads=64, keep=keep, exchange=exchange)
    for keep in ("shared", "registers", "reread")
    for cluster, exchange in ((1, "async"), (4, "async"), (4, "barrier"))
]


def kind_name(schedule):
    return f"{schedule.keep}-{schedule.cluster}-{schedule.exchange}"

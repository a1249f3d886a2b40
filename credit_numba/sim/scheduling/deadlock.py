"""The report of a run in which no thread can continue."""

from credit_numba.errors import DeadlockError
from credit_numba.sim import reports
from credit_numba.sim.scheduling.hierarchy import Kernel
from credit_numba.sim.scheduling.thread import SimThread
from credit_numba.sim.scheduling.watchdog import Watchdog
from credit_numba.sim.sites import Site

MAX_GROUPS_REPORTED = 6


def deadlock(threads: list[SimThread], starved: list[Kernel], watchdog: Watchdog) -> DeadlockError:
    groups: dict[tuple[Site, str], list[SimThread]] = {}
    for thread in threads:
        groups.setdefault((thread.site(), _activity(thread)), []).append(thread)
    parts = []
    for (site, activity), members in list(groups.items())[:MAX_GROUPS_REPORTED]:
        others = f" (and {len(members) - 1} more)" if len(members) > 1 else ""
        parts.append(f"  {members[0]}{others} {activity}\n{site}")
    if len(groups) > MAX_GROUPS_REPORTED:
        parts.append(f"  and {len(groups) - MAX_GROUPS_REPORTED} more groups of threads")
    for kernel in starved:
        blocks = (kernel.clusters - kernel.admitted_clusters) * kernel.launch.cluster_size
        counted = "1 block" if blocks == 1 else f"{blocks} blocks"
        parts.append(f"  {counted} of {kernel.name} cannot start, because the device is full")
    if starved:
        fix = "never let waiting blocks fill the device: launch fewer of them, and the producer first"
    elif any(thread.waiting is None for thread in threads):
        fix = "check that some thread writes the value that the loop waits for, and can get that far"
    else:
        fix = "make every thread reach the same barriers in the same order, with the counts they expect"
    headline = "deadlock: no thread can continue"
    if watchdog.gave_up:
        headline = f"deadlock: nothing new was seen in memory for {watchdog.max_polls:,} polls"
        fix += "; if the loop does end, raise credit.simulate(max_polls=...)"
    return DeadlockError(reports.report(headline, parts, fix, threads[0]))


def _activity(thread: SimThread) -> str:
    if thread.waiting is not None:
        return f"waits {thread.waiting() if callable(thread.waiting) else thread.waiting}"
    if thread.watched is None:
        return "spins"
    array, index, _ = thread.watched
    return f"spins on {array.place(array.element(index)[1])}, which stays {array.data[index]}"

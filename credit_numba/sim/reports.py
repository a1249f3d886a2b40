"""The wording of what the checks find."""

from typing import TYPE_CHECKING

from credit_numba.errors import RaceError
from credit_numba.sim.synchronisation.ordering import Access

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

ASYNC_STORE, BULK_LOAD, BULK_STORE = "store_async", "bulk_load", "bulk_store"
BULK_COPY_PEER, COPY_ASYNC = "bulk_copy_peer", "copy_async"
MBARRIER_INIT = "mbarrier init"
DEPENDENT_FIX = "call credit.grid.wait() in each thread before it touches memory that an earlier kernel uses"


def coordinates(index: tuple[int, ...], shape: tuple[int, ...]) -> str:
    return str(index[0]) if shape[1:] == (1, 1) else str(tuple(index))


def describe(access: Access) -> str:
    return f"  {access.verb} by {access.thread}\n{access.site}"


def report(headline: str, parts: list[str], fix: str, thread: "SimThread") -> str:
    seed = thread.block.kernel.options.seed
    return "\n".join([headline, *parts, f"Likely fix: {fix}.", f"Replay with credit.simulate(seed={seed})."])


def fault(headline: str, accesses: list[Access], fix: str) -> str:
    return report(headline, [describe(access) for access in accesses], fix, accesses[-1].thread)


def race(place: str, earlier: Access, later: Access) -> RaceError:
    headline = f"data race on {place}: nothing orders these two accesses"
    return RaceError(fault(headline, [earlier, later], _race_fix(earlier, later)))


def _race_fix(earlier: Access, later: Access) -> str:
    first, second = earlier.thread.block, later.thread.block
    verbs = {earlier.verb, later.verb}
    if MBARRIER_INIT in verbs:
        return publish_init_fix(first is second)
    if first.kernel is not second.kernel and any(
        each.kernel.is_users and each.kernel.launch.starts_early and each.kernel.previous
        for each in (first, second)
    ):
        return DEPENDENT_FIX
    if COPY_ASYNC in verbs:
        return (
            "run copy_commit() and then copy_wait() in the thread that copies, leaving only later groups "
            "pending; put a barrier between that and other threads' reads, and another before the next copy"
        )
    if earlier.verb == BULK_STORE:
        return "wait for the bulk store in the thread that issued it, then tell the others with a barrier"
    if earlier.agent is None:
        scope = ' with scope "cluster"' if earlier.verb == ASYNC_STORE else ""
        return (
            f"wait on the copy's mbarrier{scope} first, and check the wait's parity (k & 1 on use k) and "
            "the expected byte count; reuse a destination only once its readers have freed it"
        )
    if later.agent is None and later.verb != BULK_STORE:
        return (
            "read the destination only after waiting on the copy's mbarrier, and start a copy only after "
            "a barrier shows that earlier accesses to its memory are over"
        )
    if later.thread.order.lacks_only_a_fence(earlier):
        return (
            "put cuda.threadfence() after the atomic that takes the ticket or reads the flag (a fence before "
            'it only releases, and one of scope "block" does not order two blocks); or use an acquire load'
        )
    if first is second:
        between = "put cuda.syncthreads() between them (a shuffle or a vote orders no memory)"
    elif first.cluster is second.cluster:
        between = (
            "put credit.cluster.sync() between them (cuda.syncthreads(), a relaxed arrive and anything "
            'of scope "block" do not order two blocks)'
        )
    else:
        between = (
            'order them with a release and an acquire of scope "gpu" (or a fence on each side of an '
            "atomic), or with a second launch on the same stream"
        )
    return f"{between}; or give each thread its own element, or make both accesses atomic"


def publish_init_fix(same_block: bool) -> str:
    if same_block:
        return "initialise the mbarrier in one thread, then run cuda.syncthreads() before others use it"
    return (
        "initialise the mbarrier, run the mbarrier-init fence, then a cluster arrive and wait, "
        "before any peer uses it"
    )

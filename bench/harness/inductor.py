"""torch.compile in one of many processes that share the GPU."""

import functools
from typing import Any

from bench.harness.gpu_lock import gpu_lock
from bench.harness.timing import Call

MODE = "max-autotune-no-cudagraphs"


def compiled(function: Call, mode: str = MODE, fullgraph: bool = True) -> Call:
    import torch._dynamo

    make_inductor_take_turns()
    # Every shape is a recompilation, and Dynamo allows a function only a few.
    torch._dynamo.config.recompile_limit = 256
    return torch.compile(function, mode=mode, dynamic=False, fullgraph=fullgraph)


@functools.cache
def make_inductor_take_turns() -> None:
    """Hold the GPU lock while Inductor tunes or launches, and let go while it compiles."""
    from torch._inductor import config as inductor_config  # these are slow to import
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # The other cores have workers of their own, and the lock belongs to one thread.
    inductor_config.compile_threads = 1
    run = CachingAutotuner.run

    def run_in_turn(autotuner: CachingAutotuner, *args: Any, **kwargs: Any) -> Any:
        # To save memory it would copy buffers from the host inside its timings, which drowns them.
        autotuner.optimize_mem = False
        with gpu_lock.held():
            return run(autotuner, *args, **kwargs)

    CachingAutotuner.run = run_in_turn
    CachingAutotuner._precompile_config = gpu_lock.released()(CachingAutotuner._precompile_config)
    benchmarker.benchmark_gpu = gpu_lock.held()(benchmarker.benchmark_gpu)

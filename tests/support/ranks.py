"""Two Gloo processes on this machine's CPU."""

import os
import subprocess
import sys
from pathlib import Path

RANKS = 2


def run_ranks(module, folder):
    """Runs `python -m module RANK RANKS STORE` for each rank, and returns what each printed."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    logs = [folder / f"{rank}.log" for rank in range(RANKS)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as output:
                processes.append(
                    subprocess.Popen(
                        [sys.executable, "-m", module, str(rank), str(RANKS), folder / "store"],
                        cwd=Path(__file__).parents[2],
                        env=environment,
                        stdout=output,
                        stderr=output,
                    )
                )
        codes = [process.wait() for process in processes]
    finally:
        for process in processes:
            process.kill()
    printed = [log.read_text() for log in logs]
    assert codes == [0] * RANKS, "\n".join(printed)
    return printed

"""Device-memory traffic from Nsight Compute. Run as a module, it makes the launches that are profiled."""

import csv
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from numba import cuda

from bench.model.functions import FUNCTIONS
from bench.model.points import TRAFFIC
from credit_numba import Schedule

SCHEDULES = {"clustered": None, "rereading": Schedule(cluster=1, threads=256, keep="reread")}
_METRICS = ("dram__bytes_read.sum", "dram__bytes_write.sum")


def measure() -> dict[str, dict[str, float]]:
    """Bytes to and from device memory, by workload and kind of schedule."""
    if not shutil.which("ncu"):
        raise RuntimeError("Nsight Compute's ncu is not on the PATH")
    options = ["--csv", "--print-units=base", "--clock-control=none", f"--metrics={','.join(_METRICS)}"]
    command = ["ncu", *options, sys.executable, "-m", __name__]
    run = subprocess.run(command, capture_output=True, text=True, timeout=180, cwd=Path(__file__).parents[2])
    if run.returncode:
        raise RuntimeError(f"ncu failed: {(run.stdout + run.stderr)[-1000:]}")
    return parse(run.stdout)


def parse(output: str) -> dict[str, dict[str, float]]:
    by_launch = defaultdict[str, float](float)
    for line in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        if line["Metric Name"] in _METRICS:
            by_launch[line["ID"]] += float(line["Metric Value"].replace(",", ""))
    if len(by_launch) != len(TRAFFIC) * len(SCHEDULES):
        raise RuntimeError(f"ncu reported {len(by_launch)} launches: {output[-1000:]}")
    totals = iter(by_launch.values())
    return {point.function: {kind: next(totals) for kind in SCHEDULES} for point in TRAFFIC}


def launch_all() -> None:
    for point in TRAFFIC:
        # Traffic does not depend on the values, and filling the arrays would be a launch too.
        arrays = [cuda.device_array(shape, np.float32) for shape in point.shapes()]
        for schedule in SCHEDULES.values():
            FUNCTIONS[point.function].op(*arrays, schedule=schedule)
            cuda.synchronize()


if __name__ == "__main__":
    launch_all()

"""`credit calibrate`."""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from credit_numba.cli.gpu_option import add_gpu_option, check_gpu
from credit_numba.cost import devices
from credit_numba.cost.calibrate import Step, calibrate
from credit_numba.cost.profile import Profile
from credit_numba.cost.profile_file import save
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu import driver
from credit_numba.gpu.device import open_device


def configure(parser: argparse.ArgumentParser) -> None:
    add_gpu_option(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="save it here, and not where row ops look for it"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if not (count := driver.device_count()):
        raise DeviceError("calibrate needs a CUDA GPU, and there is none; `credit explain` works without one")
    check_gpu(options.gpu, count)
    device, started = open_device(options.gpu), time.perf_counter()
    path = options.output or devices.saved_path(device.name)
    _check_writable(path)
    profile = calibrate(device, _with_progress)
    save(profile, path)
    print(*_summary(profile), sep="\n")
    print(f"\nSaved to {path}, in {time.perf_counter() - started:.0f} s.")
    return 0


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise ArgumentError(f"--output is the folder {path}; name a file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ArgumentError(f"{path} cannot be written ({error.strerror}); name another --output") from None


def _with_progress(steps: Sequence[Step]) -> Iterator[Step]:
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=len(steps))
        for done, step in enumerate(steps):
            progress.update(task, description=f"{step[0]:22}", completed=done)
            if not progress.console.is_terminal:  # a log gets no bar
                progress.console.print(f"[{done + 1}/{len(steps)}] {step[0]}", markup=False)
            yield step


def _summary(profile: Profile) -> Iterator[str]:
    yield f"{profile.name}: {profile.multiprocessors} multiprocessors at {profile.clock_hz / 1e9:.2f} GHz"
    yield (
        f"GB/s: copy {profile.copy_bandwidth / 1e9:,.0f}, read {profile.read_bandwidth / 1e9:,.0f}, "
        f"write {profile.write_bandwidth / 1e9:,.0f}, L2 {profile.l2_bandwidth / 1e9:,.0f}, "
        f"one multiprocessor {profile.multiprocessor_bandwidth / 1e9:,.0f}"
    )
    yield f"Latency in cycles: memory {profile.memory_latency_cycles:.0f}, L2 {profile.l2_latency_cycles:.0f}"
    for name, memory in (("Local", profile.local), ("Remote", profile.remote)):
        if memory:
            yield (
                f"{name} shared memory: latency {memory.latency_cycles:.0f} cycles; bytes a cycle: "
                f"read {memory.read_bytes_per_cycle:.1f}, store {memory.store_bytes_per_cycle:.1f}"
            )
    if profile.store_visibility_cycles:
        yield f"Store visibility: {profile.store_visibility_cycles:.0f} cycles a round trip"
    yield "\ncluster  multiprocessors  barrier cycles  exchange cycles  start, ns a row"
    for each in profile.clusters:
        yield (
            f"{each.size:7}{each.multiprocessors:17}{each.barrier_cycles:16.0f}{each.exchange_cycles:17.0f}"
            f"{1e9 * profile.control_seconds(each.size, 0, 0):17.1f}"
        )

"""`credit doctor`."""

import argparse
import functools
import platform
from collections.abc import Callable, Iterator

from credit_numba import __version__
from credit_numba.cli.doctor import files, hardware, pytorch, toolchain, trial
from credit_numba.cli.doctor.finding import Finding, reason
from credit_numba.cli.gpu_option import add_gpu_option, check_gpu
from credit_numba.cli.progress import working
from credit_numba.cli.versions import version_of
from credit_numba.errors import ArgumentError
from credit_numba.gpu.device import Device, open_device

_LIBRARIES = ("numba-cuda", "numba", "llvmlite", "numpy", "cuda-bindings", "cuda-core")
_Check = tuple[str, Callable[[], Finding]]


def configure(parser: argparse.ArgumentParser) -> None:
    add_gpu_option(parser)
    parser.epilog = "It exits with 1 if any check fails. Having no GPU is not a failure."
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    failed, fixes = [], []
    for subject, check in _checks(options.gpu):
        with working(f"checking: {subject}"):
            try:
                finding = check()
            except Exception as error:  # whatever is broken, the other checks still help
                finding = Finding("FAIL", reason(error))
        text = finding.text.replace("\n", "\n" + " " * 17)
        print(f"{finding.status:4}  {subject:9}  {text}", flush=True)
        failed += [subject] * (finding.status == "FAIL")
        fixes += [finding.fix] * bool(finding.fix)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nEvery check passed.")
    for fix in dict.fromkeys(fixes):
        print(f"- {fix}")
    return 1 if failed else 0


def _checks(ordinal: int) -> Iterator[_Check]:
    if count := hardware.gpu_count():
        check_gpu(ordinal, count)
    elif ordinal:
        raise ArgumentError(f"--gpu is {ordinal}, and there is no GPU; leave it out")

    def gpu() -> Device | None:
        """Opened inside each check, since that can fail too."""
        return open_device(ordinal) if count else None

    yield "package", _package
    yield "driver", hardware.check_driver
    yield "GPU", lambda: hardware.check_device(gpu())
    for library in toolchain.LIBRARIES:
        yield library, functools.partial(toolchain.check, library)
    yield "PyTorch", pytorch.check
    yield "clusters", lambda: hardware.check_clusters(gpu())
    yield "profile", lambda: files.check_profile(gpu())
    yield "cache", files.check_cache
    yield "kernel", lambda: trial.check(gpu())


def _package() -> Finding:
    libraries = ", ".join(f"{name} {version_of(name)}" for name in _LIBRARIES)
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    return Finding("ok", f"credit_numba {__version__}, {system}\n{libraries}")

"""`credit check`."""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from credit_numba.check.journal import Entry, Journal
from credit_numba.errors import ArgumentError
from credit_numba.kernel.integers import as_count
from credit_numba.kernel.limits import ARCHITECTURES
from credit_numba.sim.options import Options

_SEEDS = 3
_POLL_SECONDS, _GRACE_SECONDS = 0.2, 2
_LIMITS = {
    "max_threads": "refuse a launch with more threads",
    "max_elements": "refuse a launch whose arrays have more elements",
    "max_polls": "report a deadlock when a loop has seen nothing new for this many turns",
}
# No real GPU, since the simulator cannot read its memory, and not Numba's simulator either.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "credit check [options] (script.py | -m module) [arguments]"
    parser.allow_abbrev = False  # or a program's own --max would be an ambiguous option of ours
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seeds", type=int, metavar="N", help=f"run under this many seeds (default {_SEEDS})")
    seeds.add_argument("--seed", type=int, metavar="S", help="run once, under this seed")
    parser.add_argument(
        "--arch", choices=list(ARCHITECTURES), default=Options.arch, help="the GPU to simulate"
    )
    for name, meaning in _LIMITS.items():
        default = getattr(Options, name)
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{meaning} (default {default:,})"
        )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, such as pytest")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a Python file, and its arguments")
    parser.epilog = (
        "The program runs once for each seed, and so repeats whatever it does to files. The exit status is "
        "0 only if kernels ran, all were checked, nothing was found and the program succeeded."
    )
    parser.set_defaults(run=run)


def run(given: argparse.Namespace) -> int:
    command = _command(given)
    count = as_count("--seeds", _SEEDS if given.seeds is None else given.seeds)
    seeds = range(count) if given.seed is None else [given.seed]
    options = Options(seeds[0], given.arch, **{name: getattr(given, name) for name in _LIMITS})
    report = Report()
    with tempfile.TemporaryDirectory(prefix="credit-check-") as name:
        folder = Path(name)
        (folder / "input").touch()
        for position, seed in enumerate(seeds):
            label = f"seed {seed} (run {position + 1} of {len(seeds)})"
            entries, status = _run_once(
                command, dataclasses.replace(options, seed=seed), folder, label, position
            )
            if position and status and not report.failure and not any(entry.identity for entry in entries):
                print(f"The program's output under seed {seed}:", flush=True)
                sys.stdout.write((folder / "output").read_text(errors="replace"))
            report.add(seed, entries, status)
            if not report.needs_more_seeds:
                break
    print(report.summary())
    return 0 if report.is_clean else 1


class Report:
    """Prints each fault the first time that a run meets it."""

    def __init__(self) -> None:
        self.failure = ""  # of the program itself
        self._seeds = 0
        self._launches: Counter[str] = Counter()
        self._faults: dict[str, Entry] = {}
        self._went_on = False

    def add(self, seed: int, entries: list[Entry], status: int) -> None:
        self._seeds += 1
        self._launches.update(entry.text for entry in entries if entry.kind == "launch")
        kinds = Counter(entry.kind for entry in entries)
        self._went_on |= "finding" in kinds and not status and "stopped" not in kinds
        if status and "stopped" not in kinds and not self.failure:
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            self.failure = f"the program {ending} under seed {seed}"
        if kinds["launch"] > kinds["end"] and not (kinds["finding"] or kinds["unchecked"] or self.failure):
            self.failure = f"a launch was cut short under seed {seed}"
        for entry in entries:
            if entry.identity and entry.identity not in self._faults:
                self._faults[entry.identity] = entry
                title = f"Finding {self._count('finding')}" if entry.kind == "finding" else "Not checked"
                print(f"\n{title}, under seed {seed}\n{entry.text}", flush=True)

    @property
    def needs_more_seeds(self) -> bool:
        return bool(self._launches)

    @property
    def is_clean(self) -> bool:
        return bool(self._launches) and not self._faults and not self.failure

    def summary(self) -> str:
        problems = []
        if findings := self._count("finding"):
            problems.append(_counted(findings, "finding"))
        if unchecked := self._count("unchecked"):
            problems.append(f"{_counted(unchecked, 'call')} not checked")
        if self.failure:
            problems.append(self.failure)
        if not self._launches:
            problems.append("no kernel was launched")
        verdict = f"NOT CLEAN: {'; '.join(problems)}" if problems else "clean"
        launches = _counted(self._launches.total(), "launch", "launches")
        covered = f"{launches} of {_counted(len(self._launches), 'kernel')}"
        lines = ["", f"credit check: {verdict}. Ran {covered} under {_counted(self._seeds, 'seed')}."]
        if self._went_on:
            lines.append("The program caught a finding's exception and went on.")
        return "\n".join(lines)

    def _count(self, kind: str) -> int:
        return sum(entry.kind == kind for entry in self._faults.values())


def _command(given: argparse.Namespace) -> list[str]:
    if given.module:
        return ["-m", *given.module, *given.script]
    script = given.script[1:] if given.script[:1] == ["--"] else given.script
    if given.module is not None or not script:
        raise ArgumentError("check needs a program; give it a script, or -m and a module such as pytest")
    if not os.path.isfile(script[0]):
        raise ArgumentError(f"{script[0]!r} is not a file; give a Python script, or -m and a module")
    return script


def _run_once(
    command: list[str], options: Options, folder: Path, label: str, position: int
) -> tuple[list[Entry], int]:
    """Only the first run has the terminal. The others read what it read."""
    (path := folder / "journal").write_bytes(b"")
    journal, entries, start = Journal(path), [], time.monotonic()
    settings = [str(path), str(folder / "input"), json.dumps(dataclasses.asdict(options))]
    if position and sys.stderr.isatty():
        print(f"credit check: {label}", file=sys.stderr)
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "credit_numba.check", *settings, *command],
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.DEVNULL if position else None,
            stdout=output if position else None,
            stderr=output if position else None,
        )
    try:
        while True:
            try:
                status = process.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                status = None
            for entry in journal.read_new():
                if entry.kind == "progress":
                    print(
                        f"credit check: {label}, {time.monotonic() - start:.0f} s: {entry.text}",
                        file=sys.stderr,
                    )
                else:
                    entries.append(entry)
            if status is not None:
                return entries, status
    except KeyboardInterrupt:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)  # it had Ctrl-C too, and prints the line that it was at
        raise
    finally:
        process.kill()
        process.wait()


def _counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"

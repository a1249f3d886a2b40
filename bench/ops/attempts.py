"""A job's contenders share a process. If one breaks it, the job is tried again without that one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.ops.jobs import Job, library_of


@dataclass(frozen=True)
class Attempt:
    job: Job
    contenders: tuple[str, ...]
    # Names the contender at work. It is a file so that it outlasts a crash.
    suspect_file: Path
    # Why each contender of earlier attempts was left out.
    dropped: dict[str, str] = field(default_factory=dict)
    is_repeat: bool = False

    @contextmanager
    def suspecting(self, contender: str) -> Iterator[None]:
        """Blame the contender if the body raises, or if the process ends in it."""
        self.suspect_file.write_text(contender)
        yield
        self.clear_suspect()

    def clear_suspect(self) -> None:
        self.suspect_file.unlink(missing_ok=True)

    def after_failure(self, reason: str) -> "Attempt":
        """With no suspect it is repeated once, then loses the peers, then everything."""
        suspect = self.suspect_file.read_text() if self.suspect_file.exists() else None
        self.clear_suspect()
        if suspect in self.contenders:
            return self._without([suspect], reason)
        if not self.is_repeat:
            return replace(self, is_repeat=True)
        peers = [name for name in self.contenders if library_of(name) != "ours"]
        return self._without(peers or list(self.contenders), f"the job failed as a whole: {reason}")

    def _without(self, names: list[str], reason: str) -> "Attempt":
        remaining = tuple(name for name in self.contenders if name not in names)
        return replace(self, contenders=remaining, dropped=self.dropped | dict.fromkeys(names, reason))

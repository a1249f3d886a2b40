"""Compiled kernels on disk. Any entry may be missing or damaged, and is then compiled again.

An entry is a line with the SHA-256 of its key and the rest, a line of JSON, and the cubin.
The GPU runs what it finds here, so nothing that another user could have written is used.
"""

import contextlib
import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from credit_numba.gpu import trust

MOST_BYTES = 512 << 20
_FOLDER_VARIABLE = "CREDIT_NUMBA_CACHE"
_SUFFIX = ".kernel1"  # with the format's version
# Nothing else in the folder is ever counted or removed. A writer that was killed leaves the longer form.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.kernel\d+(\.\w+)?")
_UNUSABLE = (OSError, RuntimeError)  # the second is for a loop of links


class Usage(NamedTuple):
    entries: int
    nbytes: int


def folder() -> Path:
    if given := os.environ.get(_FOLDER_VARIABLE):
        if (expanded := os.path.expanduser(given)).startswith("~"):
            raise FileNotFoundError(
                f"{_FOLDER_VARIABLE} is {given!r}, and there is no such home; give a full path"
            )
        return Path(expanded)
    return platformdirs.user_cache_path("credit_numba", appauthor=False) / "kernels"


def distrust() -> str | None:
    """Why the folder is not used, if another user could change what is in it."""
    return trust.fault_in_path(folder().resolve())


def _trusted_folder() -> Path:
    place = folder().resolve()  # so that no link can be turned elsewhere after the check
    if fault := trust.fault_in_path(place):
        raise PermissionError(fault)
    return place


def _make_private(place: Path) -> None:
    """`mkdir(parents=True)` would leave the parents' modes to the umask."""
    for each in (*reversed(place.parents), place):
        if not each.exists():
            with contextlib.suppress(FileExistsError):  # another process has made it
                each.mkdir(mode=0o700)
                each.chmod(0o700)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def read(key: str) -> tuple[dict[str, Any], bytes] | None:
    try:
        path = _trusted_folder() / (key + _SUFFIX)
        if not stat.S_ISREG((status := path.lstat()).st_mode) or trust.fault_of(status):
            return None
        checksum, _, body = path.read_bytes().partition(b"\n")
    except _UNUSABLE:
        return None
    if checksum != _checksum(key, body):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    facts, _, cubin = body.partition(b"\n")
    return json.loads(facts), cubin


def write(key: str, facts: dict[str, Any], cubin: bytes) -> None:
    """It does nothing if the folder is full, read-only or not trusted."""
    body = json.dumps(facts).encode() + b"\n" + cubin
    with contextlib.suppress(*_UNUSABLE):
        _make_private(_trusted_folder())
        place = _trusted_folder()  # another user may have made it first
        handle, draft = tempfile.mkstemp(dir=place, prefix=f"{key}{_SUFFIX}.")
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, body) + b"\n" + body)
            os.replace(draft, place / (key + _SUFFIX))  # so that no other process reads half of it
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim()


def _files() -> Iterator[tuple[Path, os.stat_result]]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder()) as listing:
        for each in listing:
            if _OWN_NAME.fullmatch(each.name):
                with contextlib.suppress(FileNotFoundError):  # another process has removed it
                    yield Path(each.path), each.stat()


def _trim() -> None:
    room = MOST_BYTES
    for path, status in sorted(_files(), key=lambda file: -file[1].st_mtime_ns):
        if (room := room - status.st_size) < 0:
            with contextlib.suppress(OSError):  # one that cannot go must not save all that are older
                path.unlink()


def usage() -> Usage:
    sizes = [status.st_size for _, status in _files()]
    return Usage(len(sizes), sum(sizes))


def clear() -> Usage:
    """Returns what it removed."""
    sizes = []
    for path, status in list(_files()):
        path.unlink(missing_ok=True)
        sizes.append(status.st_size)
    return Usage(len(sizes), sum(sizes))

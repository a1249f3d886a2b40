"""Whether anyone but this user and root could have written a file."""

import os
import stat
import sys
from pathlib import Path


def fault_of(status: os.stat_result, is_ancestor: bool = False) -> str | None:
    """How another user could change a file or folder. Windows has no such bits to read."""
    if sys.platform == "win32":
        return None
    if status.st_uid not in (0, os.geteuid()):
        return "belongs to another user"
    writers = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    # In a sticky folder such as /tmp, others cannot replace what is ours.
    if is_ancestor and (
        status.st_mode & stat.S_ISVTX or (writers == stat.S_IWGRP and _is_own(status.st_gid))
    ):
        return None
    return "can be written by other users" if writers else None


def fault_in_path(folder: Path) -> str | None:
    """The same for a resolved folder and those of its ancestors that exist."""
    for each in (*reversed(folder.parents), folder):
        try:
            fault = fault_of(each.lstat(), is_ancestor=each != folder)
        except (FileNotFoundError, NotADirectoryError):
            break
        if fault:
            return f"{each} {fault}"
    return None


def _is_own(group_id: int) -> bool:
    """Many systems give each user a group alone, and a umask that lets it write. Containers share root's."""
    import grp  # Unix only
    import pwd

    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(group_id)
    except KeyError:
        return False
    return 0 != group_id == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}

"""The versions of installed distributions."""

from importlib import metadata


def version_of(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # as when a checkout is on the path
        return "(version unknown)"

"""`credit cache`."""

import argparse

from credit_numba.gpu import disk_cache

DISTRUST_FIX = "Run `chmod go-w` on it if it is yours, or set CREDIT_NUMBA_CACHE to a folder of your own."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["clear"], help="remove every kernel and tuned schedule")
    parser.epilog = "Set CREDIT_NUMBA_CACHE to use another folder."
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if options.action == "clear":
        print(f"Removed {describe(disk_cache.clear())} from {disk_cache.folder()}.")
        return 0
    usage = disk_cache.usage()
    print(f"Folder   {disk_cache.folder()}")
    print(f"Entries  {usage.entries:,}")
    print(f"Size     {size(usage.nbytes)}")
    print(f"Bound    {size(disk_cache.MOST_BYTES)}; the least recently used go first")
    if fault := disk_cache.distrust():
        print(f"Not used: {fault}. {DISTRUST_FIX}")
    return 0


def describe(usage: disk_cache.Usage) -> str:
    return f"{usage.entries:,} {'entry' if usage.entries == 1 else 'entries'} ({size(usage.nbytes)})"


def size(nbytes: int) -> str:
    unit, name = (2**20, "MiB") if nbytes >= 2**20 else (2**10, "KiB")
    return f"{nbytes / unit:,.1f}".removesuffix(".0") + f" {name}"

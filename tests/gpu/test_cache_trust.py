"""The GPU runs what the cache holds, so nothing that another user could have written is used."""

import os

import pytest

from credit_numba import cli
from credit_numba.gpu import disk_cache

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
KEY, OTHER_KEY = "ab" * 32, "cd" * 32


@pytest.fixture
def entry(monkeypatch, tmp_path):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "cache" / "kernels"))
    disk_cache.write(KEY, {}, b"cubin")
    assert disk_cache.read(KEY) == ({}, b"cubin")
    return next(disk_cache.folder().iterdir())


@pytest.mark.parametrize(("up", "mode"), [(0, 0o770), (0, 0o707), (0, 0o1777), (1, 0o777)])
def test_a_folder_that_others_can_write(entry, capsys, up, mode):
    entry.parents[up].chmod(mode)
    disk_cache.write(OTHER_KEY, {}, b"cubin")
    assert disk_cache.read(KEY) is None and list(entry.parent.iterdir()) == [entry]
    assert cli.main(["cache"]) == 0
    assert f"Not used: {entry.parents[up]} can be written by other users" in capsys.readouterr().out


def test_an_entry_that_others_can_write(entry):
    entry.chmod(0o666)
    assert disk_cache.read(KEY) is None


@pytest.mark.parametrize("up", [0, 1, 2])
def test_another_owner(entry, monkeypatch, up):
    if os.geteuid() == 0:
        os.chown([entry, *entry.parents][up], 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk_cache.read(KEY) is None


def test_a_link_is_judged_by_where_it_leads(entry, monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(entry.parent)
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "link"))
    assert disk_cache.read(KEY)
    entry.parents[1].chmod(0o777)
    assert disk_cache.read(KEY) is None


def test_a_private_folder_in_a_sticky_one_is_used(entry):
    entry.parents[1].chmod(0o1777)
    assert disk_cache.read(KEY)


def test_new_folders_are_private_whatever_the_umask(monkeypatch, tmp_path):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "new" / "kernels"))
    before = os.umask(0)
    try:
        disk_cache.write(KEY, {}, b"cubin")
    finally:
        os.umask(before)
    assert disk_cache.read(KEY)


def test_the_command_names_a_home_that_does_not_exist(monkeypatch, capsys):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", "~nobody-at-all/kernels")
    assert cli.main(["cache"]) == 1
    assert "there is no such home" in capsys.readouterr().err

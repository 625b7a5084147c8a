"""Directory identities, which distinguish a deleted directory from an unmounted drive."""

import os

import pytest

from lookalike_sources.storage.directory_identity import (
    DirectoryIdentity,
    DirectoryIdentityReader,
    get_parent_directory,
)

SECOND_NS = 10**9


@pytest.mark.parametrize(
    ("recorded", "current", "is_mount_point", "matches", "contradicts"),
    [
        pytest.param(
            (12, SECOND_NS + 1, 7), (12, SECOND_NS + 1, 0), False, True, False, id="network share on another host"
        ),
        pytest.param((12, SECOND_NS + 1, 7), (12, SECOND_NS + 2, 7), False, False, True, id="reused inode"),
        pytest.param((2, SECOND_NS, 7), (2, SECOND_NS, 7), True, True, False, id="ext4 root after a reboot"),
        pytest.param((2, SECOND_NS, 7), (2, SECOND_NS, 8), True, False, True, id="two ext4 roots"),
        pytest.param((1, 0, 0), (1, 0, 0), True, False, False, id="two FAT roots"),
        pytest.param((30, SECOND_NS, 0), (31, SECOND_NS, 0), False, False, False, id="FAT directory after a remount"),
        pytest.param((900, 0, 0), (900, 0, 0), False, True, False, id="NFS directory"),
        pytest.param((0, 0, 0), (0, 0, 0), False, False, False, id="no inodes"),
    ],
)
def test_identities_match_or_contradict_only_when_certain(recorded, current, is_mount_point, matches, contradicts):
    """`recorded` and `current` are (inode, birth time in nanoseconds, filesystem id), with 0 for unknown."""
    assert DirectoryIdentity(*recorded).matches(DirectoryIdentity(*current), is_mount_point) is matches
    assert DirectoryIdentity(*recorded).contradicts(DirectoryIdentity(*current)) is contradicts


def test_record_changes_only_when_directory_is_replaced(tmp_path):
    def read_record():
        return DirectoryIdentityReader().read_record(os.fsencode(directory))

    (directory := tmp_path / "photos").mkdir()
    record = read_record()
    (directory / "trip").mkdir()
    assert read_record() == record
    directory.rename(tmp_path / "renamed")
    assert read_record() is None
    directory.mkdir()
    assert read_record().id != record.id


def test_parent_directory_of_archive_member_is_that_of_archive():
    paths = (b"/a/b.zip::c/d.jpg", b"/a::b/c.jpg", b"/a.jpg")
    assert list(map(get_parent_directory, paths)) == [b"/a", b"/a::b", b"/"]

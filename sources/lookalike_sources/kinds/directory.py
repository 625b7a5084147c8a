"""A source that lists a local directory recursively, following symbolic links."""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH112, PTH116, PTH208

import os
import stat
from collections import deque
from collections.abc import Iterator

from lookalike_core.entries import Entry
from lookalike_sources.base import Source
from lookalike_sources.locations import join_location
from lookalike_sources.storage import local


class DirectorySource(Source):
    """Each key is a path relative to the directory."""

    def check_available(self) -> None:
        local.check_directory(self.location)

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        return local.read_file(self._get_path(key))

    def iterate_entries(self) -> Iterator[Entry]:
        """Visit each directory once, under its real path if the source contains that path.

        Real directories are pushed to the front of the queue and symbolic links to the back, so links are visited last.
        """
        visited_inodes: set[tuple[int, int]] = set()
        directory_queue = deque([b""])
        while directory_queue:
            directory_key = directory_queue.popleft()
            try:
                names = self._list_unvisited_directory(directory_key, visited_inodes)
            except OSError as error:
                if not directory_key:
                    raise local.make_unavailable_error(self.location, error) from error
                message = f"can't list the directory: {local.describe_os_error(error)}"
                yield Entry(directory_key, self._get_path(directory_key), error=message)
                continue
            prefix = directory_key + b"/" if directory_key else b""
            for name in names:
                if entry := self._visit_child(prefix + name, directory_queue):
                    yield entry

    def _get_path(self, key: bytes) -> bytes:
        return join_location(self.location, key)

    def _list_unvisited_directory(self, key: bytes, visited_inodes: set[tuple[int, int]]) -> list[bytes]:
        """Return the sorted names in the directory `key`, or [] if its (device, inode) is in `visited_inodes`."""
        path = self._get_path(key)
        file_stat = os.stat(path)
        if (inode := (file_stat.st_dev, file_stat.st_ino)) in visited_inodes:
            return []
        if file_stat.st_ino:  # Some network filesystems report inode 0 for every directory.
            visited_inodes.add(inode)
        return sorted(os.listdir(path))

    def _visit_child(self, key: bytes, directory_queue: deque[bytes]) -> Entry | None:
        """Return the entry for `key` if it is an image or is inaccessible. Add a directory to `directory_queue`."""
        if not self.path_filter.is_in_scope(key):
            return None
        path = self._get_path(key)
        if self.path_filter.is_ignored(key, path):
            self.count_skipped(key, is_directory=os.path.isdir(path))
            return None
        is_link = False
        try:
            file_stat = os.lstat(path)
            if is_link := stat.S_ISLNK(file_stat.st_mode):
                file_stat = os.stat(path)
        except OSError as error:
            cause = local.describe_os_error(error)
            if is_link:
                return Entry(key, path, error=f"can't follow the link: {cause}")
            return None if error.errno in local.MISSING_ERRNOS else Entry(key, path, error=cause)
        if stat.S_ISDIR(file_stat.st_mode):
            (directory_queue.append if is_link else directory_queue.appendleft)(key)
            return None
        is_candidate = stat.S_ISREG(file_stat.st_mode) and self.path_filter.is_candidate(key)
        if is_candidate and not (is_link and self._is_target_listed(path)):
            return local.make_file_entry(key, path, file_stat)
        self.count_skipped(key)
        return None

    def _is_target_listed(self, link_path: bytes) -> bool:
        """Return True if the scan also lists the target of the symbolic link `link_path` under its real path."""
        target_key = os.path.relpath(os.path.realpath(link_path), os.path.realpath(self.location))
        is_inside = not target_key.startswith(b"../")
        return is_inside and self.path_filter.should_index(target_key, self._get_path(target_key))

"""Create sources from files and archives, and read back their entries and contents."""

import io
import os
import tarfile
import zipfile

from lookalike_sources import open_source, resolve_source


def write_files(directory, *names):
    """Create a file under `directory` for each of `names`, with the name as its content."""
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(name))


def write_archive(path, members):
    """Write `members`, a mapping from name to content, in the archive format that the suffix of `path` indicates."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return path


def create_source(location, exclude=(), encoding=None):
    return open_source(resolve_source(str(location)), exclude, encoding)


def scan_location(location, exclude=()):
    return list(create_source(location, exclude).scan_entries())


def get_file_attributes(entry):
    return entry.path, entry.size, entry.version_tag, entry.modified


def list_keys(location, exclude=()):
    return sorted(os.fsdecode(entry.key) for entry in scan_location(location, exclude))


def read_contents(location):
    """Map each key of `location` to its content or error. As on a worker, a second source instance does the reads."""
    reader = create_source(location)
    return {
        os.fsdecode(entry.key): entry.error or reader.read_entry(entry.key, entry.offset, entry.size)
        for entry in scan_location(location)
    }

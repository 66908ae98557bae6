"""Keeps Python's own SQLite, which PyIceberg uses, from deleting the log of a catalog that we have open.

SQLite's locks belong to a process, so two copies of the library in one process do not see each other. Each would take
itself for the last user of the file, and remove its write-ahead log. Locks of an open file description are seen by
both. They are held until the process ends, because closing any descriptor of a file drops SQLite's locks on it.
"""

import fcntl
import os
import struct
from pathlib import Path

# By these bytes, SQLite's users say that they have the database open, and its shared memory.
LOCKED_RANGES = {"catalog.db": (0x4000_0002, 510), "catalog.db-shm": (128, 1)}
FLOCK_LAYOUT = "hhqqi4x"

_guarded: set[tuple[int, int]] = set()


def guard_log(warehouse: Path) -> None:
    if not (warehouse / "catalog.db-shm").exists():
        return
    for name, (start, length) in LOCKED_RANGES.items():
        facts = (warehouse / name).stat()
        if (facts.st_dev, facts.st_ino) in _guarded:
            continue
        descriptor = os.open(warehouse / name, os.O_RDONLY)
        fcntl.fcntl(
            descriptor, fcntl.F_OFD_SETLKW, struct.pack(FLOCK_LAYOUT, fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
        )
        _guarded.add((facts.st_dev, facts.st_ino))

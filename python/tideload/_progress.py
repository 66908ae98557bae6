"""Shows how far a load has come."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

QUIET_SECONDS = 1.0
CLEAR_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Progress:
    """How far a running load has come."""

    label: str
    rows: int
    bytes: int
    total_bytes: int
    """The size of the load's files. It is 0 if the rows come from the program."""


ProgressChoice = Callable[[Progress], object] | bool | None


class Display:
    """Gives the progress of one call to a function, or prints it as one line that changes."""

    def __init__(self, choice: ProgressChoice) -> None:
        if choice is None:
            choice = sys.stderr is not None and sys.stderr.isatty()
        self.choice = choice
        self.began = time.monotonic()
        self.has_printed = False

    def show(self, label: str, rows: int, read_bytes: int, total_bytes: int) -> None:
        if callable(self.choice):
            self.choice(Progress(label, rows, read_bytes, total_bytes))
        elif self.choice and time.monotonic() - self.began >= QUIET_SECONDS:
            share = f", {min(read_bytes / total_bytes, 1):.0%}" if total_bytes else ""
            print(f"{CLEAR_LINE}{label}: {rows:,} rows{share}", end="", file=sys.stderr, flush=True)
            self.has_printed = True

    def clear(self) -> None:
        if self.has_printed:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)

"""Times one process."""

import os
import resource
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def settle(inputs: Path) -> None:
    """Leaves no earlier run's writes to finish, and the inputs in the page cache."""
    os.sync()
    for path in inputs.iterdir():
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command: Sequence[str | Path]) -> Timed:
    """A child's peak starts at its parent's size, so GNU time, which is small, is the parent."""
    with NamedTemporaryFile("r") as peak:
        cpu_before = cpu_of_children()
        began = time.perf_counter()
        ended = subprocess.run(["time", "-f", "%M", "-o", peak.name, *command], capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if ended.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{ended.stderr[-2000:]}")
        return Timed(seconds, cpu_of_children() - cpu_before, int(peak.read()) / 1024, ended.stdout)

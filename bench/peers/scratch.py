"""A warehouse that lasts for one measurement."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pymysql
from timing import Timed, timed


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    process: Path

    def connect(self) -> Any:
        return pymysql.connect(host=self.host, port=self.port, user="root")

    def mib(self, measure: str) -> int:
        """The measure is VmRSS for what it holds now, or VmHWM for its peak."""
        return int(re.findall(rf"{measure}:\s*(\d+)", (self.process / "status").read_text())[0]) >> 10

    def cpu_seconds(self) -> float:
        user, system = (self.process / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Scratch:
    binary: Path
    folder: Path

    @property
    def warehouse(self) -> Path:
        return self.folder / "warehouse"

    def run(self, script: str, *flags: str) -> Timed:
        path = self.folder / "script.sql"
        path.write_text(script)
        places: list[str | Path] = ["--warehouse", self.warehouse, "--spill-dir", self.folder]
        return timed([self.binary, "run", path, "--format=tsv", *places, *flags])

    def row(self, query: str) -> list[str]:
        return self.run(query).output.splitlines()[-1].split("\t")

    def check(self, query: str, *expected: object) -> None:
        found = self.row(query)
        if found != [str(value) for value in expected]:
            raise RuntimeError(f"{query} gave {found}, and not {expected}")

    @contextmanager
    def serving(self, *flags: str | Path) -> Iterator[Server]:
        log = self.folder / "server.log"
        places: list[str | Path] = ["--warehouse", self.warehouse, "--spill-dir", self.folder]
        with log.open("w") as output:
            command = [self.binary, "serve", "--listen", "127.0.0.1:0", *places, *flags]
            server = subprocess.Popen(command, stderr=output, env={})
        try:
            while not (found := re.search(r'.*"listening".*\n', log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            host, port = json.loads(found[0])["address"].split(":")
            yield Server(host, int(port), Path(f"/proc/{server.pid}"))
        finally:
            server.terminate()
            server.wait()


@contextmanager
def scratch(binary: Path, cache: Path) -> Iterator[Scratch]:
    with TemporaryDirectory(dir=cache) as folder:
        yield Scratch(binary, Path(folder))


def numbers(count: int) -> str:
    return f"numbers('number' = '{count}')"

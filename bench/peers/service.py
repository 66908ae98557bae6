"""What the server holds over 1,000 jobs, and how it answers while it is busy."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pymysql
from entrants import tideload_load, tideload_script
from inputs import WORKLOADS, Inputs

MONTHLY = WORKLOADS["csv-month"]


@contextmanager
def connected(binary: Path, cache: Path) -> Iterator[tuple[Any, Path]]:
    """A cursor on a new server, and the server's folder in /proc."""
    with TemporaryDirectory(dir=cache) as scratch, Path(scratch, "log").open("w") as log:
        flags: list[str | Path] = ["--listen", "127.0.0.1:0", "--warehouse", f"{scratch}/w", "--local-root", cache]
        server = subprocess.Popen([binary, "serve", *flags], stderr=log, env={})
        try:
            while not (found := re.search(r'.*"listening".*\n', Path(log.name).read_text())):
                if server.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.05)
            host, port = json.loads(found[0])["address"].split(":")
            with pymysql.connect(host=host, port=int(port), user="root") as connection:
                yield connection.cursor(), Path(f"/proc/{server.pid}")
        finally:
            server.terminate()
            server.wait()


def wait_for(cursor: Any, condition: str = "TRUE") -> list[float]:
    """Waits until those jobs have ended. Returns the seconds that each SHOW LOAD took."""
    answers: list[float] = []
    while True:
        began = time.perf_counter()
        unfinished = cursor.execute(f"SHOW LOAD WHERE STATE IN ('PENDING', 'LOADING') AND {condition}")
        answers.append(time.perf_counter() - began)
        if not unfinished:
            return answers
        time.sleep(0.02)


def measure_service(binary: Path, cache: Path) -> None:
    large, small = Inputs(cache).folder("csv") / "lineitem.csv", cache / "hundred.csv"
    with large.open() as lines:
        small.write_text("".join(next(lines) for _ in range(101)))
    with connected(binary, cache) as (cursor, process):
        cursor.execute(tideload_script(MONTHLY, str(small)).split(";")[0])
        for number in range(1, 1001):
            cursor.execute(tideload_load(MONTHLY, str(small), label=f"job{number}"))
            if number % 5 == 0:
                # It may have finished already.
                with suppress(pymysql.OperationalError):
                    cursor.execute(f"CANCEL LOAD WHERE LABEL = 'job{number}'")
            if number % 50 == 0:
                wait_for(cursor)
            if number % 200 == 0:
                time.sleep(1)
                kib = int(re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0])
                threads, descriptors = (len(os.listdir(process / name)) for name in ["task", "fd"])
                cancelled = cursor.execute("SHOW LOAD WHERE STATE = 'CANCELLED'")
                print(f"{number} jobs, {cancelled} cancelled: {kib >> 10} MiB, {threads} threads, {descriptors} files")

        began = time.perf_counter()
        cursor.execute(tideload_load(MONTHLY, str(large), label="large"))
        time.sleep(0.3)
        cursor.execute(tideload_load(MONTHLY, str(small), label="small"))
        wait_for(cursor, "LABEL = 'small'")
        small_seconds, answers = time.perf_counter() - began - 0.3, wait_for(cursor)
        print(f"a small job took {small_seconds:.2f} s beside one of {time.perf_counter() - began:.2f} s")
        print(f"SHOW LOAD meanwhile: median {median(answers) * 1000:.0f} ms, longest {max(answers) * 1000:.0f} ms")

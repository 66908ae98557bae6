"""What the server holds over 1,000 jobs, and how it answers while it is busy."""

import os
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import pymysql
from entrants import tideload_load, tideload_script
from inputs import Inputs
from scratch import scratch
from workloads import WORKLOADS

MONTHLY = WORKLOADS["csv-month"]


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
    with scratch(binary, cache) as place, place.serving("--local-root", cache) as server:
        cursor = server.connect().cursor()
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
                mib = server.mib("VmRSS")
                threads, descriptors = (len(os.listdir(server.process / name)) for name in ["task", "fd"])
                cancelled = cursor.execute("SHOW LOAD WHERE STATE = 'CANCELLED'")
                print(f"{number} jobs, {cancelled} cancelled: {mib} MiB, {threads} threads, {descriptors} files")

        began = time.perf_counter()
        cursor.execute(tideload_load(MONTHLY, str(large), label="large"))
        time.sleep(0.3)
        cursor.execute(tideload_load(MONTHLY, str(small), label="small"))
        wait_for(cursor, "LABEL = 'small'")
        small_seconds, answers = time.perf_counter() - began - 0.3, wait_for(cursor)
        print(f"a small job took {small_seconds:.2f} s beside one of {time.perf_counter() - began:.2f} s")
        print(f"SHOW LOAD meanwhile: median {median(answers) * 1000:.0f} ms, longest {max(answers) * 1000:.0f} ms")

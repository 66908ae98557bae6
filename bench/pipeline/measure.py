"""Measures feeds: a ledger of very many files, and a streaming job that is killed now and then.

python bench/pipeline/measure.py TIDELOAD DIRECTORY ledger|stream [--files N] [--seconds N]
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pymysql

FEED = 'LOAD LABEL feed (DATA INFILE("in/*/*") INTO TABLE t) PROPERTIES ("new_files_only" = "true")'
EXPIRING = '"history.expire.on-commit" = "true", "history.expire.max-snapshot-age-ms" = "60000"'
POLL_SECONDS = 1
PERIODS = 10


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mib: float


def timed(binary: str, sql: str) -> Timed:
    began = time.perf_counter()
    process = subprocess.Popen([binary, "run", "--memory", "256MiB", "-e", sql], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"this failed: {sql}")
    return Timed(time.perf_counter() - began, usage.ru_maxrss / 1024)


def land(number: int, folder: int) -> None:
    """Writes a file of one row, under a name that has nothing to do with its order."""
    Path(f"in/{folder:04}").mkdir(parents=True, exist_ok=True)
    Path("next").write_text(f"{number}\n")
    Path("next").rename(f"in/{folder:04}/{random.getrandbits(64):016x}.tsv")


def ledger(binary: str, files: int) -> None:
    for number in range(files):
        land(number, number // 1000)
    print("the first load:", timed(binary, f"CREATE TABLE t (id INT); {FEED}"))
    ratios = []
    for turn in range(5):
        began = time.perf_counter()
        subprocess.run(["find", "in", "-type", "f", "-printf", "%s %T@ %p\\n"], stdout=subprocess.DEVNULL, check=True)
        listing = time.perf_counter() - began
        for number in range(10):
            land(files + turn * 10 + number, random.randrange(files // 1000))
        run = timed(binary, FEED)
        ratios.append(run.seconds / listing)
        print(f"listing {listing:.2f} s; ten new files:", run)
    print(f"median ratio {statistics.median(ratios):.2f}")


class Server:
    def __init__(self, binary: str) -> None:
        log = Path("server.log")
        flags = ["--listen", "127.0.0.1:0", "--local-root", ".", "--report", "reports.jsonl"]
        with log.open("wb") as output:
            self.process = subprocess.Popen([binary, "serve", *flags], stderr=output)
        while not (found := re.search(r"127\.0\.0\.1:(\d+)", log.read_text())):
            time.sleep(0.01)
        self.cursor = pymysql.connect(host="127.0.0.1", port=int(found[1]), user="root").cursor()

    def numbers(self, sql: str) -> list[int]:
        self.cursor.execute(sql)
        return [int(value) for row in self.cursor.fetchall() for value in row]

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def stream(binary: str, files: int, seconds: float) -> None:
    server = Server(binary)
    server.cursor.execute(f"CREATE TABLE t (id INT) PROPERTIES ({EXPIRING})")
    server.cursor.execute(f'CREATE JOB j PROPERTIES ("max_interval" = "{POLL_SECONDS}") ON STREAMING DO {FEED}')
    began = time.monotonic()
    landed: list[float] = []
    seen = 0
    reported = 0
    print("files  longest wait  median commit  MiB  live files")
    for period in range(1, PERIODS + 1):
        due = files * period // PERIODS
        # The first kills fall anywhere. After them, one process lives long enough to show a leak.
        kill_at = random.randrange(len(landed), due) if period <= PERIODS // 2 else files
        waits = []
        while seen < due:
            while len(landed) < min(due, (time.monotonic() - began) / seconds * files):
                land(len(landed), random.randrange(10))
                landed.append(time.monotonic())
            if len(landed) > kill_at:
                kill_at = files
                server.kill()
                server = Server(binary)
            (visible,) = server.numbers("SELECT count(*) FROM t")
            if visible > seen:
                waits.append(time.monotonic() - landed[seen])
                seen = visible
            time.sleep(0.05)
        reports = Path("reports.jsonl").read_text().splitlines()
        commit = statistics.median(json.loads(line)["seconds"] for line in reports[reported:])
        reported = len(reports)
        (live,) = server.numbers("SELECT count(*) FROM t$files")
        print(f"{seen:5}  {max(waits):10.2f} s  {commit:11.3f} s  {server.resident_mib():3.0f}  {live:10}", flush=True)
    print("rows, and distinct ids:", server.numbers("SELECT count(*), count(DISTINCT id) FROM t"))
    server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("directory", type=Path, help="a new directory to work in")
    parser.add_argument("measure", choices=["ledger", "stream"])
    parser.add_argument("--files", type=int)
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    binary = os.path.abspath(arguments.binary)
    arguments.directory.mkdir(parents=True)
    os.chdir(arguments.directory)
    if arguments.measure == "ledger":
        ledger(binary, arguments.files or 1_000_000)
    else:
        stream(binary, arguments.files or 10_000, arguments.seconds)


if __name__ == "__main__":
    main()

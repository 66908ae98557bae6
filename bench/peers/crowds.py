"""What a server under `--memory 256MiB` costs when many clients come at once. Every result is checked."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import Any

import pymysql
from memory import BUDGET
from scratch import Scratch, Server, numbers, scratch

STALL_SECONDS = 20


def at_once(place: Scratch, name: str, clients: int, work: Callable[[Any, int], object]) -> None:
    """Gives each client a cursor that reads rows only as it is asked for them, and its number."""
    barrier = Barrier(clients)

    def client(server: Server, number: int) -> None:
        with server.connect() as connection:
            barrier.wait()
            work(connection.cursor(pymysql.cursors.SSCursor), number)

    with place.serving(*BUDGET) as server, ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, [server] * clients, range(clients)))
        print(f"{name:52} {server.mib('VmHWM'):5} MiB {server.cpu_seconds():7.2f} CPU-s", flush=True)


def stall(cursor: Any, _: int) -> None:
    cursor.execute("SELECT * FROM wide")
    time.sleep(STALL_SECONDS)
    total = sum(row[0] for row in cursor.fetchall_unbuffered())
    if total != sum(range(100_000)):
        raise RuntimeError(f"a client's rows came to {total}")


def crowds(binary: Path, cache: Path) -> None:
    with scratch(binary, cache) as place:
        place.run("CREATE TABLE sums (k INT, v INT SUM) AGGREGATE KEY (k); CREATE TABLE plain (k INT)")
        upsert = "INSERT INTO sums VALUES (1, 1)"
        at_once(place, "50 clients upsert one key", 50, lambda cursor, _: cursor.execute(upsert))
        place.check("SELECT count(*), sum(v) FROM sums", 1, 50)

        insert = "INSERT INTO plain VALUES (%s)"
        at_once(place, "200 clients insert one row", 200, lambda cursor, number: cursor.execute(insert, number))
        place.check("SELECT count(*), count(DISTINCT k) FROM plain", 200, 200)

        place.run(
            f"CREATE TABLE wide AS SELECT number, repeat(md5(concat(number, '')), 30) AS s FROM {numbers(100_000)}"
        )
        at_once(place, "40 clients stall in SELECT * of 96 MB", 40, stall)

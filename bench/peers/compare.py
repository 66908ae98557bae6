"""Times Tideload beside DuckDB and Polars, and against itself.

Tideload is timed as a whole process, with its files synced and its table committed. A peer's clock covers its load
alone, which writes a bare folder and syncs nothing. Entrants take turns, and all must write the same rows.
"""

import argparse
import os
import sys
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb
import growth
from alone import EXPERIMENTS, Alone
from crowds import crowds
from entrants import PEERS, tideload_script
from inputs import WORKLOADS, Inputs
from memory import memory
from store import BUCKET, serving
from timing import settle, timed

COSTS = {
    "files": growth.files,
    "commits": growth.commits,
    "upserts": growth.upserts,
    "terms": growth.terms,
    "columns": growth.columns,
    "memory": memory,
    "crowds": crowds,
}
NAMES = [*WORKLOADS, *EXPERIMENTS, *COSTS]


def checksum(folder: str, columns: dict[str, str]) -> object:
    row = ", ".join(f"{name}::{kind}" for name, kind in columns.items())
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        query = f"SELECT count(*), sum(hash({row})) FROM read_parquet(?, hive_partitioning = false)"
        return database.execute(query, [f"{folder}/**/*.parquet"]).fetchone()


def compare(name: str, binary: Path, cache: Path, runs: int) -> None:
    workload, checksums = WORKLOADS[name], {}
    folder = Inputs(cache).folder(workload.input)
    laps: dict[str, list[tuple[float, float, float]]] = {entrant: [] for entrant in ["tideload", *PEERS]}
    with serving(folder, cache) if workload.is_remote else nullcontext("") as endpoint:
        pattern = f"s3://{BUCKET}/lineitem.csv" if endpoint else f"{folder}/*.{workload.format}"
        for entrant in list(laps) * runs:
            with TemporaryDirectory(dir=cache) as scratch:
                out = f"{scratch}/out"
                settle(folder)
                if entrant == "tideload":
                    run = timed([binary, "run", "--warehouse", out, "-e", tideload_script(workload, pattern, endpoint)])
                else:
                    script = Path(__file__).with_name("entrants.py")
                    run = timed([sys.executable, "-B", script, entrant, name, pattern, endpoint, out])
                written = sum(file.stat().st_size for file in Path(out).rglob("*.parquet")) / 2**20
                laps[entrant].append((float(run.output or run.seconds), run.peak_mib, written))
                if entrant not in checksums:
                    checksums[entrant] = checksum(out, workload.columns)
    if len(set(checksums.values())) > 1:
        raise RuntimeError(f"{name}: the entrants wrote different rows: {checksums}")
    medians = {entrant: [median(figures) for figures in zip(*own, strict=True)] for entrant, own in laps.items()}
    for entrant, (seconds, peak, written) in medians.items():
        print(f"{name:15} {entrant:9} {seconds:6.2f} s  peak {peak:5.0f} MiB  output {written:4.0f} MiB")
    fastest = min(PEERS, key=lambda peer: medians[peer][0])
    time, held, size = (ours / theirs for ours, theirs in zip(medians["tideload"], medians[fastest], strict=True))
    print(f"{name:15} {1 / time:.2f}x as fast as {fastest}, in {held:.2f} of its memory and {size:.2f} of its output")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default, all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tideload", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no {unknown.pop()}")
    print(f"{os.cpu_count()} cores;", ", ".join(f"{peer} {version(peer)}" for peer in PEERS))
    for name in arguments.names or NAMES:
        if name in WORKLOADS:
            compare(name, arguments.tideload, arguments.cache, arguments.runs)
        elif name in COSTS:
            COSTS[name](arguments.tideload, arguments.cache)
        else:
            EXPERIMENTS[name](Alone(arguments.tideload, arguments.cache, arguments.runs))
        sys.stdout.flush()


if __name__ == "__main__":
    main()

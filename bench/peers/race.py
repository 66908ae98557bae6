"""Times Tideload beside DuckDB and Polars.

Tideload is timed as a whole process, with its files synced and its table committed. A peer's clock covers its load
alone, which writes a bare folder and syncs nothing. Entrants take turns, and all must write the same rows.
"""

import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import duckdb
from entrants import PEERS, duckdb_types, tideload_script
from inputs import Inputs
from store import BUCKET, serving
from timing import settle, timed
from workloads import LINEITEM_WORKLOADS, WORKLOADS, Columns


@dataclass
class Entrant:
    """What one program did on one workload. The lists have an entry for each lap."""

    seconds: list[float] = field(default_factory=list)
    peak_mib: list[float] = field(default_factory=list)
    scan_seconds: list[float] = field(default_factory=list)
    output_mib: float = 0
    checksum: object = None


@dataclass(frozen=True)
class Ratios:
    """Tideload beside the fastest peer, except that `scan` is beside the files that DuckDB wrote."""

    speed: float
    memory: float
    output: float
    scan: float


def scan(folder: str, columns: Columns, entrant: Entrant) -> None:
    """Has DuckDB read and hash every value of the files."""
    row = ", ".join(f"{name}::{kind}" for name, kind in duckdb_types(columns).items())
    query = f"SELECT count(*), sum(hash({row})) FROM read_parquet(?, hive_partitioning = false)"
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        began = time.perf_counter()
        entrant.checksum = database.execute(query, [f"{folder}/**/*.parquet"]).fetchall()
        entrant.scan_seconds.append(time.perf_counter() - began)


def run_laps(name: str, binary: Path, cache: Path, runs: int) -> dict[str, Entrant]:
    workload = WORKLOADS[name]
    folder = Inputs(cache).folder(workload.input)
    entrants = {program: Entrant() for program in ["tideload", *PEERS]}
    with serving(folder, cache) if workload.is_remote else nullcontext("") as endpoint:
        pattern = f"s3://{BUCKET}/lineitem.csv" if endpoint else f"{folder}/*.{workload.ending}"
        for program in list(entrants) * runs:
            entrant = entrants[program]
            with TemporaryDirectory(dir=cache) as scratch:
                out = f"{scratch}/out"
                settle(folder)
                if program == "tideload":
                    run = timed([binary, "run", "--warehouse", out, "-e", tideload_script(workload, pattern, endpoint)])
                    entrant.seconds.append(run.seconds)
                else:
                    script = Path(__file__).with_name("entrants.py")
                    run = timed([sys.executable, "-B", script, program, name, pattern, endpoint, out])
                    entrant.seconds.append(float(run.output))
                entrant.peak_mib.append(run.peak_mib)
                entrant.output_mib = sum(file.stat().st_size for file in Path(out).rglob("*.parquet")) / 2**20
                if program != "polars" or entrant.checksum is None:
                    scan(out, workload.columns, entrant)
    return entrants


def race(name: str, binary: Path, cache: Path, runs: int) -> Ratios:
    entrants = run_laps(name, binary, cache, runs)
    ours = entrants["tideload"]
    for program, entrant in entrants.items():
        if entrant.checksum != ours.checksum:
            raise RuntimeError(f"{name}: {program} and tideload wrote different rows")
        sizes = f"peak {median(entrant.peak_mib):5.0f} MiB  output {entrant.output_mib:4.0f} MiB"
        print(f"{name:15} {program:9} {median(entrant.seconds):6.2f} s  {sizes}")
    fastest = min(PEERS, key=lambda program: median(entrants[program].seconds))
    peer = entrants[fastest]
    ratios = Ratios(
        speed=median(peer.seconds) / median(ours.seconds),
        memory=median(ours.peak_mib) / median(peer.peak_mib),
        output=ours.output_mib / peer.output_mib,
        scan=median(ours.scan_seconds) / median(entrants["duckdb"].scan_seconds),
    )
    laps = [theirs / own for theirs, own in zip(peer.seconds, ours.seconds, strict=True)]
    print(f"{name:15} beside {fastest}: {describe(ratios)}; laps from {min(laps):.2f}x to {max(laps):.2f}x")
    return ratios


def describe(ratios: Ratios) -> str:
    return f"speed {ratios.speed:.2f}x, memory {ratios.memory:.2f}, output {ratios.output:.2f}, scan {ratios.scan:.2f}"


def print_means(results: dict[str, Ratios]) -> None:
    lineitem = [ratios for name, ratios in results.items() if name in LINEITEM_WORKLOADS]
    for title, loads in [("loads", list(results.values())), ("lineitem loads", lineitem)]:
        if len(loads) < 2:
            continue
        means = Ratios(
            speed=geometric_mean(load.speed for load in loads),
            memory=geometric_mean(load.memory for load in loads),
            output=geometric_mean(load.output for load in loads),
            scan=geometric_mean(load.scan for load in loads),
        )
        print(f"geometric mean of {len(loads)} {title}: {describe(means)}")

"""What a small statement costs as its table, its history, its expressions and its columns grow."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median

from scratch import Scratch, numbers, scratch

# The machine's noise is large beside these statements, so each is run this many times.
REPEATS = 9
KEYED = "CREATE TABLE t (p INT, k INT, v BIGINT) UNIQUE KEY (p, k) AUTO PARTITION BY LIST (p) ()"


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_mib: float

    def beside(self, earlier: "Cost | None") -> str:
        own = f"{self.cpu_seconds:7.3f} CPU-s {self.peak_mib:5.0f} MiB"
        if earlier is None:
            return own
        return f"{own}  {self.cpu_seconds / earlier.cpu_seconds:5.2f}x {self.peak_mib / earlier.peak_mib:5.2f}x"


def cost_of(place: Scratch, *scripts: str) -> Cost:
    runs = [place.run(script) for script in scripts]
    return Cost(median(run.cpu_seconds for run in runs), median(run.peak_mib for run in runs))


def files(binary: Path, cache: Path) -> None:
    """Each partition has one file. Each ratio is to the table of a tenth of the size."""
    statements = {
        "a count of all rows": "SELECT count(*) FROM t",
        "a one-row upsert": "INSERT INTO t VALUES (1234, 0, 7)",
        "a one-partition overwrite": "INSERT OVERWRITE TABLE t VALUES (567, 0, 7)",
        "a one-partition SELECT": "SELECT * FROM t WHERE p = 890",
    }
    earlier: dict[str, Cost] = {}
    for count in [2_000, 20_000, 200_000]:
        with scratch(binary, cache) as place:
            place.run(
                f"{KEYED}; INSERT INTO t SELECT number % {count}, number DIV {count}, 1 FROM {numbers(2 * count)}"
            )
            for name, statement in statements.items():
                cost = cost_of(place, *[statement] * REPEATS)
                print(f"{count:7} files, {name:26} {cost.beside(earlier.get(name))}")
                earlier[name] = cost
            place.check("SELECT count(*), sum(v) FROM t", 2 * count - 1, 2 * count + 11)


def commits(binary: Path, cache: Path) -> None:
    retention = """PROPERTIES ("history.expire.on-commit" = "true", "history.expire.max-snapshot-age-ms" = "0",
        "history.expire.min-snapshots-to-keep" = "100")"""
    for name, properties in {"keeping every snapshot": "", "keeping 100 snapshots": retention}.items():
        with scratch(binary, cache) as place:
            place.run(f"CREATE TABLE t (k INT, v STRING) {properties}")
            done = 0
            for count in [300, 1000, 2000, 3000]:
                run = place.run("".join(f"INSERT INTO t VALUES ({k}, 'v');" for k in range(done, count)))
                metadata = (place.warehouse / "default/t/metadata").iterdir()
                mib = sum(file.stat().st_size for file in metadata) / 2**20
                each = run.cpu_seconds / (count - done) * 1000
                print(f"{count:5} commits, {name:23} {mib:6.1f} MiB of metadata  {each:5.1f} CPU-ms each")
                done = count
            place.check("SELECT count(DISTINCT k) FROM t", done)


def upserts(binary: Path, cache: Path) -> None:
    """Each upsert changes a hundred random rows of a million, in a process of its own."""
    rows = 1_000_000
    changed: set[int] = set()

    def upsert(number: int) -> str:
        keys = Random(number).sample(range(rows), 100)
        changed.update(keys)
        return f"INSERT INTO t VALUES {', '.join(f'({key}, 1)' for key in keys)};"

    with scratch(binary, cache) as place:
        place.run("CREATE TABLE t (k BIGINT, v BIGINT) UNIQUE KEY (k) DISTRIBUTED BY HASH (k) BUCKETS 4")
        place.run(f"INSERT INTO t SELECT number, 0 FROM {numbers(rows)}")
        done = 0
        first = None
        for middle in [10, 200, 1000]:
            measured = range(middle - REPEATS // 2, middle + REPEATS // 2 + 1)
            place.run("".join(map(upsert, range(done, measured.start))))
            cost = cost_of(place, *map(upsert, measured))
            print(f"upsert {middle:4} {cost.beside(first)}")
            first = first or cost
            done = measured.stop
        place.check("SELECT count(*), sum(v) FROM t", rows, len(changed))


def terms(binary: Path, cache: Path) -> None:
    with scratch(binary, cache) as place:
        place.run("CREATE TABLE t (a BIGINT); INSERT INTO t VALUES (1)")
        for count in [100, 1000]:
            total = " + ".join(["a"] * count)
            choice = " OR ".join(f"a * 2 = {value}" for value in range(count))
            statements = {
                "a sum in a query": f"SELECT {total} FROM t",
                "a sum in a load": f"INSERT OVERWRITE TABLE t SELECT ({total}) / {count} FROM t",
                "a chain of OR": f"SELECT a FROM t WHERE {choice}",
            }
            for name, statement in statements.items():
                print(f"{count:5} terms, {name:17} {cost_of(place, *[statement] * 3).beside(None)}")
            place.check(f"SELECT {total} FROM t", count)


def columns(binary: Path, cache: Path) -> None:
    """Two million cells, in a CSV file with a header."""
    earlier = None
    for count in [500, 5000]:
        with scratch(binary, cache) as place:
            names = [f"c{index}" for index in range(count)]
            path = place.folder / "wide.csv"
            rows = [",".join(str(row + index) for index in range(count)) for row in range(2_000_000 // count)]
            path.write_text("\n".join([",".join(names), *rows]))
            place.run(f"CREATE TABLE t ({', '.join(f'{name} INT' for name in names)})")
            source = f"DATA INFILE('{path}') INTO TABLE t COLUMNS TERMINATED BY ',' FORMAT AS 'csv_with_names'"
            cost = cost_of(place, *[f"LOAD LABEL l{index} ({source})" for index in range(REPEATS)])
            print(f"{count:5} columns {cost.beside(earlier)}")
            earlier = cost
            place.check(f"SELECT count(*), min({names[-1]}) FROM t", REPEATS * len(rows), count - 1)

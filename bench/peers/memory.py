"""Peak memory under `--memory 256MiB`, on inputs that grow when they are read. Every result is checked."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow
import pyarrow.parquet
from inputs import Inputs
from scratch import Scratch, numbers, scratch

BUDGET = ("--memory", "256MiB")
TOTAL_LENGTH = "SELECT count(*), sum(length(s)) FROM {}"


def measure(place: Scratch, name: str, script: str) -> str:
    run = place.run(script, *BUDGET)
    print(f"{name:52} {run.peak_mib:5.0f} MiB {run.cpu_seconds:7.2f} CPU-s", flush=True)
    return run.output


def repeated_strings(place: Scratch, length: int) -> Path:
    """100,000 rows that all have one long value, which the file holds once."""
    path = place.folder / "strings.parquet"
    codes = pyarrow.array([0] * 100_000, pyarrow.int32())
    text = pyarrow.DictionaryArray.from_arrays(codes, ["x" * length])
    pyarrow.parquet.write_table(pyarrow.table({"k": range(100_000), "s": text}), path, store_schema=False)
    return path


def long_strings_with_keys(place: Scratch) -> None:
    path = repeated_strings(place, 25_000)
    place.run("CREATE TABLE t (k BIGINT, s STRING) UNIQUE KEY (k)")
    measure(place, "100,000 strings of 25 KB into a UNIQUE table", f"LOAD LABEL l (DATA INFILE('{path}') INTO TABLE t)")
    place.check(TOTAL_LENGTH.format("t"), 100_000, 2_500_000_000)


def long_strings(place: Scratch) -> None:
    path = repeated_strings(place, 10_000)
    source = f"local('file_path' = '{path}', 'format' = 'parquet')"
    if (
        measure(place, "100,000 strings of 10 KB: SELECT LIMIT 1", f"SELECT s FROM {source} LIMIT 1").count("x")
        != 10_000
    ):
        raise RuntimeError("the query gave another row")
    measure(place, "the same: CREATE TABLE AS", f"CREATE TABLE t AS SELECT * FROM {source}")
    measure(
        place,
        "the same: a load with SET",
        f"LOAD LABEL l (DATA INFILE('{path}') INTO TABLE t (k, s) SET (s = upper(s)))",
    )
    measure(place, "the same: OPTIMIZE", "OPTIMIZE TABLE t")
    place.check(TOTAL_LENGTH.format("t"), 200_000, 2_000_000_000)
    measure(place, "the same: filtered and sorted", "CREATE TABLE u AS SELECT * FROM t WHERE k % 2 = 0 ORDER BY k DESC")
    place.check(TOTAL_LENGTH.format("u"), 100_000, 1_000_000_000)


def short_records(place: Scratch) -> None:
    path = place.folder / "one-field.csv"
    path.write_text("1\n" * 2**20)
    place.run(f"CREATE TABLE t ({', '.join(f'c{index} BIGINT' for index in range(200))})")
    measure(place, "2 MiB of one-field CSV into 200 columns", f"LOAD LABEL l (DATA INFILE('{path}') INTO TABLE t (c0))")
    place.check("SELECT sum(c0), count(c199) FROM t", 2**20, 0)


def sparse_json(place: Scratch) -> None:
    path = place.folder / "sparse.json"
    path.write_text("".join(json.dumps({f"c{row % 500}": 1}) + "\n" for row in range(1_000_000)))
    place.run(f"CREATE TABLE t ({', '.join(f'c{index} BIGINT' for index in range(500))})")
    measure(place, "sparse JSON into 500 columns", f"LOAD LABEL l (DATA INFILE('{path}') INTO TABLE t)")
    place.check("SELECT count(*), sum(c499) FROM t", 1_000_000, 2000)


def computed_strings(place: Scratch) -> None:
    place.run("CREATE TABLE t (k BIGINT, s STRING)")
    insert = f"INSERT INTO t SELECT number, repeat('x', 100000) FROM {numbers(20_000)}"
    measure(place, "repeat('x', 100000) over 20,000 rows", insert)
    place.check(TOTAL_LENGTH.format("t"), 20_000, 2_000_000_000)


def bad_rows(place: Scratch) -> None:
    path = place.folder / "bad.csv.gz"
    path.write_bytes(gzip.compress(b"x\n" * 10_000_000 + b"1\t2\n"))
    place.run("CREATE TABLE t (a INT, b INT)")
    load = f"LOAD LABEL l (DATA INFILE('{path}') INTO TABLE t) PROPERTIES ('max_filter_ratio' = '1')"
    measure(place, "ten million bad rows in a gzip file", load)
    place.check("SELECT count(*), sum(b) FROM t", 1, 2)


def hot_key(place: Scratch) -> None:
    rows = 20_000_000
    place.run("CREATE TABLE u (k INT, v BIGINT) UNIQUE KEY (k); CREATE TABLE a (k INT, v BIGINT SUM) AGGREGATE KEY (k)")
    measure(place, "20 million rows of one UNIQUE key", f"INSERT INTO u SELECT 1, number FROM {numbers(rows)}")
    measure(place, "20 million rows of one AGGREGATE key", f"INSERT INTO a SELECT 1, number FROM {numbers(rows)}")
    place.check("SELECT count(*), max(v) FROM u", 1, rows - 1)
    place.check("SELECT count(*), max(v) FROM a", 1, rows * (rows - 1) // 2)


def sorts_and_joins(place: Scratch) -> None:
    path = Inputs(place.folder.parent).folder("parquet") / "lineitem.parquet"
    place.run(f"CREATE TABLE lineitem AS SELECT * FROM local('file_path' = '{path}', 'format' = 'parquet')")
    queries = {
        "lineitem with ORDER BY": "SELECT * FROM lineitem ORDER BY l_comment, l_orderkey",
        "lineitem joined with itself": """SELECT a.*, b.l_comment AS other FROM lineitem a
            JOIN lineitem b ON a.l_orderkey = b.l_orderkey AND a.l_linenumber = b.l_linenumber + 1""",
        "lineitem with GROUP BY": "SELECT l_comment, max(l_partkey) AS l_partkey FROM lineitem GROUP BY l_comment",
    }
    totals = "SELECT count(*), sum(l_partkey), sum(length(l_comment)) FROM {}"
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.read_parquet(str(path)).create_view("lineitem")
        for index, (name, query) in enumerate(queries.items()):
            measure(place, f"CREATE TABLE AS of {name}", f"CREATE TABLE t{index} AS {query}")
            place.check(totals.format(f"t{index}"), *database.execute(totals.format(f"({query})")).fetchall()[0])


CASES: list[Callable[[Scratch], None]] = [
    long_strings_with_keys,
    long_strings,
    short_records,
    sparse_json,
    computed_strings,
    bad_rows,
    hot_key,
    sorts_and_joins,
]


def memory(binary: Path, cache: Path) -> None:
    for case in CASES:
        with scratch(binary, cache) as place:
            case(place)

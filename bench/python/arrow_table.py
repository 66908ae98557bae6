"""Times the load of an Arrow table of lineitem, beside PyIceberg's append of the same table.

Install the wheel and pyiceberg[sql-sqlite,pyiceberg-core], and run: python bench/python/arrow_table.py LINEITEM.parquet
"""

import statistics
import sys
import time
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import tideload
from pyiceberg.catalog.sql import SqlCatalog

LAYOUTS = {"unpartitioned": "", "by month": "PARTITIONED BY (month(l_shipdate))"}
TURNS = 3


def seconds_to_load(rows: pa.Table, file: str, layout: str, by_pyiceberg: bool) -> float:
    """Both get a table that Tideload has made, and neither's clock covers making it."""
    with TemporaryDirectory() as directory, tideload.connect(directory) as db:
        db.execute(f"CREATE TABLE t {layout} AS SELECT * FROM local('file_path' = '{file}') WHERE false")
        with SqlCatalog("tideload", uri=f"sqlite:///{directory}/catalog.db") as catalog:
            table = catalog.load_table("default.t")
            began = time.perf_counter()
            if by_pyiceberg:
                table.append(rows)
            else:
                db.load("t", rows, progress=False)
            seconds = time.perf_counter() - began
        if pa.table(db.execute("SELECT count(*) FROM t"))[0][0].as_py() != len(rows):
            raise SystemExit("the table lacks rows")
        return seconds


def main() -> None:
    file = sys.argv[1]
    rows = pq.read_table(file)
    # PyIceberg cannot partition a table that has views of strings.
    plain = [field.with_type(pa.string()) if field.type == pa.string_view() else field for field in rows.schema]
    rows = rows.cast(pa.schema(plain))
    for name, layout in LAYOUTS.items():
        ratios = []
        for _ in range(TURNS):
            theirs = seconds_to_load(rows, file, layout, by_pyiceberg=True)
            ours = seconds_to_load(rows, file, layout, by_pyiceberg=False)
            print(f"{name}: PyIceberg {theirs:.2f} s, Tideload {ours:.2f} s")
            ratios.append(theirs / ours)
        print(f"{name}: median speed {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()

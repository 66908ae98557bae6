"""Times a copy of lineitem out of PostgreSQL, beside psql's \\copy to a file and a load of that file.

PYTHONPATH=fixtures/interop python bench/databases/copy_out.py TIDELOAD LINEITEM.csv
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.databases import Postgres, start_postgres

COLUMNS = """(l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, l_quantity DECIMAL(15,2),
    l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag TEXT, l_linestatus TEXT,
    l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct TEXT, l_shipmode TEXT, l_comment TEXT)"""
TURNS = 3


def seconds_to_copy(binary: Path, postgres: Postgres, is_direct: bool) -> float:
    with TemporaryDirectory() as directory:
        began = time.perf_counter()
        if is_direct:
            url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres?user=postgres"
            load = f'CREATE CATALOG p PROPERTIES ("type" = "jdbc", "jdbc_url" = "{url}");'
            load += "INSERT INTO t SELECT * FROM p.public.lineitem"
        else:
            postgres.psql(f"\\copy lineitem TO '{directory}/rows.tsv'")
            load = 'LOAD LABEL l (DATA INFILE("rows.tsv") INTO TABLE t)'
        subprocess.run([binary, "run", "-e", f"CREATE TABLE t {COLUMNS}; {load}"], cwd=directory, check=True)
        return time.perf_counter() - began


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    with start_postgres() as postgres:
        postgres.psql(f"CREATE UNLOGGED TABLE lineitem {COLUMNS};\n\\copy lineitem FROM '{sys.argv[2]}' CSV HEADER")
        postgres.psql("VACUUM ANALYZE lineitem")
        ratios = []
        for _ in range(TURNS):
            by_file = seconds_to_copy(binary, postgres, is_direct=False)
            direct = seconds_to_copy(binary, postgres, is_direct=True)
            print(f"through a file {by_file:.2f} s, directly {direct:.2f} s")
            ratios.append(direct / by_file)
        print(f"median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()

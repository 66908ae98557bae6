"""How each program loads a workload into partitioned Parquet with zstd level 1.

Run as a script, it is one run of a peer, and prints the seconds that the load itself took.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from inputs import WORKLOADS, Workload

ACCESS_KEY, SECRET_KEY, REGION = "peers-access", "peers-secret", "us-east-1"


def tideload_script(workload: Workload, pattern: str, endpoint: str = "", model: str = "") -> str:
    """`model` is a Doris key clause, or nothing for a plain Iceberg table."""
    columns = ", ".join(f"{name} {kind}" for name, kind in workload.columns.items())
    layout = model or f"PARTITION BY LIST ({workload.layout[0]}) ()"
    return f"CREATE TABLE t ({columns}) {layout}; {tideload_load(workload, pattern, endpoint)}"


def tideload_load(workload: Workload, pattern: str, endpoint: str = "", label: str = "whole") -> str:
    reader = "COLUMNS TERMINATED BY ',' FORMAT AS csv_with_names" if workload.format == "csv" else ""
    store = {"s3.endpoint": endpoint, "s3.region": REGION, "s3.access_key": ACCESS_KEY, "s3.secret_key": SECRET_KEY}
    access = "WITH S3 (" + ", ".join(f"'{key}' = '{value}'" for key, value in store.items()) + ")" if endpoint else ""
    return f"LOAD LABEL {label} (DATA INFILE({json.dumps(pattern)}) INTO TABLE t {reader}) {access}"


def with_duckdb(workload: Workload, pattern: str, endpoint: str, out: str) -> Callable[[], object]:
    import duckdb
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.fs

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false; SET partitioned_write_max_open_files = 4000")
    scan = {
        "csv": f"read_csv($input, header = true, auto_detect = false, escape = '\"', columns = {workload.columns})",
        "json": f"read_json($input, format = 'newline_delimited', columns = {workload.columns})",
        "parquet": "read_parquet($input)",
    }.get("" if endpoint else workload.format, "by_pyarrow WHERE $input IS NOT NULL")
    # It reads no ORC, and its S3 client is an extension that it would have to download.
    if endpoint:
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION}
        kinds = {"BIGINT": "int64", "INT": "int32", "STRING": "string", "DATE": "date32"}
        types = {name: kinds.get(kind, pyarrow.decimal128(15, 2)) for name, kind in workload.columns.items()}
        typed = pyarrow.dataset.CsvFileFormat(convert_options=pyarrow.csv.ConvertOptions(column_types=types))
        store = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, **keys)
        rows = pyarrow.dataset.dataset(pattern.removeprefix("s3://"), format=typed, filesystem=store)
        database.register("by_pyarrow", rows)
    elif workload.format == "orc":
        database.register("by_pyarrow", pyarrow.dataset.dataset(Path(pattern).parent, format="orc"))
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARTITION_BY (p)"
    statement = f"COPY (SELECT *, {workload.layout[1]} AS p FROM {scan}) TO $out ({options})"
    return lambda: database.execute(statement, {"input": pattern, "out": out})


def with_polars(workload: Workload, pattern: str, endpoint: str, out: str) -> Callable[[], object]:
    import polars
    import pyarrow.dataset

    kinds = {"BIGINT": polars.Int64, "INT": polars.Int32, "STRING": polars.String, "DATE": polars.Date}
    schema = {name: kinds.get(kind, polars.Decimal(15, 2)) for name, kind in workload.columns.items()}
    as_in_json = {name: kinds.get(kind, polars.Float64) for name, kind in workload.columns.items()}
    access = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY, "aws_region": REGION}
    store = access | {"aws_endpoint_url": endpoint, "aws_allow_http": "true"} if endpoint else None
    readers: dict[str, Callable[[], Any]] = {
        "csv": lambda: polars.scan_csv(pattern, schema=schema, storage_options=store, credential_provider=None),
        "json": lambda: polars.scan_ndjson(pattern, schema=as_in_json).cast(schema),
        "parquet": lambda: polars.scan_parquet(pattern),
        "orc": lambda: polars.scan_pyarrow_dataset(pyarrow.dataset.dataset(Path(pattern).parent, format="orc")),
    }
    rows = readers[workload.format]
    target = polars.PartitionBy(out, key={"p": polars.sql_expr(workload.layout[1])}, include_key=False)
    return lambda: rows().sink_parquet(
        target, compression="zstd", compression_level=1, mkdir=True, maintain_order=False
    )


PEERS = {"duckdb": with_duckdb, "polars": with_polars}

if __name__ == "__main__":
    peer, name, *places = sys.argv[1:]
    load = PEERS[peer](WORKLOADS[name], *places)
    began = time.perf_counter()
    load()
    print(time.perf_counter() - began)

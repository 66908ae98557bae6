"""How each program loads a workload into partitioned Parquet with zstd level 1.

Run as a script, it is one run of a peer, and prints the seconds that the load itself took.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import WORKLOADS, Columns, Model, Workload

ACCESS_KEY, SECRET_KEY, REGION = "peers-access", "peers-secret", "us-east-1"
TIME_FORMAT = "%d/%m/%Y %H:%M:%S"


def tideload_script(workload: Workload, pattern: str, endpoint: str = "", properties: str = "") -> str:
    columns = ", ".join(f"{name} {kind}" for name, kind in workload.columns.items())
    layout = f"PARTITION BY LIST ({workload.layout.field}) ()"
    if workload.model == Model.SORTED:
        layout += f" ORDER BY ({workload.key})"
    elif workload.model == Model.UNIQUE:
        layout = f"UNIQUE KEY ({workload.key}) DISTRIBUTED BY HASH ({workload.key.split(',')[0]}) BUCKETS 16"
    return f"CREATE TABLE t ({columns}) {layout} {properties}; {tideload_load(workload, pattern, endpoint)}"


def tideload_load(workload: Workload, pattern: str, endpoint: str = "", label: str = "whole") -> str:
    reader = "COLUMNS TERMINATED BY ',' FORMAT AS csv_with_names" if workload.format == "csv" else ""
    if workload.spelled_times:
        time_format = TIME_FORMAT.replace("%M", "%i")
        steps = [f"{name} = str_to_date({name}, '{time_format}')" for name in workload.spelled_times]
        reader += f" ({', '.join(workload.columns)}) SET ({', '.join(steps)})"
    store = {"s3.endpoint": endpoint, "s3.region": REGION, "s3.access_key": ACCESS_KEY, "s3.secret_key": SECRET_KEY}
    access = "WITH S3 (" + ", ".join(f"'{key}' = '{value}'" for key, value in store.items()) + ")" if endpoint else ""
    return f"LOAD LABEL {label} (DATA INFILE({json.dumps(pattern)}) INTO TABLE t {reader}) {access}"


def duckdb_types(columns: Columns) -> Columns:
    """Spells Doris's types as DuckDB does."""
    types = {}
    for name, kind in columns.items():
        spelled = re.sub(r"^ARRAY<(.*)>$", r"\1[]", kind).replace("DATETIME(6)", "TIMESTAMP")
        types[name] = spelled.translate(str.maketrans("<>:", "() "))
    return types


def arrow_schema(columns: Columns) -> Any:
    import duckdb

    values = ", ".join(f"NULL::{kind} AS {name}" for name, kind in duckdb_types(columns).items())
    result: Any = duckdb.sql(f"SELECT {values}")
    return result.to_arrow_table().schema


def with_duckdb(workload: Workload, pattern: str, endpoint: str, out: str) -> Callable[[], object]:
    import duckdb
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.fs

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false; SET partitioned_write_max_open_files = 4000")
    fields = duckdb_types(workload.fields)
    scan = {
        "csv": f"read_csv($input, header = true, auto_detect = false, escape = '\"', columns = {fields})",
        "json": f"read_json($input, format = 'newline_delimited', columns = {fields})",
        "parquet": "read_parquet($input)",
    }.get("" if endpoint else workload.format, "by_pyarrow WHERE $input IS NOT NULL")
    # It reads no ORC, and its S3 client is an extension that it would have to download.
    if endpoint:
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION}
        types = arrow_schema(workload.fields)
        typed = pyarrow.dataset.CsvFileFormat(convert_options=pyarrow.csv.ConvertOptions(column_types=types))
        store = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, **keys)
        rows = pyarrow.dataset.dataset(pattern.removeprefix("s3://"), format=typed, filesystem=store)
        database.register("by_pyarrow", rows)
    elif workload.format == "orc":
        database.register("by_pyarrow", pyarrow.dataset.dataset(Path(pattern).parent, format="orc"))
    query = f"FROM {scan}"
    for name in workload.spelled_times:
        query = f"SELECT * REPLACE (strptime({name}, '{TIME_FORMAT}') AS {name}) FROM ({query})"
    if workload.model == Model.UNIQUE:
        query = f"SELECT DISTINCT ON ({workload.key}) * FROM ({query})"
    query = f"SELECT *, {workload.layout.expression} AS p FROM ({query})"
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARTITION_BY (p)"
    if workload.model == Model.SORTED:
        options += f", ORDER_BY ({workload.key})"
    statement = f"COPY ({query}) TO $out ({options})"
    return lambda: database.execute(statement, {"input": pattern, "out": out})


def with_polars(workload: Workload, pattern: str, endpoint: str, out: str) -> Callable[[], object]:
    import polars
    import pyarrow.dataset

    schema = polars.DataFrame(arrow_schema(workload.fields).empty_table()).schema
    as_in_json = {name: polars.Float64 if kind.is_decimal() else kind for name, kind in schema.items()}
    access = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY, "aws_region": REGION}
    store = access | {"aws_endpoint_url": endpoint, "aws_allow_http": "true"} if endpoint else None
    readers: dict[str, Callable[[], Any]] = {
        "csv": lambda: polars.scan_csv(pattern, schema=schema, storage_options=store, credential_provider=None),
        "json": lambda: polars.scan_ndjson(pattern, schema=as_in_json).cast(polars.Schema(schema)),
        "parquet": lambda: polars.scan_parquet(pattern),
        "orc": lambda: polars.scan_pyarrow_dataset(pyarrow.dataset.dataset(Path(pattern).parent, format="orc")),
    }
    key = polars.sql_expr(workload.layout.expression)

    def load() -> None:
        rows = readers[workload.format]()
        for name in workload.spelled_times:
            rows = rows.with_columns(polars.col(name).str.to_datetime(TIME_FORMAT, time_unit="us"))
        if workload.model == Model.SORTED:
            rows = rows.sort(workload.key)
        elif workload.model == Model.UNIQUE:
            rows = rows.unique(workload.key, keep="any")
        target = polars.PartitionBy(out, key={"p": key}, include_key=False)
        is_ordered = workload.model == Model.SORTED
        rows.sink_parquet(target, compression="zstd", compression_level=1, mkdir=True, maintain_order=is_ordered)

    return load


PEERS = {"duckdb": with_duckdb, "polars": with_polars}

if __name__ == "__main__":
    peer, name, *places = sys.argv[1:]
    load = PEERS[peer](WORKLOADS[name], *places)
    began = time.perf_counter()
    load()
    print(time.perf_counter() - began)

"""Makes the files that the workloads read."""

import gzip
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow.orc
import pyarrow.parquet

# `draw` gives the same number from 0 to 1 for the same row and stream, on any number of threads.
DRAW = "CREATE MACRO draw(row, stream) AS (hash(row * 1000 + stream) >> 11) / 9007199254740992"
TRIPS = """
    SELECT row * 7 + floor(draw(row, 1) * 7)::BIGINT AS id, md5(row::VARCHAR)::UUID::VARCHAR AS token,
        floor(pow(draw(row, 2), 2) * 200000)::INT AS driver,
        TIMESTAMP '2024-01-01' + to_microseconds(floor(draw(row, 3) * 730 * 86400e6)::BIGINT) AS started,
        started + to_microseconds(floor(draw(row, 4) * 3600e6)::BIGINT) AS ended,
        40 + draw(row, 5) AS latitude, round(-74 + draw(row, 6), 6) AS longitude,
        round(-3 * ln(1 - draw(row, 7)), 2) AS distance, round(3 + distance * 2.5 + draw(row, 8), 2) AS fare,
        CASE WHEN draw(row, 9) < 0.7 THEN round(fare * draw(row, 10) / 4, 2) END AS tip,
        ['card', 'cash', 'app', 'voucher'][1 + floor(pow(draw(row, 11), 2) * 4)::INT] AS payment,
        draw(row, 12) < 0.2 AS is_shared
    FROM range(3000000) AS rows(row)
"""
ORDERS = """
    SELECT row AS id, DATE '2024-01-01' + floor(draw(row, 1) * 730)::INT AS placed,
        ['paid', 'sent', 'returned'][1 + floor(pow(draw(row, 2), 3) * 3)::INT] AS status,
        {'id': floor(draw(row, 3) * 1e6)::BIGINT, 'name': 'buyer ' || floor(draw(row, 3) * 1e6)::INT,
            'city': CASE WHEN draw(row, 4) < 0.9 THEN 'city ' || floor(pow(draw(row, 5), 3) * 900)::INT END,
            'score': round(draw(row, 6), 4)} AS buyer,
        ['tag' || floor(draw(row, 10 + place) * 60)::INT FOR place IN range(floor(draw(row, 7) * 5)::INT)] AS tags,
        [{'sku': floor(draw(row, 20 + place) * 1e5)::INT, 'quantity': 1 + floor(draw(row, 30 + place) * 9)::INT,
            'price': round(draw(row, 40 + place) * 200, 2)}
            FOR place IN range(1 + floor(draw(row, 8) * 4)::INT)] AS items
    FROM range(2000000) AS rows(row)
"""
VISITS = """
    SELECT 'country ' || floor(pow(draw(row, 1), 3) * 150)::INT AS country,
        floor(draw(row, 2) * 5e7)::BIGINT AS visitor,
        DATE '2025-01-01' + row::INT // 40000 AS day, floor(-90 * ln(1 - draw(row, 3)))::INT AS seconds
    FROM range(14000000) AS rows(row)
"""


class Inputs:
    """Each input is a folder, which is made when it is first asked for."""

    def __init__(self, cache: Path, scale: int = 1) -> None:
        self.root, self.scale = cache / f"scale-{scale}", scale

    def folder(self, name: str) -> Path:
        folder, unfinished = self.root / name, self.root / f"{name}.unfinished"
        if not folder.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            write: Callable[[Path], None] = getattr(self, f"write_{name}")
            write(unfinished)
            unfinished.rename(folder)
        return folder

    def generate(self, benchmark: str, table: str, kind: str, folder: Path) -> None:
        generator = Path(sys.executable).with_name("tpcgen-cli")
        subprocess.run([generator, benchmark, kind, "-s", str(self.scale), "-T", table, "-o", folder], check=True)

    def export(self, query: str, path: Path, options: str) -> None:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            database.execute(DRAW)
            database.read_parquet(str(self.folder("parquet") / "lineitem.parquet")).create_view("lineitem")
            database.execute(f"COPY ({query}) TO ? ({options})", [str(path)])

    def write_csv(self, folder: Path) -> None:
        self.generate("tpch", "lineitem", "csv", folder)

    def write_parquet(self, folder: Path) -> None:
        self.generate("tpch", "lineitem", "parquet", folder)

    def write_orc(self, folder: Path) -> None:
        rows = pyarrow.parquet.read_table(self.folder("parquet") / "lineitem.parquet")
        rows = rows.cast(pyarrow.schema([field.with_type(plain(field.type)) for field in rows.schema]))
        pyarrow.orc.write_table(rows, folder / "lineitem.orc", compression="zstd")

    def write_json(self, folder: Path) -> None:
        self.export("FROM lineitem LIMIT 3000000", folder / "lineitem.json", "FORMAT json")

    def write_quoted(self, folder: Path) -> None:
        """Every field is quoted, and each comment holds quotes, commas and a line break."""
        comment = """'"' || replace(l_comment, ' ', ', ') || '"' || chr(10) || l_shipmode"""
        query = f"SELECT * REPLACE ({comment} AS l_comment) FROM lineitem"
        self.export(query, folder / "lineitem.csv", "FORMAT csv, FORCE_QUOTE *")

    def write_wide(self, folder: Path) -> None:
        """Its text is by turns a few words, one of some thousand codes, a hash, and one of seven names."""
        kinds = ["substr(l_comment, {0} % 7 + 1)", "'code-' || (l_suppkey + {0}) % 3000"]
        kinds += ["substr(md5(l_comment || {0}), 17)", "l_shipmode || {0}"]
        texts = ", ".join(f"{kinds[number % 4].format(number)} AS text{number}" for number in range(98))
        query = f"SELECT l_orderkey AS id, l_partkey % 8 AS region, {texts} FROM (FROM lineitem LIMIT 400000)"
        self.export(query, folder / "wide.csv", "FORMAT csv")

    def write_small(self, folder: Path) -> None:
        with (self.folder("csv") / "lineitem.csv").open("rb") as lines:
            header = next(lines)
            for number in range(10_000):
                (folder / f"{number:05}.csv").write_bytes(header + b"".join(next(lines) for _ in range(300)))

    def write_sales(self, folder: Path) -> None:
        self.generate("tpcds", "store_sales", "csv", folder)

    def write_trips(self, folder: Path) -> None:
        self.export(TRIPS, folder / "trips.csv", "FORMAT csv")

    def write_trips_parquet(self, folder: Path) -> None:
        self.export(TRIPS, folder / "trips.parquet", "FORMAT parquet")

    def write_trips_gzip(self, folder: Path) -> None:
        with (
            (self.folder("trips") / "trips.csv").open("rb") as text,
            gzip.open(folder / "trips.csv.gz", "wb", compresslevel=6) as compressed,
        ):
            shutil.copyfileobj(text, compressed)

    def write_trips_dates(self, folder: Path) -> None:
        self.export(TRIPS, folder / "trips.csv", "FORMAT csv, TIMESTAMPFORMAT '%d/%m/%Y %H:%M:%S'")

    def write_orders_json(self, folder: Path) -> None:
        self.export(ORDERS, folder / "orders.json", "FORMAT json")

    def write_orders_parquet(self, folder: Path) -> None:
        self.export(ORDERS, folder / "orders.parquet", "FORMAT parquet")

    def write_visits(self, folder: Path) -> None:
        self.export(VISITS, folder / "visits.csv", "FORMAT csv")


def plain(kind: pyarrow.DataType) -> pyarrow.DataType:
    return pyarrow.string() if kind == pyarrow.string_view() else kind

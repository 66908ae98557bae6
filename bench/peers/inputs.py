"""The workloads, and the files that they read."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow.orc
import pyarrow.parquet

LINEITEM = (
    dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey"], "BIGINT")
    | {"l_linenumber": "INT"}
    | dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], "DECIMAL(15,2)")
    | dict.fromkeys(["l_returnflag", "l_linestatus"], "STRING")
    | dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], "DATE")
    | dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], "STRING")
)
WIDE = {"id": "BIGINT", "region": "INT"} | {f"text{number}": "STRING" for number in range(98)}

# Tideload's partition field, and the expression that the peers group by. Their bucket is the cheaper remainder.
MONTH = ("month(l_shipdate)", "extract(year FROM l_shipdate) * 12 + extract(month FROM l_shipdate)")
YEAR = ("year(l_shipdate)", "extract(year FROM l_shipdate)")
BUCKET = ("bucket(16, l_partkey)", "l_partkey % 16")
HOT = ("truncate(6, l_linenumber)", "l_linenumber - l_linenumber % 6")


@dataclass(frozen=True)
class Workload:
    input: str
    format: str
    layout: tuple[str, str]
    is_remote: bool = False

    @property
    def columns(self) -> dict[str, str]:
        return WIDE if self.input == "wide" else LINEITEM


WORKLOADS = {
    "csv-month": Workload("csv", "csv", MONTH),
    "csv-day": Workload("csv", "csv", ("day(l_shipdate)", "l_shipdate")),
    "parquet-bucket": Workload("parquet", "parquet", BUCKET),
    "csv-hot": Workload("csv", "csv", HOT),
    "wide-text": Workload("wide", "csv", ("region", "region")),
    "quoted-csv": Workload("quoted", "csv", YEAR),
    "json-lines": Workload("json", "json", YEAR),
    "orc": Workload("orc", "orc", YEAR),
    "small-files": Workload("small", "csv", YEAR),
    "minio": Workload("csv", "csv", YEAR, is_remote=True),
}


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

    def generate(self, kind: str, folder: Path) -> None:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, kind, "-s", str(self.scale), "-T", "lineitem", "-o", folder], check=True)

    def export(self, query: str, path: Path, options: str) -> None:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            database.read_parquet(str(self.folder("parquet") / "lineitem.parquet")).create_view("lineitem")
            database.execute(f"COPY ({query}) TO ? ({options})", [str(path)])

    def write_csv(self, folder: Path) -> None:
        self.generate("csv", folder)

    def write_parquet(self, folder: Path) -> None:
        self.generate("parquet", folder)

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


def plain(kind: pyarrow.DataType) -> pyarrow.DataType:
    return pyarrow.string() if kind == pyarrow.string_view() else kind

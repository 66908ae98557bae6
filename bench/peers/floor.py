"""The least time that a load can take: reading its input, zstd on its pages, and writing and syncing the result."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pyarrow
import pyarrow.parquet
from entrants import tideload_script
from inputs import Inputs
from timing import settle, timed
from workloads import WORKLOADS

LOADS = ["csv-month", "wide-text", "trips-csv", "trips-parquet"]
UNCOMPRESSED = "PROPERTIES ('write.parquet.compression-codec' = 'uncompressed')"
THREADS = os.cpu_count() or 1


def column_chunks(warehouse: Path) -> list[bytes]:
    chunks = []
    for path in warehouse.rglob("*.parquet"):
        data = path.read_bytes()
        footer = pyarrow.parquet.read_metadata(path)
        for group in range(footer.num_row_groups):
            for column in range(footer.num_columns):
                chunk = footer.row_group(group).column(column)
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                chunks.append(data[start : start + chunk.total_compressed_size])
    return chunks


def do_share(source: Path, chunks: list[bytes], out: Path, thread: int) -> None:
    """The interpreter's lock is released in all three steps."""
    block = bytearray(256 << 10)
    with source.open("rb", buffering=0) as file:
        for offset in range(thread * len(block), source.stat().st_size, THREADS * len(block)):
            os.preadv(file.fileno(), [block], offset)
    zstd = pyarrow.Codec("zstd", compression_level=1)
    with (out / str(thread)).open("wb", buffering=0) as file:
        for chunk in chunks[thread::THREADS]:
            file.write(zstd.compress(chunk))
        os.fsync(file.fileno())


def floor(binary: Path, cache: Path) -> None:
    for name in LOADS:
        workload = WORKLOADS[name]
        (source,) = Inputs(cache).folder(workload.input).iterdir()
        with TemporaryDirectory(dir=cache) as scratch:
            script = tideload_script(workload, str(source), properties=UNCOMPRESSED)
            timed([binary, "run", "--warehouse", scratch, "-e", script])
            chunks = column_chunks(Path(scratch))
        floors = []
        loads = []
        for _ in range(3):
            with TemporaryDirectory(dir=cache) as scratch, ThreadPoolExecutor(THREADS) as pool:
                settle(source.parent)
                began = time.perf_counter()
                list(pool.map(partial(do_share, source, chunks, Path(scratch)), range(THREADS)))
                floors.append(time.perf_counter() - began)
                script = tideload_script(workload, str(source))
                loads.append(timed([binary, "run", "--warehouse", f"{scratch}/out", "-e", script]).seconds)
        share = median(floors) / median(loads)
        print(f"{name:15} floor {median(floors):.2f} s, which is {share:.2f} of the load's {median(loads):.2f} s")

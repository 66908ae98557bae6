"""Tideload against itself: more threads, more processes, an upsert, ten rows, and ten times the input."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from entrants import tideload_load, tideload_script
from inputs import Inputs
from service import measure_service
from timing import Timed, settle, timed
from workloads import WORKLOADS, Model

MONTHLY, DAILY = WORKLOADS["csv-month"], WORKLOADS["csv-day"]
KEYED = replace(MONTHLY, model=Model.UNIQUE, key="l_orderkey, l_linenumber")


class Alone:
    def __init__(self, binary: Path, cache: Path, runs: int) -> None:
        self.binary, self.cache, self.runs = binary, cache, runs
        self.csv = Inputs(cache).folder("csv") / "lineitem.csv"

    def run(self, flags: str, script: str, before: str = "") -> Timed:
        """With 256 file descriptors. The output is the report."""
        with TemporaryDirectory(dir=self.cache) as scratch:
            command: list[str | Path] = ["prlimit", "--nofile=256", self.binary, "run", "--warehouse", scratch]
            if before:
                timed([*command, "-e", before])
            settle(self.csv.parent)
            return timed([*command, "--report", "/dev/stdout", "--spill-dir", scratch, *flags.split(), "-e", script])

    def compare(self, cases: dict[str, Callable[[], Timed]]) -> None:
        laps = [[case() for case in cases.values()] for _ in range(self.runs)]
        first = median(lap[0].seconds for lap in laps)
        for name, runs in zip(cases, zip(*laps, strict=True), strict=True):
            seconds, report = median(run.seconds for run in runs), json.loads(runs[0].output)
            counts = f"{report['rows']['loaded']} rows, {report['files']} files, {report['epochs']['total']} epoch(s)"
            peak = max(run.peak_mib for run in runs)
            cpu = median(run.cpu_seconds for run in runs)
            times = f"{seconds:7.3f} s  {seconds / first:5.2f} of the first  {cpu:7.2f} CPU-s"
            print(f"{name:28} {times}  {peak:5.0f} MiB  {counts}")

    def scaling(self) -> None:
        script = tideload_script(MONTHLY, str(self.csv))
        self.compare(
            {
                "1 process of 2 threads": lambda: self.run("-w 2", script),
                "1 thread": lambda: self.run("-w 1", script),
                "2 processes of 1 thread": lambda: self.run("--spawn 2 -w 1", script),
            }
        )

    def ten_rows(self) -> None:
        path = self.cache / "ten.csv"
        with self.csv.open() as lines:
            path.write_text("".join(next(lines) for _ in range(11)))
        self.compare({"ten rows into a new table": lambda: self.run("", tideload_script(MONTHLY, str(path)))})

    def upsert(self) -> None:
        inputs, path = Inputs(self.cache), self.cache / "hundredth.csv"
        inputs.export("FROM lineitem WHERE hash(l_orderkey, l_linenumber) % 100 = 0", path, "FORMAT csv")
        keyed, update = (
            tideload_script(KEYED, str(self.csv)),
            tideload_load(MONTHLY, str(path), label="u"),
        )
        self.compare(
            {
                "a plain load": lambda: self.run("", tideload_script(MONTHLY, str(self.csv))),
                "an upsert of 1% of the keys": lambda: self.run("", update, before=keyed),
            }
        )

    def bounded(self) -> None:
        small, large = (tideload_script(DAILY, str(Inputs(self.cache, scale).folder("csv") / "*")) for scale in [1, 10])
        self.compare(
            {
                "scale 1 in 512 MiB": lambda: self.run("--memory 512MiB", small),
                "scale 10 in 512 MiB": lambda: self.run("--memory 512MiB", large),
            }
        )

    def server(self) -> None:
        measure_service(self.binary, self.cache)


EXPERIMENTS = {
    "scaling": Alone.scaling,
    "ten-rows": Alone.ten_rows,
    "upsert": Alone.upsert,
    "bounded": Alone.bounded,
    "server": Alone.server,
}

"""Times Tideload beside DuckDB and Polars, and against itself."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

import growth
from alone import EXPERIMENTS, Alone
from crowds import crowds
from entrants import PEERS
from floor import floor
from memory import memory
from race import print_means, race
from workloads import WORKLOADS

COSTS = {
    "floor": floor,
    "files": growth.files,
    "commits": growth.commits,
    "upserts": growth.upserts,
    "terms": growth.terms,
    "columns": growth.columns,
    "memory": memory,
    "crowds": crowds,
}
NAMES = [*WORKLOADS, *EXPERIMENTS, *COSTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default, all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tideload", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no {unknown.pop()}")
    print(f"{os.cpu_count()} cores;", ", ".join(f"{peer} {version(peer)}" for peer in PEERS))
    results = {}
    for name in arguments.names or NAMES:
        if name in WORKLOADS:
            results[name] = race(name, arguments.tideload, arguments.cache, arguments.runs)
        elif name in COSTS:
            COSTS[name](arguments.tideload, arguments.cache)
        else:
            EXPERIMENTS[name](Alone(arguments.tideload, arguments.cache, arguments.runs))
        sys.stdout.flush()
    print_means(results)


if __name__ == "__main__":
    main()

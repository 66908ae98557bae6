"""The commands `tideload` and `tideload-bench`."""

import os
import signal
import sys
from collections.abc import Callable

from tideload import _native


def _run(command: Callable[[list[str]], int]) -> int:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return command([os.path.abspath(sys.argv[0]), *sys.argv[1:]])


def tideload() -> int:
    return _run(_native.run_tideload)


def tideload_bench() -> int:
    return _run(_native.run_tideload_bench)

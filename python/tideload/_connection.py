"""A connection to a warehouse."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from tideload import _native
from tideload._log_guard import guard_log
from tideload._progress import Display, ProgressChoice
from tideload._report import Report, parse_report


class ArrowStream(Protocol):
    """Rows in Arrow's format: a table or a reader of PyArrow, a frame of Polars or pandas, or a relation of DuckDB."""

    def __arrow_c_stream__(self) -> object: ...


class Error(Exception):
    """A statement or a load has failed."""

    kind: str
    """The class of the error, such as `syntax`, `source`, `quality` or `unavailable`."""
    retryable: bool
    """Whether the same call may succeed later."""

    def __init__(self, message: str, kind: str, retryable: bool) -> None:
        super().__init__(message, kind, retryable)
        self.kind = kind
        self.retryable = retryable

    def __str__(self) -> str:
        return str(self.args[0])


class Result:
    """What some statements gave. It is an Arrow stream of the last query's rows, as in `polars.DataFrame(result)`."""

    def __init__(self, rows: _native.Rows, reports: list[Report], warnings: list[str]) -> None:
        self._rows = rows
        self.reports = reports
        """The report of each load or insert, in order."""
        self.warnings = warnings
        self.row_count = rows.count()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.stream()

    def __repr__(self) -> str:
        return f"Result(row_count={self.row_count}, reports={self.reports}, warnings={self.warnings})"


def _stream_of(data: Any) -> object:
    # pandas leaves an index of evenly spaced numbers out of its stream, even if it has a name.
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        data = data.reset_index(named).reset_index(drop=True)
    return data.__arrow_c_stream__()


@contextmanager
def _calling(progress: ProgressChoice) -> Iterator[Display]:
    display = Display(progress)
    try:
        yield display
    except _native.Failure as failure:
        error = Error(*failure.args)
        # If Ctrl-C strikes in a generator of batches, Arrow passes on only the text of the exception.
        if error.kind == "source" and re.search(r"^KeyboardInterrupt$", str(error), re.MULTILINE):
            raise KeyboardInterrupt from None
        raise error from None
    finally:
        display.clear()


class Connection:
    """An open warehouse, with a worker thread for each core. USE and SET last until it is closed.

    `progress` is a function that gets a `Progress` ten times a second, or says whether to print a line. By default a
    line is printed if standard error is a terminal. Ctrl-C stops a call, and so does an exception from that function.
    """

    def __init__(self, warehouse: str | os.PathLike[str], catalog: str | None = None) -> None:
        directory = os.fspath(warehouse)
        with _calling(False):
            self._native = _native.Connection(directory, catalog)
        self._process = os.getpid()
        guard_log(Path(directory.removeprefix("file://")))

    def _checked(self) -> _native.Connection:
        if os.getpid() != self._process:
            raise ValueError(
                "a connection's threads do not survive a fork: start processes with spawn, and connect there"
            )
        return self._native

    def execute(self, sql: str, *, progress: ProgressChoice = None) -> Result:
        """Runs statements in order, waits for each load, and stops at the first that fails."""
        with _calling(progress) as display:
            rows, reports, warnings = self._checked().execute(sql, display.show)
        return Result(rows, [parse_report(report) for report in reports], warnings)

    def load(
        self, table: str, data: ArrowStream, label: str | None = None, *, progress: ProgressChoice = None
    ) -> Report:
        """Loads all the rows into a table, or none. Columns are matched by name.

        A label is loaded only once, so a call with one is safe to repeat. Without one, every call adds the rows.
        """
        if not hasattr(data, "__arrow_c_stream__"):
            raise TypeError(
                f"{type(data).__name__} is no Arrow stream: give a table of PyArrow, Polars, pandas or DuckDB"
            )
        if label is None:
            label = f"python_{uuid4().hex}"
        with _calling(progress) as display:
            return parse_report(self._checked().load(table, label, _stream_of(data), display.show))

    def close(self) -> None:
        """Stops the worker threads."""
        self._checked().close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(warehouse: str | os.PathLike[str] = "warehouse", *, catalog: str | None = None) -> Connection:
    """Opens the warehouse in a directory, or creates it. `catalog` is the URL of a catalog in PostgreSQL."""
    return Connection(warehouse, catalog)

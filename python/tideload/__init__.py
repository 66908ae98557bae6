"""Loads files, queries and Arrow data into Iceberg and Hive tables, exactly once. Start at `connect`."""

from tideload._connection import ArrowStream, Connection, Error, Result, connect
from tideload._native import VERSION
from tideload._progress import Progress
from tideload._report import Report, Rows

__version__: str = VERSION
__all__ = ["ArrowStream", "Connection", "Error", "Progress", "Report", "Result", "Rows", "connect"]

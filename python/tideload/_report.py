"""What a load says of itself."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Rows:
    """What became of the rows of a load."""

    loaded: int
    filtered: int
    """The bad rows."""
    unselected: int
    """The rows that a filter left out."""
    deleted: int


@dataclass(frozen=True)
class Report:
    """The report of one load or insert."""

    label: str
    state: str
    rows: Rows
    files: int
    partitions: int
    input_bytes: int
    output_bytes: int
    seconds: float
    warnings: list[str]
    replayed: bool
    """Whether an earlier call had loaded this label. Nothing was loaded now, and the figures are that call's."""
    details: dict[str, Any] = field(repr=False)
    """The whole report, with the keys that `tideload run --report` writes."""


def parse_report(text: str) -> Report:
    details = json.loads(text)
    rows = details["rows"]
    return Report(
        label=details["label"],
        state=details["state"],
        rows=Rows(rows["loaded"], rows["filtered"], rows["unselected"], rows.get("deleted", 0)),
        files=details["files"],
        partitions=details["partitions"],
        input_bytes=details["input_bytes"],
        output_bytes=details["output_bytes"],
        seconds=details["seconds"],
        warnings=details["warnings"],
        replayed=details.get("replayed", False),
        details=details,
    )

"""The table that every comparison prints: one row a case, stock NCCL beside Braid."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Side = Literal["stock", "braid"]
Status = Literal["passed", "failed", "skipped"]
CELL_WIDTH = 24


@dataclass
class Cell:
    """What one side made of one case."""

    text: str
    value: float | None = None  # the figure to compare with the other side's
    status: Status = "passed"
    note: str = ""
    data: dict[str, object] = field(default_factory=dict)  # only for the JSON file
    details: list[str] = field(default_factory=list)  # lines to print under the row


@dataclass
class Row:
    case: str
    cells: dict[Side, Cell]
    seconds: float = 0

    @property
    def status(self) -> Status:
        statuses = {cell.status for cell in self.cells.values()}
        return "failed" if "failed" in statuses else "skipped" if "skipped" in statuses else "passed"

    @property
    def ratio(self) -> float | None:
        stock, braid = self.cells.get("stock"), self.cells.get("braid")
        if stock and braid and stock.value and braid.value is not None:
            return braid.value / stock.value
        return None


class Table:
    """Columns have fixed widths, so that each row can be printed as soon as it is known."""

    def __init__(self, cases: Iterable[str]) -> None:
        self._case_width = max(map(len, ["case", *cases]))

    def header(self) -> str:
        return self._line("case", "stock", "Braid", "ratio", "")

    def row(self, row: Row) -> str:
        stock, braid = (row.cells[side].text if side in row.cells else "-" for side in ("stock", "braid"))
        notes = "; ".join(dict.fromkeys(cell.note for cell in row.cells.values() if cell.note))
        line = self._line(row.case, stock, braid, "" if row.ratio is None else f"{row.ratio:.2f}", notes)
        return "\n  ".join([line, *(detail for cell in row.cells.values() for detail in cell.details)])

    def _line(self, case: str, stock: str, braid: str, ratio: str, notes: str) -> str:
        line = f"{case:{self._case_width}}  {stock:{CELL_WIDTH}}  {braid:{CELL_WIDTH}}  {ratio:>5}  {notes}"
        return "".join(c if c.isprintable() else " " for c in line).rstrip()


def totals(rows: Sequence[Row]) -> str:
    count = Counter(row.status for row in rows)
    return f"{count['passed']} passed, {count['failed']} failed, {count['skipped']} skipped"


def amount(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def shares(sizes: Iterable[float]) -> str:
    """Each one's percentage of the whole, as in 50/25/25%."""
    parts = list(sizes)
    return "/".join(f"{100 * part / (sum(parts) or 1):.0f}" for part in parts) + "%"

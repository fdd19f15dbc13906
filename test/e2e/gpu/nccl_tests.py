"""Finds the programs of nccl-tests, and reads what they print."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from support.rigs.session import Failed, Skipped

# How many times an operation's size must cross the network, over all ranks and by any algorithm.
CROSSINGS: dict[str, Callable[[int], int]] = {
    "alltoall": lambda ranks: ranks - 1,
    "all_reduce": lambda ranks: 2 * (ranks - 1),
    "sendrecv": lambda ranks: ranks,
}

_PLACEMENT = r" +([\d.e+]+) +\S+ +\S+ +(N/A|[\d.e+]+)"  # time, algbw, busbw, #wrong
_LINE = re.compile(rf"^ *(\d+) +\d+ +\w+ +\w+ +-?\d+{_PLACEMENT}{_PLACEMENT} *$", re.MULTILINE)


@dataclass(frozen=True)
class Line:
    size: int
    microseconds: float  # the mean of out of place and in place


def find(folder: Path | None, program: str) -> Path:
    if folder is None:
        raise Skipped("give --nccl-tests")
    names = (folder / f"{program}_perf{suffix}" for suffix in ("_mpi", ""))
    path = next(filter(Path.exists, names), None)
    if path is None:
        raise Skipped(f"no {program}_perf in {folder}")
    return path


def read_table(output: str, sizes: Sequence[int]) -> list[Line]:
    """Fails unless every size was run and checked, with nothing wrong."""
    lines = []
    for size, time, wrong, time_in_place, wrong_in_place in _LINE.findall(output):
        if wrong == "N/A":
            raise Failed(f"the result at {size} B was not checked")
        for count in (wrong, wrong_in_place):
            if count not in ("0", "N/A"):
                raise Failed(f"{count} wrong at {size} B")
        lines.append(Line(int(size), (float(time) + float(time_in_place)) / 2))
    if len(lines) != len(sizes) or lines[-1].size != sizes[-1]:
        raise Failed(f"the table has {len(lines)} lines, not {len(sizes)} that end at {sizes[-1]} B")
    if not re.search(r"Out of bounds values *: 0 OK", output):
        raise Failed("no line says 'Out of bounds values : 0 OK'")
    return lines


def least_payload(program: str, ranks: int, lines: Sequence[Line], iterations: int, checks: int = 1) -> int:
    """Counts no warm-up. In place it counts only the first check, after which alltoall may stop."""
    return sum(line.size for line in lines) * CROSSINGS[program](ranks) * (2 * iterations + checks + 1)

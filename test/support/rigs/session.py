"""Runs the cases of a comparison within a time budget, and keeps their results and logs."""

import argparse
import contextlib
import fnmatch
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from support.rigs.table import Cell, Row, Side, Table, totals

RIGS = Path(__file__).resolve().parent
ROOT = RIGS.parents[2]  # of the repository
BOTH: tuple[Side, ...] = ("stock", "braid")
CANNOT_RUN = 77
_LOG_BYTES = 12 << 20  # of the whole log, after which entries shrink
_LEAST_SECONDS = 15  # no run starts with less of the budget left


class Failed(Exception):
    """One side of a case went wrong."""


class TimedOut(Failed):
    pass


class Skipped(Exception):
    """One side of a case cannot run here."""


def median_cell(cells: Sequence[Cell]) -> Cell:
    values = [cell.value for cell in cells if cell.value is not None]
    if len(values) < 2:
        return cells[-1]
    middle = next(cell for cell in cells if cell.value == statistics.median_low(values))
    middle.data["values"] = values
    return middle


def median_and_worst_share(cells: Sequence[Cell]) -> Cell:
    shares = [cell.value or 0 for cell in cells]
    middle = median_cell(cells)
    middle.text = f"{middle.value:.1%}, worst {min(shares):.1%}"
    return middle


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[Side], Cell]
    sides: tuple[Side, ...] = BOTH
    repeats: int = 1  # the sides take turns
    summarise: Callable[[Sequence[Cell]], Cell] = median_cell  # of one side's runs
    by_default: bool = True  # or only when it is named


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).absolute()


def confine(cores: int) -> list[str]:
    """The start of a command that may use only this many of our cores."""
    ours = sorted(os.sched_getaffinity(0))
    if len(ours) < cores:
        raise Skipped(f"needs {cores} cores")
    return ["taskset", "-c", ",".join(map(str, ours[:cores]))]


def add_options(parser: argparse.ArgumentParser, *, timeout: int, budget: int) -> None:
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="names, globs or leading parts of names to run (default: all)")
    add("--skip", action="append", default=[], metavar="CASE", help="leave these out")
    add("--list", action="store_true", help="print the chosen cases and stop")
    add("--build", type=absolute, required=True, metavar="DIR", help="Braid's build folder")
    add("--only", choices=BOTH, help="run one side")
    add("--env", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help="set for Braid's ranks")
    add("--stock-env", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help="set for stock's")
    add("--timeout", type=positive, default=timeout, metavar="SECONDS", help="for one run (default: %(default)s)")
    add("--budget", type=positive, default=budget, metavar="SECONDS", help="for all runs (default: %(default)s)")
    add("--out", type=absolute, metavar="DIR", help="where results.json and runs.log go (default: a new folder)")


def matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern.rstrip('/')}/*")


def choose(cases: Sequence[Case], options: argparse.Namespace) -> list[Case]:
    for pattern in [*options.cases, *options.skip]:
        if not any(matches(case.name, pattern) for case in cases):
            sys.exit(f"no case matches {pattern!r}; --list prints them")
    return [
        case
        for case in cases
        if any(matches(case.name, pattern) for pattern in options.cases or ["*"])
        and (case.by_default or options.cases or options.list)
        and not any(matches(case.name, pattern) for pattern in options.skip)
        and options.only in (None, *case.sides)
    ]


def _end_group(process: "subprocess.Popen[bytes]") -> None:
    """Asks first, which lets the rigs end what they started outside the group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def last_line(output: str) -> str:
    return next((line.strip() for line in reversed(output.splitlines()) if line.strip()), "no output")[:200]


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.facts: dict[str, str] = {}  # about the machine; saved with the results
        self._deadline: float = time.monotonic() + options.budget
        self._out: Path | None = options.out
        self._logged = 0

    @property
    def out_of_time(self) -> bool:
        return self._deadline - time.monotonic() < min(_LEAST_SECONDS, float(self.options.budget) / 2)

    def built(self, name: str) -> Path:
        path: Path = self.options.build / name
        if not path.exists():
            raise Skipped(f"no {path}; run ./dev build")
        return path

    def extra_environment(self, side: Side) -> dict[str, str]:
        return dict(self.options.env if side == "braid" else self.options.stock_env)

    def log(self, title: str, text: str, limit: int = 40_000) -> None:
        if self._logged > _LOG_BYTES:
            limit = 1000
        if len(text) > limit:
            text = f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"
        with (self.folder() / "runs.log").open("a" if self._logged else "w") as log:
            self._logged += log.write(f"==== {title}\n{text.rstrip()}\n")

    def execute(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None, *, lasting: float = 0
    ) -> tuple[int, str]:
        """Runs a command in a process group of its own, and returns its exit status and output.

        The timeout starts once the command has run for as long as it is meant to be `lasting`.
        """
        if self.out_of_time:
            raise Skipped("out of time; see --budget")
        seconds = min(self._deadline - time.monotonic(), self.options.timeout + lasting)
        # The caller's settings would change what is measured without showing in the log.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "BRAID_", "SIMVERBS_"))}
        # A file, since a pipe would stay open for as long as any stray process holds it.
        with tempfile.TemporaryFile() as file:
            process = subprocess.Popen(
                command,
                env={**inherited, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                if seconds < self.options.timeout + lasting:
                    raise Skipped("cut short; see --budget") from None
                raise TimedOut(f"still running after {seconds:.0f} s") from None
            finally:
                _end_group(process)
                file.seek(0)
                output = file.read().decode(errors="replace")
                self.log(f"$ {shlex.join(map(str, command))}", output)
        if status == CANNOT_RUN:
            raise Skipped(last_line(output))
        return status, output

    def run(self, cases: Sequence[Case]) -> int:
        """Prints each row as it comes, and returns the exit status."""
        # Unwind on these too, so that whatever is running gets ended.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        table = Table(case.name for case in cases)
        for name, fact in self.facts.items():
            print(f"{name}: {fact}")
        print(table.header(), flush=True)
        rows: list[Row] = []
        try:
            for case in cases:
                rows.append(self._run_case(case))
                print(table.row(rows[-1]), flush=True)
                self._save(rows)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(f"Results and logs: {self.folder()}\n{totals(rows)}", flush=True)
        statuses = {row.status for row in rows}
        return int(len(rows) < len(cases) or "failed" in statuses or "passed" not in statuses)

    def _run_case(self, case: Case) -> Row:
        start = time.monotonic()
        runs: dict[Side, list[Cell]] = {side: [] for side in case.sides if self.options.only in (None, side)}
        for _ in range(case.repeats):
            for side, cells in runs.items():
                if not cells or cells[-1].status == "passed":
                    cells.append(self._run_side(case, side))
        final = {
            side: case.summarise(cells) if cells[-1].status == "passed" else cells[-1] for side, cells in runs.items()
        }
        return Row(case.name, final, round(time.monotonic() - start, 1))

    def _run_side(self, case: Case, side: Side) -> Cell:
        self.log(f"case {case.name}, {side}", "")
        try:
            cell = case.measure(side)
        except Skipped as reason:
            cell = Cell("skipped", status="skipped", note=str(reason))
        except Failed as reason:
            cell = Cell("FAILED", status="failed", note=f"{side}: {reason}")
        except (OSError, ValueError, LookupError, ZeroDivisionError) as error:  # such as output in another format
            cell = Cell("FAILED", status="failed", note=f"{side}: {error!r}")
        self.log(f"{cell.status}: {case.name}, {side}", f"{cell.text} {cell.note}")
        return cell

    def folder(self) -> Path:
        self._out = self._out or Path(tempfile.mkdtemp(prefix="braid-results-"))
        self._out.mkdir(parents=True, exist_ok=True)
        return self._out

    def _save(self, rows: Sequence[Row]) -> None:
        results = [{**asdict(row), "status": row.status, "ratio": row.ratio} for row in rows]
        document = {"arguments": sys.argv[1:], "machine": self.facts, "results": results}
        (self.folder() / "results.json").write_text(json.dumps(document, indent=1) + "\n")

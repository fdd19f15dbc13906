"""What a message costs the processor: `message-cost`, timed and under callgrind."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from support.rigs.session import Case, Failed, Session, Skipped, last_line
from support.rigs.table import Cell, Side

WINDOWS = (8, 2, 1)
COUNTED_KIB = 128
TIMED_KIB = 32
PROGRAM = "message-cost"
COUNTERS_OFF = "BRAID_COUNTERS=off"
# Callgrind cannot run the kernel's vDSO. This many were counted by single-stepping it: Linux 7.3, x86-64, TSC.
CLOCK_READ_INSTRUCTIONS = 73


def instructions_outside(program: str, profile: Iterable[str]) -> int:
    """From callgrind's output with --compress-strings=no."""
    total = 0
    counts = repeats_callee = False
    for line in profile:
        if line.startswith("ob="):
            counts = Path(line[3:].strip()).name != program
        elif line.startswith("calls="):
            repeats_callee = True
        elif line[0] in "0123456789+-*":
            total += sum(map(int, line.split()[1:])) if counts and not repeats_callee else 0
            repeats_callee = False
    return total


def _run(session: Session, side: Side, tool: Sequence[str], arguments: str) -> dict[str, int]:
    library = session.built("libnccl-net-braid.so") if side == "braid" else session.options.stock_nccl
    if library is None:
        raise Skipped("give --stock-nccl, or --only braid")
    command = [*tool, session.built(PROGRAM), side, library, *arguments.split()]
    status, output = session.execute(command, session.extra_environment(side))
    if status != 0:
        raise Failed(f"exit {status}: {last_line(output)}")
    report: dict[str, int] = json.loads(last_line(output))
    return report


def _count(session: Session, mode: str, window: int, side: Side, *variables: str) -> Cell:
    if not shutil.which("valgrind"):
        raise Skipped("needs valgrind")
    with tempfile.NamedTemporaryFile("r", errors="replace") as profile:
        tool = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile.name}", "--compress-strings=no"]
        tool.append("--toggle-collect=*cost::*::counted*")
        report = _run(session, side, ["env", *variables, *tool], f"{mode} {COUNTED_KIB} {window}")
        counted = instructions_outside(PROGRAM, profile)
    if counted == 0:
        raise Failed("callgrind counted nothing")
    reads = report["clock_reads"] / report["calls"]
    each = counted / report["calls"] + reads * CLOCK_READ_INSTRUCTIONS
    return Cell(f"{each:.0f}", each, note=f"with {side}'s {reads:.2f} clock reads" if reads else "")


def _count_watched(session: Session, window: int, traced: bool, side: Side) -> Cell:
    with tempfile.TemporaryDirectory() as folder:
        cell = _count(session, "count", window, side, f"BRAID_TRACE_DIR={folder if traced else ''}")
    unwatched = _count(session, "count", window, side, COUNTERS_OFF)
    if cell.value and unwatched.value:
        cell.note = f"{cell.value / unwatched.value - 1:+.2%} on {unwatched.value:.0f} with {COUNTERS_OFF}"
    return cell


def _time(session: Session, window: int, side: Side) -> Cell:
    report = _run(session, side, [], f"rate {TIMED_KIB} {window}")
    rate = report["median"]
    text = f"{rate / 1e6:.2f} M/s, {rate * TIMED_KIB * 8192 / 1e9:.0f} Gbit/s"
    return Cell(text, rate, note=f"{side}'s best {report['best'] / 1e6:.2f} M/s")


def cases(session: Session) -> list[Case]:
    return [
        *(Case(f"cost/instructions/{window}", partial(_count, session, "count", window)) for window in WINDOWS),
        *(Case(f"cost/measured/{window}", partial(_count, session, "count-slow", window)) for window in WINDOWS),
        *(Case(f"cost/idle/{end}", partial(_count, session, f"idle-{end}", 1)) for end in ("send", "receive")),
        *(Case(f"cost/rate/{window}", partial(_time, session, window)) for window in WINDOWS),
        *(
            Case(f"watching/{name}/{window}", partial(_count_watched, session, window, name == "trace"), ("braid",))
            for name in ("counters", "trace")
            for window in (8, 1)
        ),
    ]

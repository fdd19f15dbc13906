"""Long runs: random faults must leak nothing, and a busy or paused network must not be taken for a broken one."""

import os
import random
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from benchmarks.runner import Outcome, Runner, size_flags
from support.rigs import faults, job
from support.rigs.faults import Fault
from support.rigs.rates import Mix
from support.rigs.session import Case, Failed, Session
from support.rigs.table import Cell, Side

RANKS = 3
RAILS = Mix(("200mbit",) * 3)
CALM_SECONDS = 30
# How far the end of a soak may lie above its start.
SLACK = {"KiB": 2048, "descriptors": 2, "threads": 0}
_ACTIONS = ("down", "unplug", "lose", "lose-in", "lose-out")
_BUSY_LOOP = "import time\nend = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


def random_faults(seed: int, seconds: float, device: str) -> list[Fault]:
    """Outages of one rail, of two that overlap, or of all that a host has."""
    dice = random.Random(seed)
    plan: list[Fault] = []
    now = 1.0
    while now + 3 < seconds:
        host, count = dice.randint(1, RANKS), dice.choices((1, 2, len(RAILS.rates)), (6, 3, 1))[0]
        for rail in dice.sample(range(len(RAILS.rates)), count):
            start = now + dice.uniform(0, 0.3)
            plan += faults.outage(
                start, start + dice.uniform(0.02, 2.5), host, [f"{device}{rail}"], dice.choice(_ACTIONS)
            )
        now = max(fault.seconds for fault in plan) + dice.uniform(0.2, 2)
    return plan


def growth(events: Sequence[job.Event]) -> dict[str, float]:
    """For the worst rank: the median of the last quarter, less the peak of the first half, in which all warms up."""
    samples: dict[tuple[str, str], list[int]] = defaultdict(list)
    for _, what in events:
        if usage := re.fullmatch(r"usage (\d+): (.*)", what):
            for amount, unit in re.findall(r"(\d+) (\w+)", usage[2]):
                samples[unit, usage[1]].append(int(amount))
    if len(samples) != RANKS * len(SLACK) or min(map(len, samples.values())) < 4:
        raise Failed("too few samples; see --soak-seconds")
    grown = {key: statistics.median(s[-(len(s) // 4) :]) - max(s[: len(s) // 2]) for key, s in samples.items()}
    return {unit: max(amount for (name, _), amount in grown.items() if name == unit) for unit in SLACK}


def _traffic(session: Session, rig: str, seconds: float, plan: Sequence[Fault], *options: str) -> Outcome:
    arguments = f"{size_flags(RAILS, RANKS, seconds=0.1)} -w 0 --duration {seconds}"
    return Runner(session, lasting=seconds).disturbed(rig, RANKS, RAILS.rates, arguments, plan, *options)


def _count(pattern: str, outcome: Outcome) -> int:
    return sum(bool(re.search(pattern, what)) for _, what in job.read_timeline(outcome.output))


def _soak(session: Session, rig: str, device: str, _side: Side) -> Cell:
    seconds, seed = session.options.soak_seconds, session.options.seed
    outcome = _traffic(session, rig, seconds, random_faults(seed, seconds, device), "--usage")
    events = job.read_timeline(outcome.output)
    grown = growth(events)
    changes = ", ".join(f"{amount:+g} {unit}" for unit, amount in grown.items())
    if any(grown[unit] > slack for unit, slack in SLACK.items()):
        raise Failed(f"a rank grew, with seed {seed}: {changes}")
    if not _count(job.DOWN, outcome):
        raise Failed("no route went down")
    note = f"{changes}; seed {seed}, {outcome.share_of(RAILS).text} of the rails"
    return Cell(f"flat, {_count('^fault .* restore$', outcome)} faults", note=note, data={"timeline": events})


def _stayed_calm(outcome: Outcome) -> Cell:
    over_tcp = [rail["name"] for rail in outcome.report["rails"] if not rail["name"].startswith("sim")]
    if over_tcp or _count(job.TO_TCP, outcome):
        raise Failed("traffic fell to TCP")
    note = f"{_count(job.DOWN, outcome)} routes taken for down, {outcome.share_of(RAILS).text} of the rails"
    return Cell("stayed on RDMA", note=note)


def _overload(session: Session, _side: Side) -> Cell:
    loop = [sys.executable, "-c", _BUSY_LOOP.format(2 * CALM_SECONDS)]
    loops = [subprocess.Popen(loop) for _ in range(4 * len(os.sched_getaffinity(0)))]
    try:
        return _stayed_calm(_traffic(session, "simulated", CALM_SECONDS, []))
    finally:
        for process in loops:
            process.kill()
            process.wait()


def _pauses(session: Session, _side: Side) -> Cell:
    dice = random.Random(session.options.seed)
    plan: list[Fault] = []
    now = 1.0
    while now + 2 < CALM_SECONDS:
        plan += faults.outage(now, now + dice.uniform(0.01, 0.5), 0, ["sim"], "pause")
        now = plan[-1].seconds + dice.uniform(0.01, 0.2)
    return _stayed_calm(_traffic(session, "simulated", CALM_SECONDS, plan))


def cases(session: Session) -> list[Case]:
    return [
        Case("calm/overload", partial(_overload, session), ("braid",)),
        Case("calm/pauses", partial(_pauses, session), ("braid",)),
        Case("soak/tcp", partial(_soak, session, "tcp", "rail"), ("braid",), by_default=False),
        Case("soak/simulated", partial(_soak, session, "simulated", "sim"), ("braid",), by_default=False),
    ]

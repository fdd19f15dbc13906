"""One rail falls to a tenth of its rate in the middle of an all-to-all, and later recovers."""

import re
import sys
from dataclasses import asdict, dataclass
from functools import partial

from benchmarks import slowdown
from benchmarks.curve import Curve, Phase
from benchmarks.runner import Command, Outcome, Runner, size_flags
from support.rigs.rates import Mix, bits_per_second
from support.rigs.session import Case, Failed
from support.rigs.table import Cell, Side

SLOW_RAIL = 1
SLOW_SHARE = 0.1
TARGET_SHARE = 0.9


@dataclass(frozen=True)
class Script:
    mix: Mix
    ranks: int
    phase_seconds: float
    window_seconds: float  # holds over a hundred messages, so that no single one decides

    @property
    def wrapper(self) -> Command:
        return [sys.executable, slowdown.__file__, str(SLOW_RAIL), str(SLOW_SHARE), str(self.phase_seconds)]

    def arguments(self, iteration_seconds: float) -> str:
        size = size_flags(self.mix, self.ranks, iteration_seconds)
        return f"{size} -w 0 --duration {3.4 * self.phase_seconds:g} --progress {self.window_seconds * 100:.0f}"

    def phases(self, output: str) -> list[Phase]:
        found = re.search(rf"^{slowdown.MARK}((?: \d+){{4}})", output, re.MULTILINE)
        if not found:
            raise Failed("the rail's changes were not reported")
        times = list(map(int, found[1].split()))
        whole = self.mix.bytes_per_second
        slow = whole - (1 - SLOW_SHARE) * bits_per_second(self.mix.rates[SLOW_RAIL]) / 8
        return [Phase(times[i], times[i + 1], rate) for i, rate in enumerate((whole, slow, whole))]

    def judge(self, outcome: Outcome, side: Side) -> Cell:
        curve, phases = Curve.from_report(outcome.report), self.phases(outcome.output)
        delays = [curve.seconds_to_settle(phase, TARGET_SHARE, self.window_seconds) for phase in phases[1:]]
        shares = [curve.share_reached(phase) for phase in phases]
        data: dict[str, object] = {
            "seconds_to_settle": delays,
            "shares": shares,
            "window_seconds": self.window_seconds,
            "phases": list(map(asdict, phases)),
            "curve": asdict(curve),
            "report": outcome.report,
        }
        text = ", ".join("never" if delay is None else f"{delay:.2f} s" for delay in delays)
        longest = None if None in delays else max(delay or 0 for delay in delays)
        return Cell(text, longest, note=f"{side} " + "/".join(f"{100 * s:.1f}" for s in shares) + "%", data=data)


TCP = Script(Mix(("200mbit",) * 4), ranks=4, phase_seconds=4, window_seconds=0.5)
SOFT_ROCE = Script(Mix(("32mbit",) * 2), ranks=2, phase_seconds=16, window_seconds=2)


def _tcp(runner: Runner, side: Side) -> Cell:
    arguments = f"--idle-sleep 100 {TCP.arguments(iteration_seconds=0.5)}"
    return TCP.judge(runner.tcp(side, TCP.ranks, TCP.mix.rates, arguments, wrapper=TCP.wrapper), side)


def _soft_roce(runner: Runner, side: Side) -> Cell:
    arguments = SOFT_ROCE.arguments(iteration_seconds=1)
    return SOFT_ROCE.judge(runner.soft_roce(side, SOFT_ROCE.mix.rates, arguments, wrapper=SOFT_ROCE.wrapper), side)


def cases(runner: Runner) -> list[Case]:
    return [Case("recovery/tcp", partial(_tcp, runner)), Case("recovery/soft-roce", partial(_soft_roce, runner))]

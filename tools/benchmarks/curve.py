"""Throughput over time, from `braid bench --progress`, and how soon it follows a change in the network."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


def _receivers(report: Mapping[str, Any]) -> list[Any]:
    return [rank["progress"] for rank in report["ranks"] if rank["progress"]]


@dataclass(frozen=True)
class Phase:
    """A stretch of time in which the rails keep their rates."""

    start_ns: int
    end_ns: int
    bytes_per_second: float  # the sum of one rank's rails


@dataclass(frozen=True)
class Curve:
    start_ns: int
    step_ns: int
    bytes_per_second: Sequence[float]  # what the mean rank received in each step

    @staticmethod
    def from_report(report: Mapping[str, Any]) -> "Curve":
        """The ranks must share a clock."""
        step_ns = report["config"]["progress_ms"] * 1_000_000
        ranks = _receivers(report)
        start_ns = min(rank["start_ns"] for rank in ranks)
        padded = [[0] * ((rank["start_ns"] - start_ns) // step_ns) + rank["bytes_received"] for rank in ranks]
        totals = [0] * max(map(len, padded))
        for received in padded:
            for step, size in enumerate(received):
                totals[step] += size
        return Curve(start_ns, step_ns, [total / len(ranks) / (step_ns / 1e9) for total in totals])

    def _steps(self, phase: Phase) -> range:
        """Those that lie wholly inside the phase."""
        first = math.ceil((phase.start_ns - self.start_ns) / self.step_ns)
        steps = range(first, (phase.end_ns - self.start_ns) // self.step_ns)
        if not steps or steps.start < 0 or steps.stop > len(self.bytes_per_second):
            raise ValueError("the traffic did not last for the whole phase")
        return steps

    def _share(self, steps: range, phase: Phase) -> float:
        return sum(self.bytes_per_second[steps.start : steps.stop]) / len(steps) / phase.bytes_per_second

    def share_reached(self, phase: Phase) -> float:
        """Of the rails' sum, in the second half of the phase."""
        steps = self._steps(phase)
        return self._share(steps[len(steps) // 2 :], phase)

    def seconds_to_settle(self, phase: Phase, share: float, window_seconds: float) -> float | None:
        """From the start of the phase to the moment after which every window has `share` of the rails' sum.

        None unless two whole windows follow that moment, since one good window at the end proves nothing.
        """
        steps = self._steps(phase)
        width = max(1, round(window_seconds * 1e9 / self.step_ns))
        starts = range(steps.start, steps.stop - width + 1)
        poor = [start for start in starts if self._share(range(start, start + width), phase) < share]
        settled = poor[-1] + 1 if poor else steps.start
        if settled + 2 * width > steps.stop:
            return None
        return (self.start_ns + settled * self.step_ns - phase.start_ns) / 1e9


def longest_stall_ms(report: Mapping[str, Any], start_ns: int, end_ns: int) -> int:
    """The longest time in which one rank completed no message, of those that touch this stretch."""
    step_ms: int = report["config"]["progress_ms"]
    stalls = [0]
    for rank in _receivers(report):
        busy = [rank["start_ns"] // 1_000_000 + i * step_ms for i, size in enumerate(rank["bytes_received"]) if size]
        stalls += [b - a for a, b in itertools.pairwise(busy) if b * 1_000_000 > start_ns and a * 1_000_000 < end_ns]
    return max(stalls)

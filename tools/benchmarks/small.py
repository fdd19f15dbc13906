"""What peer groups and the counters cost an all-to-all of small messages."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.cost import COUNTERS_OFF
from benchmarks.runner import Outcome, Runner
from support.rigs.session import Case, median_cell
from support.rigs.table import Cell, Side

RANKS = 4
# For each peer. `braid bench` rounds anything under 16 B down to nothing, as nccl-tests does.
SIZES = {"16B": 16, "4KiB": 4 << 10}
GROUPS_OFF = "BRAID_GROUPS=off"

Rig = Callable[[Side, str, Sequence[str]], Outcome]


def _tcp(runner: Runner, side: Side, arguments: str, variables: Sequence[str]) -> Outcome:
    return runner.tcp(side, RANKS, ["max"], arguments, variables)


def _pair_on_tcp(runner: Runner, side: Side, arguments: str, variables: Sequence[str]) -> Outcome:
    return runner.tcp(side, 2, ["max"], arguments, variables)


def _simulated(runner: Runner, side: Side, arguments: str, variables: Sequence[str]) -> Outcome:
    return runner.simulated(side, ["max"], f"--ranks {RANKS} {arguments}", ["SIMVERBS_REORDER_US=0", *variables])


class Comparison:
    """Each of Braid's turns is a run with the default and a run with a feature off."""

    def __init__(self, rig: Rig, arguments: str, off: str = GROUPS_OFF) -> None:
        self._rig = rig
        self._arguments = arguments
        self._off = off
        self._times_off: list[float] = []

    def _time(self, side: Side, *variables: str) -> float:
        return self._rig(side, self._arguments, variables).result("time_us")

    def measure(self, side: Side) -> Cell:
        if side == "stock":
            time = self._time(side)
            return Cell(f"{time:.1f} us", time)
        if len(self._times_off) % 2:  # so that neither always runs in the other's wake
            off, time = self._time(side, self._off), self._time(side)
        else:
            time, off = self._time(side), self._time(side, self._off)
        self._times_off.append(off)
        return Cell(f"{time:.1f} us", time, data={"values_off": self._times_off})

    def summarise(self, cells: Sequence[Cell]) -> Cell:
        cell = median_cell(cells)
        if cell.value and "values_off" in cell.data:
            off = statistics.median_low(self._times_off)
            cell.note = f"{cell.value / off - 1:+.1%} on {off:.1f} us with {self._off}, medians of {len(cells)}"
        return cell


def cases(runner: Runner, repeats: int) -> list[Case]:
    comparisons = {
        f"small/{rig_name}/{size_name}": Comparison(
            partial(rig, runner), f"-b {RANKS * size} -e {RANKS * size} -w 200 -n 3000"
        )
        for rig_name, rig in (("tcp", _tcp), ("simulated", _simulated))
        for size_name, size in SIZES.items()
    }
    found = [Case(name, one.measure, repeats=repeats, summarise=one.summarise) for name, one in comparisons.items()]
    counted = Comparison(partial(_pair_on_tcp, runner), "-b 2K -e 2K -w 1000 -n 30000", COUNTERS_OFF)
    return [*found, Case("watching/counters/tcp", counted.measure, ("braid",), repeats, counted.summarise)]

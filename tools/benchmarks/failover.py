"""Rails fail in the middle of an all-to-all and are repaired; and what failover costs when nothing fails."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import curve, small
from benchmarks.curve import Curve, Phase
from benchmarks.runner import Outcome, Runner, size_flags
from support.rigs import faults, job
from support.rigs.rates import Mix
from support.rigs.session import Case, Failed
from support.rigs.table import Cell, Side

TARGET_SHARE = 0.9
TARGET_BACK_SECONDS = 5
OFF = "BRAID_FAILOVER=off"


@dataclass(frozen=True)
class Script:
    """Host 2 loses rail 1, or all its rails. The rails are equal."""

    rig: str
    device: str
    mix: Mix
    ranks: int
    phase_seconds: tuple[float, float, float]  # before the fault, during it and after it
    window_seconds: float
    progress_ms: int
    action: str = "down"
    target_ms: int | None = None
    all_rails: bool = False
    flags: str = ""

    def measure(self, runner: Runner, _side: Side) -> Cell:
        before, during, _ = self.phase_seconds
        devices = [f"{self.device}{rail}" for rail in (range(len(self.mix.rates)) if self.all_rails else [1])]
        plan = faults.outage(before, before + during, 2, devices, self.action)
        # One connection a peer, on all rails: no unharmed one hides a stall, and no uneven pair feigns one.
        arguments = f"{size_flags(self.mix, self.ranks, self.window_seconds)} -w 0 --fuse --channels 1 {self.flags}"
        seconds = sum(self.phase_seconds) + 3 * self.window_seconds
        arguments += f" --timeout 20 --duration {seconds} --progress {self.progress_ms}"
        return self.judge(runner.disturbed(self.rig, self.ranks, self.mix.rates, arguments, plan))

    def judge(self, outcome: Outcome) -> Cell:
        events = job.read_timeline(outcome.output)

        def times(pattern: str) -> list[int]:
            found = [at for at, what in events if re.search(pattern, what)]
            if not found:
                raise Failed(f"nothing in the timeline says '{pattern}'")
            return found

        broken, repaired = times(f"^fault .* {self.action}$")[0], times("^fault .* restore$")[0]
        times(job.TO_TCP if self.all_rails else job.DOWN)
        before_ns = int(self.phase_seconds[0] * 1e9)
        end = repaired + int(self.phase_seconds[2] * 1e9)
        healthy = curve.longest_stall_ms(outcome.report, broken - before_ns // 2, broken - before_ns // 20)
        stall = curve.longest_stall_ms(outcome.report, broken, end)

        whole, rails = self.mix.bytes_per_second, len(self.mix.rates)
        throughput = Curve.from_report(outcome.report)
        share = throughput.share_reached(Phase(broken, repaired, whole if self.all_rails else whole - whole / rails))
        if self.all_rails:  # TCP is unshaped here, so throughput cannot show the return
            back: float | None = (times(job.BACK_ON_RDMA)[-1] - repaired) / 1e9
        else:
            back = throughput.seconds_to_settle(Phase(repaired, end, whole), TARGET_SHARE, self.window_seconds)

        misses = {
            f"{self.target_ms} ms": self.target_ms is not None and stall >= self.target_ms,
            f"{TARGET_SHARE:.0%}": not self.all_rails and share < TARGET_SHARE,
            f"{TARGET_BACK_SECONDS} s": back is None or back > TARGET_BACK_SECONDS,
        }
        missed = ", ".join(target for target, miss in misses.items() if miss)
        note = f"{healthy} ms when healthy" + (f"; MISSES {missed}" if missed else "")
        data: dict[str, object] = {"stall_ms": stall, "healthy_stall_ms": healthy, "share": share, "back_seconds": back}
        data["timeline"] = events
        text = f"{stall} ms, {share:.0%}, {'never' if back is None else f'{back:.2f} s'}"
        return Cell(text, stall, note=note, data=data)


TCP = Script("tcp", "rail", Mix(("200mbit",) * 3), 3, (2, 4, 7), window_seconds=0.5, progress_ms=2)
SIMULATED = replace(TCP, rig="simulated", device="sim")
SOFT_ROCE = Script("soft-roce", "rxe", Mix(("16mbit",) * 2), 2, (4, 10, 10), window_seconds=2, progress_ms=5)


def _scripts(base: Script, down_ms: int, silent_ms: int) -> dict[str, Script]:
    down, silent = replace(base, target_ms=down_ms), replace(base, action="lose", target_ms=silent_ms)
    scripts = {
        "down": down,
        "silent": silent,
        "silent-in": replace(silent, action="lose-in"),
        "silent-out": replace(silent, action="lose-out"),
        "one-way/down": replace(down, ranks=2, flags="--one-way"),
        "one-way/silent": replace(silent, ranks=2, flags="--one-way"),
    }
    if base is not SIMULATED:  # whose cables have only one end
        scripts["unplugged"] = replace(down, action="unplug")
    if base is not TCP:
        # With a third rank, the one on unshaped TCP would finish early, and its wait look like a stall.
        scripts["all-rdma/down"] = replace(down, ranks=2, all_rails=True, target_ms=None)
        scripts["all-rdma/silent"] = replace(silent, ranks=2, all_rails=True, target_ms=None)
    return scripts


def _undisturbed(runner: Runner, rig: str, side: Side, arguments: str, variables: Sequence[str]) -> Outcome:
    """Unshaped, so that the processor's time shows."""
    if rig == "tcp":
        return runner.tcp(side, 2, ["max", "max"], arguments, variables)
    variables = ["SIMVERBS_REORDER_US=0", "BRAID_TRANSPORT=auto", *variables]
    return runner.simulated(side, ["max", "max"], f"--ranks 2 {arguments}", variables)


def cases(runner: Runner, repeats: int) -> list[Case]:
    found = [
        Case(f"failover/{base.rig}/{name}", partial(script.measure, runner), ("braid",))
        for base, targets in ((TCP, (100, 300)), (SIMULATED, (100, 300)), (SOFT_ROCE, (2000, 2000)))
        for name, script in _scripts(base, *targets).items()
    ]
    for rig in ("tcp", "simulated"):
        for name, size, counts in (("throughput", 16 << 20, "-w 4 -n 100"), ("latency", 1 << 10, "-w 1000 -n 30000")):
            cost = small.Comparison(partial(_undisturbed, runner, rig), f"-b {2 * size} -e {2 * size} {counts}", OFF)
            found.append(Case(f"failover/cost/{rig}/{name}", cost.measure, ("braid",), repeats, cost.summarise))
    return found

"""The speed of PyTorch jobs at 4 ranks: mixture-of-experts and DDP steps, graph replays, and doing nothing."""

import argparse
import importlib.util
import json
import math
import re
import statistics
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from e2e.gpu import evidence, tuned
from e2e.gpu.cluster import Cluster
from e2e.gpu.evidence import Network
from e2e.gpu.tuned import Tuning
from support.rigs.contest import DEFAULT, Contest, Figures, Results, Spread, target
from support.rigs.rates import Mix
from support.rigs.session import Case, Failed, Session, Skipped
from support.rigs.table import Cell, Side

RANKS = 4
UNEVEN = ("4gbit", "2gbit", "1gbit", "1gbit")
EVEN = ("2gbit",) * 4
CAPPED_TUNINGS = (Tuning(4, 1), Tuning(2, 8))  # NCCL's own choices on Google's and Amazon's clouds
# The order of an all-reduce's additions follows the channels, which differ between the sides.
LOSS_TOLERANCE = 1e-3


def job_command(options: argparse.Namespace, framework: str, job: str) -> list[str | Path]:
    if options.python is None and importlib.util.find_spec(framework) is None:
        raise Skipped(f"{sys.executable} has no {framework}; see --python")
    return [options.python or sys.executable, Path(__file__).with_name(f"{job}_job.py")]


def loss_difference(losses: Sequence[float], reference: Sequence[float]) -> float:
    """The largest over the steps, as a share. Fails beyond what rounding explains."""
    for step, (loss, expected) in enumerate(zip(losses, reference, strict=True)):
        if not math.isclose(loss, expected, rel_tol=LOSS_TOLERANCE) or math.isinf(loss):
            raise Failed(f"the loss in step {step} is {loss}, but the first run had {expected}")
    return max(abs(loss / expected - 1) for loss, expected in zip(losses, reference, strict=True))


class WorkloadSuite:
    def __init__(self, session: Session, cluster: Cluster) -> None:
        self._session = session
        self._options = session.options
        self._cluster = cluster
        self._moe_runs: list[dict[str, Any]] = []
        self._idle_runs: list[list[list[float]]] = []  # each rank's share of a core and its threads

    def cases(self) -> list[Case]:
        uneven = partial(self._moe, UNEVEN)
        tunings = tuned.contenders(self._options.tuned or CAPPED_TUNINGS)
        contests = {
            "moe/uneven": Contest(uneven, {DEFAULT: ()}, "step", "ms", partial(self._describe_moe, 1.6)),
            "moe/capped": Contest(self._capped_moe, tunings, "step", "ms", partial(self._describe_moe, 1)),
            "ddp": Contest(self._ddp, {DEFAULT: ()}, "step", "ms", lambda results: results.spreads("for a rank")),
            "graph": Contest(self._graph, {DEFAULT: ()}, "16K/p50", "us"),
        }
        cases = [contest.case(f"speed/{name}", self._options.repeats) for name, contest in contests.items()]
        return [*cases, Case("speed/idle", self._idle, ("braid",), by_default=False)]

    def _run(self, side: Side, job: str, rates: Sequence[str], settings: Sequence[str], *flags: str) -> dict[str, Any]:
        network, command = Network(side, "tcp"), [*job_command(self._options, "torch", job), *flags]
        variables: Mapping[str, str] = dict(setting.split("=", 1) for setting in settings)
        output, seen = self._cluster.run(network, RANKS, rates, command, settings=variables)
        line = re.search(r"report: (\{.*\})", output)
        if not line:
            raise Failed("the job printed no report")
        report: dict[str, Any] = json.loads(line[1])
        evidence.check(network, seen, report["sent"])
        return report

    def _moe(self, rates: Sequence[str], side: Side, settings: Sequence[str]) -> Figures:
        report = self._run(side, "moe", rates, settings)
        report["difference"] = loss_difference(report["losses"], [*self._moe_runs, report][0]["losses"])
        self._moe_runs.append(report)
        steps = report["step_ms"]
        return {"step": statistics.median(steps), "fastest": min(steps), "slowest": max(steps)}

    def _capped_moe(self, side: Side, settings: Sequence[str]) -> Figures:
        cap: Mix = self._options.flow_cap
        preload = f"LD_PRELOAD={self._session.built('libflow-cap.so')}"
        return self._moe(["max"], side, [*settings, preload, f"FLOW_CAP_BYTES_PER_S={cap.bytes_per_second:.0f}"])

    def _describe_moe(self, wanted: float, results: Results) -> list[str]:
        last, difference = self._moe_runs[-1], max(run["difference"] for run in self._moe_runs)
        losses = last["losses"]
        lines = [
            *results.spreads("ms"),
            f"a rank sends {last['sent'] / RANKS / len(losses) / 1e6:.0f} MB a step; the busiest has "
            f"{last['busiest']:.2f}x the mean tokens; loss {losses[0]:.4f} to {losses[-1]:.4f}, "
            f"the same in all runs within {difference:.0e}",
        ]
        if results.complete:
            gain = 1 / results.ratio("step", results.stock)
            lines.append(f"Braid is {gain:.2f}x as fast as stock's best; {wanted:g}x: {target(gain >= wanted)}")
        return lines

    def _ddp(self, side: Side, settings: Sequence[str]) -> Figures:
        return dict(self._run(side, "ddp", EVEN, settings)["figures"])

    def _graph(self, side: Side, settings: Sequence[str]) -> Figures:
        report = self._run(side, "graph", ["max"], settings, *(["--idle"] if side == "braid" else []))
        if side == "braid":
            self._idle_runs.append(report["idle"])
        return dict(report["figures"])

    def _idle(self, side: Side) -> Cell:
        """From the runs of speed/graph, if there were any."""
        for _ in range(0 if self._idle_runs else self._options.repeats):
            self._graph(side, ())
        threads = [int(count) for run in self._idle_runs for _, count in run]
        if not min(threads):
            raise Failed("a rank has no thread named braid-*")
        percent = Spread([100 * max(share for share, _ in run) for run in self._idle_runs])
        note = f"of a core, in the busiest rank's {max(threads)} threads; under 1%: {target(percent.median < 1)}"
        return Cell(f"{percent}%", percent.median, note=note, data={"runs": self._idle_runs})

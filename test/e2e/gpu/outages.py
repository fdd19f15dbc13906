"""PyTorch jobs whose only near NIC flaps, or that make process groups while a rail is dead."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from e2e.gpu import disturbance, rounds
from e2e.gpu.cluster import ClusterSuite
from e2e.gpu.evidence import Network
from e2e.gpu.workloads import job_command
from support.rigs.faults import Fault, outage
from support.rigs.session import Case, Failed
from support.rigs.table import Cell, Side

FLAPS = [*outage(0.5, 2.5, 2, ["sim0"], "down"), *outage(4, 24, 2, ["sim0"], "down")]
FLAP_JOB_SECONDS = 30


class OutageSuite(ClusterSuite):
    def cases(self) -> list[Case]:
        measures = {
            "flap/full-gpu": partial(self._flap, 100, ["400mbit"]),
            "flap/to-tcp": partial(self._flap, 10_000, ["400mbit"]),
            "flap/to-far-nic": partial(self._flap, 10_000, ["400mbit"] * 2),
            "regroup/down": partial(self._regroup, "down"),
            "regroup/silent": partial(self._regroup, "lose"),
        }
        return [Case(f"outage/{name}", measure, ("braid",)) for name, measure in measures.items()]

    def _run(
        self, network: Network, rates: Sequence[str], plan: Sequence[Fault], settings: Mapping[str, str], *words: str
    ) -> tuple[dict[str, Any], Sequence[str]]:
        command = [*job_command(self._options, "torch", "outage"), *words]
        faults = disturbance.Plan(plan, after_first_round=True)
        output, seen = self._cluster.run(network, 2, rates, command, mps=False, settings=settings, faults=faults)
        report = re.search(r"report: (\{.*\})", output)
        if not report or output.count(" fault ") < len(plan):
            raise Failed("the job printed no report, or ended before its faults")
        return json.loads(report[1]), seen.logs

    def _flap(self, free_mb: int, rates: Sequence[str], _side: Side) -> Cell:
        settings = {rounds.SECONDS: str(FLAP_JOB_SECONDS), "CUDA_DEVICE_MAX_CONNECTIONS": "1", "SIMVERBS_FAR": "1"}
        network = Network("braid", "verbs", gpudirect=True)
        report, logs = self._run(network, rates, FLAPS, settings, "flap", str(free_mb))
        if not all("GDRDMA" in log for log in logs) or "rail sim0:1 is down" not in logs[1]:
            raise Failed("the job did not use GPUDirect, or missed the flaps")
        note = "longest stall {:.1f} s; free MB: {} at first, {} at least, {} at the end"
        return Cell("right values", note=note.format(report["stall_s"], *report["free_mb"]), data=report)

    def _regroup(self, action: str, _side: Side) -> Cell:
        report, _ = self._run(Network("braid", "tcp"), ["max"] * 2, [Fault(0, 2, "rail1", action)], {}, "regroup")
        note = f"a group, and {report['before_s']:.2f} s with both rails; the slowest took {report['worst_s']:.2f} s"
        return Cell(f"{report['after_s']:.2f} s", note=note, data=report)

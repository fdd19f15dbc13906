"""Whether a job under real NCCL names a port that runs at a fifth of its rate, and no other."""

import re
from functools import partial

from e2e.gpu import disturbance
from e2e.gpu.cluster import ClusterSuite
from e2e.gpu.evidence import Network
from e2e.gpu.perf import MIB, Perf, run_perf
from support.rigs.faults import Fault
from support.rigs.session import Case, Failed
from support.rigs.table import Cell, Side

SLOW = Fault(0, 2, "rail1", "slow")
# Each job takes about 16 s, and a finding 9.
JOBS = {"alltoall": ("alltoall", 22, [SLOW]), "all_reduce": ("all_reduce", 11, [SLOW]), "none": ("all_reduce", 18, [])}


class SlowPortSuite(ClusterSuite):
    def cases(self) -> list[Case]:
        return [Case(f"slow-port/{name}", partial(self._run, *job), ("braid",)) for name, job in JOBS.items()]

    def _run(self, program: str, iterations: int, faults: list[Fault], _side: Side) -> Cell:
        plan = disturbance.Plan(faults) if faults else None
        perf = Perf(program, 4, 64 * MIB, 64 * MIB, ("1gbit",) * 2, iterations=iterations, plan=plan)
        logs = run_perf(self._options, self._cluster, Network("braid", "tcp"), perf).logs
        named = {f"{rail}@h{host}" for host, log in enumerate(logs, 1) for rail in re.findall(r"(\w+) is slow:", log)}
        verdict = f"named {', '.join(sorted(named)) or 'none'}"
        if named != {f"{fault.device}@h{fault.host}" for fault in faults}:
            raise Failed(verdict)
        return Cell(verdict)

"""One run of an nccl-tests program on the test hosts, with its values and its path checked."""

import argparse
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from e2e.gpu import disturbance, evidence, nccl_tests
from e2e.gpu.cluster import Cluster
from e2e.gpu.evidence import Network
from support.rigs.session import Failed, confine

KIB, MIB = 1 << 10, 1 << 20
ONE_QUEUE = "CUDA_DEVICE_MAX_CONNECTIONS=1"  # a copy that staging makes could then wait behind NCCL's kernel


@dataclass(frozen=True)
class Perf:
    """One run of an nccl-tests program, from `smallest` to `largest` bytes in steps of `factor`."""

    program: str
    ranks: int
    smallest: int
    largest: int
    rates: Sequence[str] = ("max", "max")
    warmups: int = 1
    iterations: int = 1
    mps: bool = True
    factor: int = 2
    queue: str | None = None  # of the rails' shapers
    checks: int = 1  # further iterations, each with new values that are checked
    settings: tuple[str, ...] = ()  # NAME=VALUE
    faults: bool = False
    plan: disturbance.Plan | None = None  # in place of the usual faults
    cores: int | None = None  # that all the ranks share
    options: str = ""  # further ones of the program's

    @property
    def sizes(self) -> list[int]:
        sizes = (self.smallest * self.factor**step for step in itertools.count())
        return list(itertools.takewhile(lambda size: size <= self.largest, sizes))

    def bus_bytes_per_second(self, line: nccl_tests.Line) -> float:
        return line.size * nccl_tests.CROSSINGS[self.program](self.ranks) / self.ranks / line.microseconds * 1e6


@dataclass(frozen=True)
class Outcome:
    lines: Sequence[nccl_tests.Line]
    switch: dict[str, int]
    payload: int
    data: dict[str, object]
    logs: Sequence[str]

    @property
    def last(self) -> nccl_tests.Line:
        return self.lines[-1]


def run_perf(options: argparse.Namespace, cluster: Cluster, network: Network, perf: Perf) -> Outcome:
    program = nccl_tests.find(options.nccl_tests, perf.program)
    # -a 3 reports the slowest rank. -T aborts a stuck operation, which ends its kernel more gently than a signal.
    arguments = f"-b {perf.smallest} -e {perf.largest} -f {perf.factor} -w {perf.warmups} -n {perf.iterations}"
    arguments += f" -c {perf.checks} -a 3 {perf.options}"
    command: list[str | Path] = [program, *arguments.split(), "-T", str(max(1, options.timeout // 2))]
    if perf.cores:
        command = [*confine(perf.cores), *command]
    settings = dict(setting.split("=") for setting in perf.settings)
    output, seen = cluster.run(
        network,
        perf.ranks,
        perf.rates,
        command,
        mps=perf.mps,
        queue=perf.queue,
        settings=settings,
        faults=disturbance.cycle(network) if perf.faults else perf.plan,
    )
    if not re.search(rf"Rank +{perf.ranks - 1} ", output):
        raise Failed(f"{program.name} did not join {perf.ranks} ranks; build nccl-tests with MPI=1")
    lines = nccl_tests.read_table(output, perf.sizes)
    payload = nccl_tests.least_payload(perf.program, perf.ranks, lines, perf.iterations, perf.checks)
    data = evidence.check(network, seen, payload)
    if perf.faults:
        data["faults"] = disturbance.check(network, seen.logs)
    data["microseconds"] = {line.size: line.microseconds for line in lines}
    data["nccl"] = "".join(re.findall(r"NCCL version (\S+)", seen.logs[0])[:1])
    return Outcome(lines, seen.switch, payload, data, seen.logs)

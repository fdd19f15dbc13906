"""Runs nccl-tests, PyTorch and JAX with several ranks on one GPU, stock NCCL beside Braid.

Every run must give the right values, and its counters must show that the expected transport carried the bytes.
"""

import argparse
import itertools
import math
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from e2e.gpu import (
    collectives,
    disturbance,
    evidence,
    mps,
    nccl_tests,
    offload,
    one_sided,
    rounds,
    routing,
    sweeps,
    wheel,
)
from e2e.gpu.cluster import Cluster
from e2e.gpu.evidence import Network
from e2e.gpu.outages import OutageSuite
from e2e.gpu.perf import KIB, MIB, ONE_QUEUE, Outcome, Perf, run_perf
from e2e.gpu.slow_ports import SlowPortSuite
from e2e.gpu.tuning import TunerSuite
from e2e.gpu.workloads import WorkloadSuite, job_command
from support.rigs import mixes
from support.rigs.rates import Mix
from support.rigs.session import (
    RIGS,
    Case,
    Failed,
    Session,
    Skipped,
    absolute,
    add_options,
    choose,
    last_line,
    median_and_worst_share,
    positive,
)
from support.rigs.table import Cell, Side, amount, shares

MIXES = ["4gbit,2gbit,1gbit,1gbit", "2gbit,2gbit,2gbit,2gbit", "6gbit,1gbit,1gbit", "5gbit,250mbit"]
INCAST_RAIL = Mix(("300mbit",))
# nccl-tests rounds each peer's share down to 16 B, so a size of a few bytes would send nothing.
SMALL_SIZES = {"256B": 256, "4KiB": 4 * KIB, "64KiB": 64 * KIB, "1MiB": MIB}

NETWORKS = {
    "tcp": Network("braid", "tcp"),
    "verbs": Network("braid", "verbs"),
    "v8": Network("braid", "tcp", v8_only=True),
    "stock-ib": Network("stock", "verbs"),
    "gpudirect": Network("braid", "verbs", gpudirect=True),
}


class Suite:
    def __init__(self, options: argparse.Namespace, cluster: Cluster) -> None:
        self._options = options
        self._cluster = cluster
        self._perf = partial(run_perf, options, cluster)
        self._shared_runs: dict[tuple[Perf, Side], list[Outcome]] = defaultdict(list)

    def cases(self) -> list[Case]:
        cases = [
            self._check(f"smoke/{name}", net, Perf("alltoall", 2, 8, MIB, mps=False)) for name, net in NETWORKS.items()
        ]
        for name, network in NETWORKS.items():
            for ranks in (2,) if network.gpudirect else (2, 4, 8) if network.side == "braid" else (4,):
                for program in nccl_tests.CROSSINGS:
                    perf = Perf(program, ranks, 8, (16 if network.gpudirect else 256) * MIB)
                    cases.append(self._check(f"check/{name}/{program}/{ranks}", network, perf))
        for framework in ("torch", "jax"):
            cases.append(Case(f"{framework}/tcp", partial(self._framework, framework, NETWORKS["tcp"])))
            cases.append(
                Case(f"{framework}/verbs", partial(self._framework, framework, NETWORKS["verbs"]), sides=("braid",))
            )
        for name in ("tcp", "verbs", "gpudirect"):
            cases += self._fault_cases(name, NETWORKS[name])
        for mix in self._options.rails or map(Mix.parse, MIXES):
            cases.append(Case(f"rails/{mix.name}", partial(self._share_of_rails, mix)))
        cases.append(mixes.case("mixes", 8000, self._share_of_rails))
        cases.append(Case("one-rail/128MiB", self._bandwidth, repeats=self._options.repeats))
        cases.append(Case("one-rail/4KiB", self._latency, repeats=self._options.repeats))
        cases.append(Case("incast", self._incast, repeats=self._options.repeats, summarise=median_and_worst_share))
        for ranks in (4, 8):
            small = Perf("alltoall", ranks, 256, MIB, ("max",), warmups=20, iterations=200, factor=16)
            cases += [self._many_peers(name, small, size) for name, size in SMALL_SIZES.items()]
            large = Perf("alltoall", ranks, 128 * MIB, 128 * MIB, ("max",), warmups=2, iterations=5)
            cases.append(self._many_peers("128MiB", large, large.largest))
        return cases

    def _check(self, name: str, network: Network, perf: Perf) -> Case:
        def measure(_: Side) -> Cell:
            outcome = self._perf(network, perf)
            speed = f", {perf.bus_bytes_per_second(outcome.last) / 1e9:.2f} GB/s" if perf.mps else ""
            note = f"counted over {amount(outcome.payload)} on {network.transport}"
            return Cell(f"0 wrong{speed}", note=note, data=outcome.data)

        return Case(name, measure, sides=(network.side,))

    def _fault_cases(self, name: str, network: Network) -> list[Case]:
        programs: dict[str, tuple[str, ...]] = {"alltoall": ("alltoall",)}
        for protocol in ("Simple", "LL", "LL128") if network.gpudirect else ("Simple", "LL"):
            programs[f"all_reduce-{protocol}"] = ("all_reduce", f"NCCL_PROTO={protocol}")
        if network.gpudirect:
            programs |= {f"one-queue/{label}": (*programs[label], ONE_QUEUE) for label in ("alltoall", "all_reduce-LL")}
        measures: dict[str, Callable[[Side], Cell]] = {
            label: partial(self._perf_under_faults, network, words[0], words[1:]) for label, words in programs.items()
        }
        measures |= {label: partial(self._framework, label, network, faults=True) for label in ("torch", "jax")}
        return [Case(f"faults/{name}/{label}", measure, ("braid",)) for label, measure in measures.items()]

    def _perf_under_faults(self, network: Network, program: str, settings: tuple[str, ...], _side: Side) -> Cell:
        ranks, rails, size = disturbance.ranks(network), disturbance.rails(network), 4 * MIB
        # Half of what LL sends is flags. Each check runs out of place and in place.
        passes = 4 if "NCCL_PROTO=LL" in settings else 2
        check_seconds = passes * size * nccl_tests.CROSSINGS[program](ranks) / ranks / rails.bytes_per_second
        checks = math.ceil(self._options.fault_seconds / check_seconds)
        perf = Perf(program, ranks, size, size, rails.rates, warmups=0, checks=checks, settings=settings, faults=True)
        outcome = self._perf(network, perf)
        return Cell(f"0 wrong in {checks}", note=str(outcome.data["faults"]), data=outcome.data)

    def _framework(self, name: str, braid: Network, side: Side, *, faults: bool = False) -> Cell:
        network = replace(braid, side=side)
        ranks = disturbance.ranks(network)
        command = job_command(self._options, name, name)
        rates = disturbance.rails(network).rates if faults else ("max", "max")
        settings = {rounds.SECONDS: str(self._options.fault_seconds)} if faults else {}
        plan = disturbance.cycle(network, after_first_round=True) if faults else None
        output, seen = self._cluster.run(network, ranks, rates, command, settings=settings, faults=plan)
        sent = dict(re.findall(r"rank (\d+) is right, and sent (\d+) bytes", output))
        if len(sent) != ranks:
            raise Failed(f"{len(sent)} of {ranks} ranks finished")
        payload = sum(map(int, sent.values()))
        data = evidence.check(network, seen, payload)
        if faults:
            return Cell("as if undisturbed", note=disturbance.check(network, seen.logs), data=data)
        return Cell("right values", note=f"counted over {amount(payload)} on {network.transport}", data=data)

    def _share_of_rails(self, mix: Mix, side: Side) -> Cell:
        perf = Perf("alltoall", 4, 64 * MIB, 64 * MIB, mix.rates, warmups=3, iterations=5)
        outcome = self._perf(Network(side, "tcp"), perf)
        speed = perf.bus_bytes_per_second(outcome.last)
        share = speed / mix.bytes_per_second
        rails = shares(outcome.switch[f"rail{rail}"] for rail in range(len(mix.rates)))
        note = f"{side} {rails}, mgmt {amount(outcome.switch['mgmt'])}"
        return Cell(f"{share:.1%} ({speed / 1e9:.3f} GB/s)", share, note=note, data=outcome.data)

    def _bandwidth(self, side: Side) -> Cell:
        perf = Perf("alltoall", 2, 128 * MIB, 128 * MIB, ("max",), warmups=3, iterations=10)
        outcome = self._perf(Network(side, "tcp"), perf)
        speed = perf.bus_bytes_per_second(outcome.last) / 1e9
        return Cell(f"{speed:.2f} GB/s", speed, note=f"median of {self._options.repeats}", data=outcome.data)

    def _latency(self, side: Side) -> Cell:
        perf = Perf("alltoall", 2, 4 * KIB, 4 * KIB, ("max",), warmups=500, iterations=3000)
        outcome = self._perf(Network(side, "tcp"), perf)
        time = outcome.last.microseconds
        return Cell(f"{time:.1f} us", time, note=f"median of {self._options.repeats}", data=outcome.data)

    def _incast(self, side: Side) -> Cell:
        perf = Perf("alltoall", 6, 24 * MIB, 24 * MIB, INCAST_RAIL.rates, iterations=3, queue="1ms")
        outcome = self._perf(Network(side, "tcp"), perf)
        share = perf.bus_bytes_per_second(outcome.last) / INCAST_RAIL.bytes_per_second
        return Cell(f"{share:.1%}", share, note=f"of line rate, median of {self._options.repeats}", data=outcome.data)

    def _many_peers(self, name: str, perf: Perf, size: int) -> Case:
        """The cases of one `perf` share its runs: the first to need a further run makes it."""
        turns: dict[Side, Iterator[int]] = defaultdict(itertools.count)

        def measure(side: Side) -> Cell:
            runs, turn = self._shared_runs[perf, side], next(turns[side])
            if turn == len(runs):
                runs.append(self._perf(Network(side, "tcp"), perf))
            line = runs[turn].lines[perf.sizes.index(size)]
            time = line.microseconds
            text = (
                f"{time:.1f} us"
                if size < MIB
                else f"{time / 1e3:.2f} ms, {perf.bus_bytes_per_second(line) / 1e9:.2f} GB/s"
            )
            return Cell(text, time, note=f"median of {self._options.repeats}", data=dict(runs[turn].data))

        return Case(f"many-peers/{perf.ranks}/{name}", measure, repeats=self._options.repeats)


def nccl_folder(text: str) -> Path:
    folders = [absolute(text)]
    if text == "pip":
        folders = [Path(entry, "nvidia/nccl/lib") for entry in sys.path]
    for folder in folders:
        if (folder / "libnccl.so.2").exists():
            return folder
    raise argparse.ArgumentTypeError(f"no libnccl.so.2 in {text!r}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="test/e2e/gpu/compare", description=__doc__)
    add_options(parser, timeout=90, budget=1800)
    add = parser.add_argument
    add("--nccl-tests", type=absolute, metavar="DIR", help="the programs of nccl-tests, built with MPI=1")
    add("--nccl", type=nccl_folder, metavar="DIR", help="holds the libnccl.so.2 to use; 'pip' finds PyTorch's")
    add("--python", metavar="PATH", help="an interpreter that has PyTorch and JAX (default: this one)")
    add("--rails", type=Mix.parse, action="append", metavar="RATES", help="replace the mixes, as in 4gbit,1gbit")
    add("--repeats", type=positive, default=5, metavar="N", help="runs for each median (default: %(default)s)")
    add(
        "--fault-seconds",
        type=positive,
        default=7,
        metavar="N",
        help="of traffic on whole rails (default: %(default)s)",
    )
    add("--no-mps", action="store_true", help="let the ranks take turns on the GPU; timings then mean little")
    add("--flow-cap", type=Mix.parse, default="1gbit", metavar="RATE", help="in moe/capped (default: %(default)s)")
    sweeps.add_options(parser)
    wheel.add_options(parser)
    collectives.add_options(parser)
    offload.add_options(parser)
    one_sided.add_options(parser)
    routing.add_options(parser)
    return parser.parse_intermixed_args()


def survey(session: Session) -> None:
    """Stops at once if no case could run, and notes what the figures are from."""
    options = session.options
    plugin = options.build / "libnccl-net-braid.so"
    for path, what in ((plugin, "--build"), (options.nccl_tests, "--nccl-tests"), (options.wheel, "--wheel")):
        if path is not None and not path.exists():
            sys.exit(f"there is no {path}; check {what}")
    for tool, advice in (("nvidia-smi", "this needs an NVIDIA GPU"), ("mpirun", "install openmpi-bin")):
        if shutil.which(tool) is None:
            sys.exit(f"there is no {tool}; {advice}")
    if not options.no_mps and shutil.which(mps.CONTROL) is None:
        sys.exit(f"there is no {mps.CONTROL}; add it to PATH, or give --no-mps")
    try:
        status, output = session.execute([RIGS / "hosts", "2", "1gbit", "bash", "-c", "$MPIRUN true"])
        if status != 0:
            raise Failed(last_line(output))
        _, gpu = session.execute(["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    except (Failed, Skipped) as reason:
        sys.exit(f"cannot start ranks on the test hosts: {reason}")
    session.facts["GPU"] = f"{last_line(gpu)}; {'no ' if options.no_mps else ''}MPS"
    session.facts["Host"] = f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}"


def main() -> int:
    options = parse_options()
    session = Session(options)
    cluster = Cluster(session, options.nccl)
    cases = Suite(options, cluster).cases() + TunerSuite(session, cluster).cases()
    cases += wheel.WheelSuite(session, cluster).cases() + collectives.CollectiveSuite(session, cluster).cases()
    cases += offload.OffloadSuite(session, cluster).cases() + routing.RoutingSuite(session, cluster).cases()
    cases += OutageSuite(session, cluster).cases() + one_sided.OneSidedSuite(session, cluster).cases()
    cases += SlowPortSuite(session, cluster).cases()
    cases = choose(cases + sweeps.cases(session, cluster) + WorkloadSuite(session, cluster).cases(), options)
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0
    survey(session)
    try:
        return session.run(cases)
    finally:
        cluster.mps.stop()


if __name__ == "__main__":
    sys.exit(main())

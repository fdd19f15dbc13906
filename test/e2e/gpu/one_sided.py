"""NCCL's one-sided traffic on Braid: kernels that put and signal through GIN, and the all-to-all that takes no SM."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from e2e.gpu import disturbance, evidence
from e2e.gpu.cluster import ClusterSuite
from e2e.gpu.collectives import report_of
from e2e.gpu.evidence import Network
from e2e.gpu.perf import KIB, MIB, ONE_QUEUE, Perf, run_perf
from support.rigs.contest import DEFAULT, Contest, Figures, size_name
from support.rigs.rates import Mix
from support.rigs.session import Case, Failed, Skipped, absolute, last_line, positive
from support.rigs.table import Cell, Side, amount

MODES = {"gin": "-R 2 -D 3", "host": "-R 2 -x 2"}
TCP = Network("braid", "tcp", one_sided=True)
NETWORKS = {"tcp": TCP, "gpudirect": Network("braid", "verbs", gpudirect=True, one_sided=True)}
UNEVEN = Mix(("4gbit", "2gbit", "1gbit", "1gbit"))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ep-test", type=absolute, metavar="FILE", help="NCCL EP's ep_test, built with MPI=1")
    parser.add_argument(
        "--signals", type=positive, default=10**7, metavar="N", help="of one-sided/signals (10 million)"
    )


class OneSidedSuite(ClusterSuite):
    def cases(self) -> list[Case]:
        measures: dict[str, Callable[[Side], Cell]] = {
            "copies/default": partial(self._copies, ()),
            "copies/one-queue": partial(self._copies, (ONE_QUEUE,)),
            "ep": self._ep,
        }
        for name, network in NETWORKS.items():
            measures[f"signals/{name}"] = partial(self._signals, network)
        contests = []
        for mode, options in MODES.items():
            perf = Perf("alltoall", 2, 8, 256 * MIB, options=options)
            for name, network in NETWORKS.items():
                for ranks in (2, 4, 8):
                    measures[f"check/{mode}/{name}/{ranks}"] = partial(self._check, network, replace(perf, ranks=ranks))
                graph = replace(perf, ranks=4, largest=16 * MIB, factor=8, options=f"{options} -G 2")
                measures[f"graph/{mode}/{name}"] = partial(self._check, network, graph)
                measures[f"faults/{mode}/{name}"] = partial(self._faults, network, perf)
            one_queue = replace(perf, largest=16 * MIB, factor=8, iterations=20, mps=False)
            measures[f"one-queue/{mode}"] = partial(self._check, TCP, replace(one_queue, settings=(ONE_QUEUE,)))
            measures[f"rails/{mode}"] = partial(self._rails, perf)
            for ranks in (2, 4):
                timed = replace(perf, ranks=ranks, smallest=4 * KIB, factor=4, largest=64 * MIB, rates=("max",))
                contest = Contest(partial(self._time, timed), {DEFAULT: ()}, size_name(timed.largest), "us")
                contests.append(contest.case(f"one-sided/speed/{mode}/{ranks}", self._options.repeats))
        return [
            Case(f"one-sided/{name}", one, ("braid",), by_default=False) for name, one in measures.items()
        ] + contests

    def _check(self, network: Network, perf: Perf, _side: Side) -> Cell:
        outcome = run_perf(self._options, self._cluster, network, perf)
        return Cell("0 wrong", note=f"counted over {amount(outcome.payload)} on {network.transport}", data=outcome.data)

    def _faults(self, network: Network, perf: Perf, _side: Side) -> Cell:
        ranks, rails, size = disturbance.ranks(network), disturbance.rails(network), 4 * MIB
        rate = rails.bytes_per_second / (len(rails.rates) if network.gpudirect else 1)  # a group keeps to its NIC
        checks = math.ceil(self._options.fault_seconds * rate / (2 * size * (ranks - 1) / ranks))
        perf = replace(perf, ranks=ranks, smallest=size, largest=size, rates=rails.rates, checks=checks, faults=True)
        outcome = run_perf(self._options, self._cluster, network, perf)
        return Cell(f"0 wrong in {checks}", note=str(outcome.data["faults"]), data=outcome.data)

    def _rails(self, perf: Perf, _side: Side) -> Cell:
        perf = replace(perf, ranks=4, smallest=16 * MIB, largest=64 * MIB, factor=4, rates=UNEVEN.rates)
        outcome = run_perf(self._options, self._cluster, TCP, replace(perf, warmups=5, iterations=5))
        shares = {line.size: perf.bus_bytes_per_second(line) / UNEVEN.bytes_per_second for line in outcome.lines}
        note = ", ".join(f"{share:.1%} at {size_name(size)}" for size, share in shares.items())
        return Cell(f"{min(shares.values()):.1%}", min(shares.values()), note=note, data=outcome.data)

    def _time(self, perf: Perf, side: Side, _settings: Sequence[str]) -> Figures:
        """Stock has no one-sided path here, so it runs its sends and receives."""
        network, perf = (TCP, perf) if side == "braid" else (Network("stock", "tcp"), replace(perf, options=""))
        outcome = run_perf(self._options, self._cluster, network, replace(perf, warmups=3, iterations=12))
        return {size_name(line.size): line.microseconds for line in outcome.lines}

    def _signals(self, network: Network, _side: Side) -> Cell:
        command = [self._cuda_program("signal-job"), str(self._options.signals)]
        ranks, rates, faults = disturbance.ranks(network), disturbance.rails(network).rates, disturbance.cycle(network)
        output, seen = self._cluster.run(network, ranks, rates, command, faults=faults)
        report = report_of(output)
        if report["stale"] or report["wrong_sums"]:
            raise Failed(f"{report['stale']} stale words, and {report['wrong_sums']} wrong sums")
        evidence.check(network, seen, report["bytes"] * (ranks - 1) // ranks)
        note = f"{report['signals']} signals in {report['seconds']} s; {disturbance.check(network, seen.logs)}"
        return Cell("0 stale", note=note, data=report)

    def _copies(self, settings: Sequence[str], _side: Side) -> Cell:
        command = [self._cuda_program("window-job"), self._options.build / "libnccl-net-braid.so"]
        output, _ = self._cluster.run(
            TCP, 1, ("max",), command, mps=False, settings=dict(one.split("=") for one in settings)
        )
        report = report_of(output)
        details = [f"{name} B: {time:.0f} us" for name, time in report.items()]
        return Cell(
            f"{report['alone/7168']:.0f} us", note="a put of 7 KiB and its signal", data=report, details=details
        )

    def _ep(self, _side: Side) -> Cell:
        """Each rank's kernel wants all of the GPU, so they must take turns on it."""
        if self._options.ep_test is None:
            raise Skipped("give --ep-test")
        output, seen = self._cluster.run(TCP, 4, ("max",), [self._options.ep_test], mps=False)
        if output.count("Dispatch flow passed") != 4 or output.count("Combine verification PASSED") != 4:
            raise Failed(last_line(output))
        evidence.check(TCP, seen, 1)
        return Cell("passes")

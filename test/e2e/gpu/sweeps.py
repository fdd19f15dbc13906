"""nccl-tests over all sizes on one unshaped TCP rail: Braid against stock's default, its best tuning and plain TCP."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from e2e.gpu import nccl_tests, tuned
from e2e.gpu.cluster import Cluster
from e2e.gpu.evidence import Network
from e2e.gpu.limit import Limit
from e2e.gpu.perf import KIB, MIB, Perf, run_perf
from e2e.gpu.tuned import Tuning, parse_size
from support.rigs.contest import BRAID, DEFAULT, Contest, Figures, Results, Spread, size_name, target
from support.rigs.session import Case, Failed, Session, Skipped, positive
from support.rigs.table import Side

HOSTS = (2, 4, 8)
LARGE = 128 * MIB
# The chunk is only for sends and receives, so with no threads an all-reduce would repeat the default.
TUNINGS = {"alltoall": (Tuning(4, 1), Tuning(2, 1), Tuning(0, 1)), "all_reduce": (Tuning(4, 1), Tuning(2, 1))}

Band = tuple[int, int, int]  # the first size, the last, and the timed iterations


def _band(text: str) -> Band:
    parts = text.split(":")
    if len(parts) != 3 or parse_size(parts[0]) > parse_size(parts[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not FIRST:LAST:ITERATIONS, as in 8:256M:5")
    return parse_size(parts[0]), parse_size(parts[1]), positive(parts[2])


def add_options(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, action="append")
    add("--tuned", type=Tuning.parse, metavar="THREADS,SOCKETS,CHUNK", help="replace stock's tunings, as in 4,1,512K")
    add("--sweep", type=_band, metavar="FIRST:LAST:ITERATIONS", help="replace the runs of a sweep, as in 8:256M:5")


def large_verdict(results: Results, program: str, hosts: int, limit: Callable[[], float]) -> list[str]:
    figure = size_name(LARGE)
    if figure not in results.figures:
        return []

    def speed(contender: str) -> Spread:
        sent = LARGE * nccl_tests.CROSSINGS[program](hosts) / hosts
        return Spread([sent / time / 1e3 for time in results.of(contender, figure).values])

    lines = [f"{figure}, GB/s sent by a host: " + "; ".join(f"{name} {speed(name)}" for name in results.runs)]
    if not results.complete:
        return lines
    over_default, over_tuned = (1 / results.ratio(figure, rivals) for rivals in ([DEFAULT], results.tuned))
    try:
        share = speed(BRAID).median / limit()
        of_limit = f"{share:.0%} of the limit of {limit():.2f}"
    except (Failed, Skipped) as reason:
        share, of_limit = 0, f"no limit ({reason})"
    line = f"Braid is {over_default:.2f}x default, {over_tuned:.2f}x tuned, {of_limit}; "
    line += f"1.25x tuned or 90%: {target(over_tuned >= 1.25 or share >= 0.9)}"
    return [*lines, line + (f"; 3x default: {target(over_default >= 3)}" if hosts == 2 else "")]


def _describe_sweep(program: str, hosts: int, limit: Limit, results: Results) -> list[str]:
    return results.curves("us") + large_verdict(results, program, hosts, limit.gigabytes_per_second) + results.verdict()


def cases(session: Session, cluster: Cluster) -> list[Case]:
    options = session.options

    def run(perfs: Sequence[Perf], side: Side, settings: Sequence[str]) -> Figures:
        network = Network(side, "tcp")
        outcomes = [run_perf(options, cluster, network, replace(perf, settings=tuple(settings))) for perf in perfs]
        # An all-to-all of under 16 B for each peer is rounded down to nothing.
        return {size_name(line.size): line.microseconds for one in outcomes for line in one.lines if line.size}

    limits = {hosts: Limit(session, hosts) for hosts in HOSTS}
    found = [Case(f"speed/limit/{n}", limit.measure, ("stock",), by_default=False) for n, limit in limits.items()]
    for program, tunings in TUNINGS.items():
        contenders = {DEFAULT: (), **tuned.contenders(options.tuned or tunings)}
        for hosts, limit in limits.items():
            bands = options.sweep or [(8, 512 * KIB, 400 // hosts), (MIB, 256 * MIB, 2 + 8 // hosts)]
            perfs = [Perf(program, hosts, first, last, ("max",), max(1, n // 5), n) for first, last, n in bands]
            describe = partial(_describe_sweep, program, hosts, limit)
            contest = Contest(partial(run, perfs), contenders, size_name(LARGE), "us", describe)
            found.append(contest.case(f"speed/{program}/{hosts}", options.repeats))
    for program in TUNINGS:
        perf = Perf(program, 8, 4 * KIB, 16 * MIB, ("max",), iterations=10, factor=16, cores=8)
        contest = Contest(partial(run, [perf]), {DEFAULT: ()}, size_name(perf.largest), "us")
        found.append(contest.case(f"speed/confined/{program}", options.repeats))
    return found

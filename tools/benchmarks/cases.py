"""Runs `braid bench` on the rigs with no GPU, through NCCL's own transports and through Braid."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks import cost, distance, failover, incast, lean, recovery, small, soak
from benchmarks.runner import Outcome, Runner, size_flags
from support.rigs import mixes
from support.rigs.rates import Mix
from support.rigs.session import Case, Session, absolute, add_options, choose, positive
from support.rigs.table import Cell, Side, shares

SOFT_ROCE_MIXES = ["32mbit,16mbit,8mbit,8mbit", "16mbit,16mbit,16mbit,16mbit", "48mbit,8mbit,8mbit", "40mbit,2mbit"]
# Slow enough for two cores to fill them.
HOST_MIXES = [
    "400mbit,200mbit,100mbit,100mbit",
    "200mbit,200mbit,200mbit,200mbit",
    "600mbit,100mbit,100mbit",
    "500mbit,25mbit",
]
SATURATED_RAIL = Mix(("1gbit",))


def workload(mix: Mix, ranks: int, seconds: float) -> str:
    return f"{size_flags(mix, ranks, seconds)} -w 1 -n 3"


class Suite:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._runner = Runner(session)
        self._options = session.options
        self._saturated_runs: dict[tuple[int, Side], Outcome] = {}

    def cases(self) -> list[Case]:
        cases = []
        for name, run, usual in (
            ("soft-roce", self._soft_roce, SOFT_ROCE_MIXES),
            ("simulated", self._simulated, HOST_MIXES),
            ("tcp", self._tcp, HOST_MIXES),
        ):
            for mix in self._options.rails or map(Mix.parse, usual):
                cases.append(Case(f"rails/{name}/{mix.name}", partial(self._share_of_rails, run, mix)))
        cases.append(mixes.case("mixes/tcp", 1500, partial(self._share_of_rails, self._tcp)))
        for window in (8, 2):
            cases.append(Case(f"batching/{window}/throughput", partial(self._throughput, window)))
            cases.append(Case(f"batching/{window}/doorbells", partial(self._doorbells, window)))
            cases.append(Case(f"batching/{window}/completions", partial(self._completions, window)))
        repeats = self._options.repeats
        cases.append(Case("batching/lone/default", partial(self._lone, []), repeats=repeats))
        cases.append(Case("batching/lone/off", partial(self._lone, ["BRAID_BATCH=1"]), ("braid",), repeats))
        return (
            cases
            + incast.cases(self._runner, repeats)
            + distance.cases(self._runner, repeats)
            + recovery.cases(self._runner)
            + small.cases(self._runner, repeats)
            + lean.cases(self._runner, repeats)
            + cost.cases(self._session)
            + failover.cases(self._runner, repeats)
            + soak.cases(self._session)
        )

    def _soft_roce(self, mix: Mix, side: Side) -> Outcome:
        return self._runner.soft_roce(side, mix.rates, workload(mix, 2, seconds=1))

    def _tcp(self, mix: Mix, side: Side) -> Outcome:
        return self._runner.tcp(side, 4, mix.rates, f"--idle-sleep 100 {workload(mix, 4, seconds=0.5)}")

    def _simulated(self, mix: Mix, side: Side) -> Outcome:
        return self._runner.simulated(side, mix.rates, f"--ranks 4 --idle-sleep 100 {workload(mix, 4, seconds=0.5)}")

    def _share_of_rails(self, run: Callable[[Mix, Side], Outcome], mix: Mix, side: Side) -> Cell:
        outcome = run(mix, side)
        cell = outcome.share_of(mix)
        if side == "braid":
            # Soft-RoCE's two ranks have different names for one rail: rxe_a0 and rxe_b0.
            ranks = [[rail["bytes_sent"] for rail in rank["rails"]] for rank in outcome.report["ranks"]]
            cell.note = f"Braid's rails carried {shares(map(sum, zip(*ranks, strict=True)))}"
        return cell

    def _saturated(self, window: int, side: Side) -> Outcome:
        """One run gives all three figures of a window."""
        if (window, side) not in self._saturated_runs:
            arguments = f"--ranks 2 --channels 1 --window {window} --idle-sleep 20 -b 128M -e 128M -w 1 -n 4"
            self._saturated_runs[window, side] = self._runner.simulated(side, SATURATED_RAIL.rates, arguments)
        return self._saturated_runs[window, side]

    def _throughput(self, window: int, side: Side) -> Cell:
        return self._saturated(window, side).share_of(SATURATED_RAIL)

    def _doorbells(self, window: int, side: Side) -> Cell:
        counts = self._saturated(window, side).per_message
        send, receive = counts["sendDoorbells"], counts["recvDoorbells"]
        return Cell(f"{send:.2f} + {receive:.2f}", send + receive, note="send + receive queues, a message, both ends")

    def _completions(self, window: int, side: Side) -> Cell:
        count = self._saturated(window, side).per_message["sendCompletions"]
        return Cell(f"{count:.2f}", count, note="send queues, a message, both ends")

    def _lone(self, variables: Sequence[str], side: Side) -> Cell:
        arguments = "--ranks 2 --channels 1 -b 8K -e 8K -w 200 -n 2000"
        time = self._runner.simulated(side, ["max"], arguments, ["SIMVERBS_REORDER_US=0", *variables]).result("time_us")
        return Cell(f"{time:.1f} us", time, note=f"4 KiB each way, median of {self._options.repeats}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/benchmarks/run", description=__doc__)
    add_options(parser, timeout=240, budget=3600)
    add = parser.add_argument
    add("--stock-nccl", type=absolute, metavar="FILE", help="an unstripped libnccl.so.2, 2.30 or later")
    add("--rails", type=Mix.parse, action="append", metavar="RATES", help="replace the mixes, as in 40mbit,10mbit")
    add("--repeats", type=positive, default=5, metavar="N", help="runs for each median (default: %(default)s)")
    add("--soak-seconds", type=positive, default=600, metavar="N", help="the length of a soak (default: %(default)s)")
    add("--seed", type=int, default=1, metavar="N", help="of the random faults and pauses (default: %(default)s)")
    options = parser.parse_intermixed_args()
    session = Session(options)
    cases = choose(Suite(session).cases(), options)
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0
    if options.stock_nccl and not options.stock_nccl.is_file():
        parser.error(f"--stock-nccl: {options.stock_nccl} is no file")
    session.facts["Host"] = f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}, no GPU"
    return session.run(cases)


if __name__ == "__main__":
    sys.exit(main())

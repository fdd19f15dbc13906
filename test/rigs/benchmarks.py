"""Runs `braid bench` on the rigs with no GPU, through NCCL's own transports and through Braid."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rigs import counters
from rigs.rates import Mix
from rigs.session import RIGS, Case, Failed, Session, Skipped, absolute, add_options, choose, last_line, positive
from rigs.table import Cell, Side, shares

SOFT_ROCE_MIXES = ["32mbit,16mbit,8mbit,8mbit", "16mbit,16mbit,16mbit,16mbit", "48mbit,8mbit,8mbit", "40mbit,2mbit"]
# Slow enough for two cores to fill them.
HOST_MIXES = [
    "400mbit,200mbit,100mbit,100mbit",
    "200mbit,200mbit,200mbit,200mbit",
    "600mbit,100mbit,100mbit",
    "500mbit,25mbit",
]
SATURATED_RAIL = Mix(("1gbit",))
SIMULATOR_COUNTERS = ("sendDoorbells", "recvDoorbells", "sendCompletions")


@dataclass(frozen=True)
class Outcome:
    report: dict[str, Any]  # from braid bench --json
    per_message: dict[str, float]  # the simulator's counters, if it was used

    def result(self, name: str) -> float:
        return float(self.report["results"][0][name])

    def share_of(self, mix: Mix) -> Cell:
        speed = self.result("busbw_bytes_per_s")
        share = speed / mix.bytes_per_second
        return Cell(f"{share:.1%} ({speed * 8 / 1e6:.1f} Mbit/s)", share, data={"report": self.report})


def workload(mix: Mix, ranks: int, seconds: float) -> str:
    """Iterations that each take about this long on full rails."""
    size = max(1, round(mix.bytes_per_second * seconds / (ranks - 1) / (1 << 20))) * ranks
    return f"-b {size}M -e {size}M -w 1 -n 3"


class Suite:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._options = session.options
        self._saturated_runs: dict[tuple[int, Side], Outcome] = {}

    def cases(self) -> list[Case]:
        cases = []
        for name, run, mixes in (
            ("soft-roce", self._soft_roce, SOFT_ROCE_MIXES),
            ("simulated", self._simulated, HOST_MIXES),
            ("tcp", self._tcp, HOST_MIXES),
        ):
            for mix in self._options.rails or map(Mix.parse, mixes):
                cases.append(Case(f"rails/{name}/{mix.name}", partial(self._share_of_rails, run, mix)))
        for window in (8, 2):
            cases.append(Case(f"batching/{window}/throughput", partial(self._throughput, window)))
            cases.append(Case(f"batching/{window}/doorbells", partial(self._doorbells, window)))
            cases.append(Case(f"batching/{window}/completions", partial(self._completions, window)))
        repeats = self._options.repeats
        cases.append(Case("batching/lone/default", partial(self._lone, []), repeats=repeats))
        cases.append(Case("batching/lone/off", partial(self._lone, ["BRAID_BATCH=1"]), ("braid",), repeats))
        return cases

    def _plugin(self, side: Side, *, verbs: bool) -> tuple[Path, list[str]]:
        """The library to load, and the variables that it needs."""
        if side == "braid":
            return self._built("libnccl-net-braid.so"), [f"BRAID_TRANSPORT={'verbs' if verbs else 'tcp'}"]
        nccl: Path | None = self._options.stock_nccl
        if nccl is None:
            raise Skipped("give --stock-nccl, or --only braid")
        variables = [f"STOCK_NCCL_LIB={nccl}", f"STOCK_NCCL_NET={'ncclNetIb' if verbs else 'ncclNetSocket'}"]
        if (runtime := nccl.with_name("libstdc++.so.6")).exists():  # conda-forge's build needs its own
            variables.append(f"LD_PRELOAD={runtime}")
        return self._built("libnccl-net-stock.so"), variables

    def _built(self, name: str) -> Path:
        path: Path = self._options.build / name
        if not path.exists():
            raise Skipped(f"no {path}; run ./dev build")
        return path

    def _bench(
        self, side: Side, rig: Sequence[str | Path], variables: Sequence[str], arguments: str, *, verbs: bool
    ) -> dict[str, Any]:
        plugin, needs = self._plugin(side, verbs=verbs)
        extra = [f"{name}={value}" for name, value in self._session.extra_environment(side).items()]
        bench: list[str | Path] = [self._built("braid"), "bench", "--json", "--plugin", plugin, *arguments.split()]
        vm = {"VM_TIMEOUT": str(self._options.timeout + 10)}
        status, output = self._session.execute([*rig, "env", *needs, *variables, *extra, *bench], vm)
        start = output.find('{\n  "schema_version"')
        if start < 0:
            raise Failed(f"exit {status}: {last_line(output)}")
        report: dict[str, Any] = json.JSONDecoder().raw_decode(output, start)[0]
        if status != 0 or not report["ok"]:
            raise Failed(report["error"] or f"exit {status}: {last_line(output)}")
        return report

    def _soft_roce(self, mix: Mix, side: Side) -> Outcome:
        rig: list[str | Path] = [RIGS / "run-in-vm", "bash", "-c", 'rails $0 && exec "$@"', " ".join(mix.rates)]
        ends = "--rank-env 0:NCCL_IB_HCA=rxe_a --rank-env 1:NCCL_IB_HCA=rxe_b"
        arguments = f"--ranks 2 {ends} --idle-sleep 500 {workload(mix, 2, seconds=1)}"
        return Outcome(self._bench(side, rig, ["NCCL_SOCKET_IFNAME=lo"], arguments, verbs=True), {})

    def _tcp(self, mix: Mix, side: Side) -> Outcome:
        rig: list[str | Path] = [RIGS / "hosts", "4", " ".join(mix.rates), "bash", "-c", '$MPIRUN "$@"', "bash"]
        arguments = f"--idle-sleep 100 {workload(mix, 4, seconds=0.5)}"
        return Outcome(self._bench(side, rig, ["NCCL_SOCKET_IFNAME=rail"], arguments, verbs=False), {})

    def _simulated(self, mix: Mix, side: Side) -> Outcome:
        return self._simulate(side, mix.rates, f"--ranks 4 --idle-sleep 100 {workload(mix, 4, seconds=0.5)}")

    def _simulate(self, side: Side, rates: Sequence[str], arguments: str, variables: Sequence[str] = ()) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="braid-sim-") as folder:
            simulator = [
                f"LD_LIBRARY_PATH={self._built('sim')}",
                f"SIMVERBS_PORTS={','.join(rates)}",
                f"SIMVERBS_FABRIC={folder}/fabric",
                f"SIMVERBS_COUNTERS={folder}",
                "NCCL_SOCKET_IFNAME=lo",
            ]
            report = self._bench(side, [], [*simulator, *variables], arguments, verbs=True)
            totals = {name: counters.simulator_total(Path(folder), name) for name in SIMULATOR_COUNTERS}
        if not totals["sendDoorbells"]:
            raise Failed("the simulated libibverbs carried nothing")
        messages = sum(rank["messages_sent"] for rank in report["ranks"])
        return Outcome(report, {name: total / messages for name, total in totals.items()})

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
            self._saturated_runs[window, side] = self._simulate(side, SATURATED_RAIL.rates, arguments)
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
        time = self._simulate(side, ["max"], arguments, ["SIMVERBS_REORDER_US=0", *variables]).result("time_us")
        return Cell(f"{time:.1f} us", time, note=f"4 KiB each way, median of {self._options.repeats}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="test/rigs/benchmark", description=__doc__)
    add_options(parser, timeout=240, budget=3600)
    add = parser.add_argument
    add("--stock-nccl", type=absolute, metavar="FILE", help="an unstripped libnccl.so.2, 2.30 or later")
    add("--rails", type=Mix.parse, action="append", metavar="RATES", help="replace the mixes, as in 40mbit,10mbit")
    add("--repeats", type=positive, default=5, metavar="N", help="runs of each lone case (default: %(default)s)")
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

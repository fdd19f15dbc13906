"""The collective library under real NCCL: its bytes, its shim, and its speed across partitions."""

import argparse
import json
import os
import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from e2e.gpu import nccl_tests
from e2e.gpu.cluster import ClusterSuite
from e2e.gpu.evidence import Network
from e2e.gpu.tuned import parse_size
from support.rigs.contest import size_name
from support.rigs.session import ROOT, Case, Failed
from support.rigs.table import Cell, Side

TCP = Network("braid", "tcp")
GPUDIRECT = Network("braid", "verbs", gpudirect=True)
OFFLOAD = {"BRAID_ALLTOALL": "offload"}
TWO_LEVEL = {"BRAID_ALLTOALL": "two-level", "BRAID_PARTITION_SIZE": "2"}
UNSEARCHED = {"NCCL_P2P_NET_CHUNKSIZE": "131072", "NCCL_NCHANNELS_PER_NET_PEER": "2"}  # `braid tune` would try others
PYTHON_PACKAGES = ROOT / "tools/python"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schedule", action="append", default=[], metavar="COLLECTIVE:RANKS:FILE", help="for collectives/bytes to run"
    )
    parser.add_argument("--partition-rail", default="4gbit", metavar="RATE", help="between partitions (4gbit)")
    parser.add_argument(
        "--most-per-peer", type=parse_size, default=64 << 20, metavar="SIZE", help="when algorithms are timed (64M)"
    )


def python_path() -> str:
    return os.pathsep.join(filter(None, [str(PYTHON_PACKAGES), str(ROOT / "test"), os.environ.get("PYTHONPATH")]))


def report_of(output: str) -> dict[str, Any]:
    found = re.search(r"report: (\{.*\})", output)
    if not found:
        raise Failed("rank 0 did not report")
    report: dict[str, Any] = json.loads(found[1])
    return report


def require_choices(output: str, *choices: str) -> list[str]:
    lines = re.findall(r"COLL/Braid: (.*)", output)
    for choice in choices:
        if not any(re.search(choice, line) for line in lines):
            raise Failed(f"the log has no '{choice}', but {lines[:4]}")
    return lines[:4]


def medians_of(samples: dict[str, dict[str, list[float]]]) -> dict[int, dict[str, float]]:
    """Takes the microseconds of each round, by the bytes for each peer and by algorithm."""
    return {int(size): {name: statistics.median(us) for name, us in row.items()} for size, row in samples.items()}


def rows_of(times: dict[int, dict[str, float]]) -> list[str]:
    return [
        f"{size_name(at):>6} " + "  ".join(f"{name} {us:.0f}" for name, us in row.items()) for at, row in times.items()
    ]


def judge_speed(samples: dict[str, dict[str, list[float]]]) -> Cell:
    times = medians_of(samples)
    gain, size = max((row["nccl"] / row["two-level"], size) for size, row in times.items())
    regret = max(row["selector"] / min(us for name, us in row.items() if name != "selector") for row in times.values())
    loss = max(row["selector"] / row["nccl"] for row in times.values())
    note = f"the selector takes at worst {regret:.2f} times the best and {loss:.2f} times NCCL"
    return Cell(
        f"two-level {gain:.2f}x at {size_name(size)}", gain, note=note, data=dict(samples), details=rows_of(times)
    )


class LibrarySuite(ClusterSuite):
    """Cases that run libbraid.so or the shim."""

    def _built(self, name: str) -> Path:
        build: Path = self._options.build
        return build / name

    def _run(
        self, ranks: int, command: Sequence[str | Path], network: Network = TCP, mps: bool = True, **settings: str
    ) -> str:
        settings["NCCL_NET_PLUGIN_REF_COUNT"] = "1"  # as braid run sets it, for jobs with several communicators
        settings["PYTHONPATH"] = python_path()
        return self._cluster.run(network, ranks, ("max",), command, mps=mps, settings=settings)[0]

    def _shim(self) -> list[str | Path]:
        return [self._built("braid"), "run", "--collectives", "--"]

    def _shim_perf(self, settings: dict[str, str], flags: Sequence[str], choice: str, _side: Side) -> Cell:
        program = nccl_tests.find(self._options.nccl_tests, "alltoall")
        sweep = ("-b", "256", "-e", "16M", "-f", "4", "-w", "1", "-n", "2", "-T", "30")
        output = self._run(4, [*self._shim(), program, *sweep, *flags], **settings)
        table = re.sub(r"\S+:\d+ INFO COLL/Braid: .*\n", "", output)  # the log may land in the middle of a row
        nccl_tests.read_table(table, [256 << 2 * step for step in range(9)])
        return Cell("0 wrong", details=require_choices(output, choice))

    def _on_partitions(self, hosts, slots, rates, variables, command):
        """With a partition on each test host. They are NCCL's own unless the variables give their size."""
        real = "BRAID_PARTITION_SIZE" not in variables
        return self._cluster.run(
            TCP, hosts, rates, command, settings=variables, slots=slots, shares_gpu=real and slots > 1
        )[0]

    def _tune_command(self, *flags):
        return [self._built("braid"), "tune", "--rendezvous", "10.77.0.1:29600", *flags]

    def _tune(self, hosts, slots, rates, variables, *flags):
        profile = self._session.folder() / f"profile-{hosts}x{slots}.toml"
        self._on_partitions(hosts, slots, rates, variables, self._tune_command("-f", "4", *flags, "-o", profile))
        return profile

    def _tune_and_time(self, hosts, slots, rates, variables):
        most = self._options.most_per_peer
        sweep = ("--op", "alltoall", "-b", str(64 * hosts * slots), "-e", str(most * hosts * slots))
        profile = {"BRAID_PROFILE": str(self._tune(hosts, slots, rates, variables, *sweep))}
        command = [self._built("collective-job"), "time", str(most)]
        return self._on_partitions(hosts, slots, rates, variables | profile, command)


class CollectiveSuite(LibrarySuite):
    def cases(self) -> list[Case]:
        measures: dict[str, Callable[[Side], Cell]] = {
            "bytes": self._bytes,
            "shim/calls": self._shim_calls,
            "shim/perf": partial(self._shim_perf, OFFLOAD, (), "4 ranks: offload"),
            "shim/perf-grouped": partial(self._shim_perf, OFFLOAD, ("-m", "4"), "4 ranks: offload"),
            "shim/perf-graphs": partial(self._shim_perf, OFFLOAD, ("-G", "3"), "4 ranks: offload"),
        }
        timed = {"speed": partial(self._speed, 2, 4, {"BRAID_PARTITION_SIZE": "4"})}
        for hosts, slots in ((2, 4), (4, 2)):
            timed[f"partitions/{hosts}x{slots}/alltoall"] = partial(self._speed, hosts, slots, {})
            timed[f"partitions/{hosts}x{slots}/allreduce"] = partial(self._all_reduce, hosts, slots)
        return [
            Case(f"collectives/{name}", measure, ("braid",), by_default=name not in timed)
            for name, measure in (measures | timed).items()
        ]

    def _bytes(self, _side: Side) -> Cell:
        command: list[str | Path] = [self._built("collective-job"), "check", *self._options.schedule]
        counts = report_of(
            self._run(8, command, **TWO_LEVEL | {"BRAID_PARTITION_SIZE": "3", "BRAID_SCRATCH_KB": "8192"})
        )
        return Cell("0 wrong", note=f"checks by ranks: {counts}", data=counts)

    def _shim_calls(self, _side: Side) -> Cell:
        output = self._run(4, [*self._shim(), self._built("collective-job"), "shim"], **OFFLOAD)
        require_choices(output, "4 ranks: offload", "3 ranks: offload")
        return Cell("0 wrong", note=f"{report_of(output)['checks']} checks")

    def _speed(self, hosts, slots, variables, _side):
        rates = (self._options.partition_rail,)
        return judge_speed(report_of(self._tune_and_time(hosts, slots, rates, variables | UNSEARCHED)))

    def _all_reduce(self, hosts, slots, _side):
        """The tuner's choice against each forced one, timed afresh."""
        room = {"NCCL_MAX_CTAS": "8"} if slots > 2 else {}  # or the ranks' blocks do not fit on the one GPU together
        rig = (hosts, slots, (self._options.partition_rail,), room)
        sweep = ("--op", "allreduce", "-e", str(self._options.most_per_peer * hosts * slots))
        check = self._tune_command("--check", self._tune(*rig, *sweep), "--json", "-f", "4", *sweep)
        lines = self._on_partitions(*rig, check).splitlines()
        report = json.loads(next(line for line in lines if line.startswith('{"class"')))
        over = {who: f"{report['ops']['allreduce'][f'{who}_over_best'] - 1:+.1%}" for who in ("profile", "nccl")}
        return Cell(over["profile"], note=f"over the best forced choice; NCCL's own is {over['nccl']}", data=report)

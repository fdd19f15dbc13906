"""The collective library under real NCCL: its bytes, its shim, its PyTorch call, and its speed on two partitions."""

import argparse
import json
import os
import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gpu import nccl_tests
from gpu.cluster import ClusterSuite
from gpu.evidence import Network
from gpu.tuned import parse_size
from gpu.workloads import job_command
from rigs.contest import size_name
from rigs.session import RIGS, Case, Failed
from rigs.table import Cell, Side

TCP = Network("braid", "tcp")
TWO_LEVEL = {"BRAID_ALLTOALL": "two-level", "BRAID_PARTITION_SIZE": "2"}
PYTHON_PACKAGES = RIGS.parent.parent / "tools/python"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schedule", action="append", default=[], metavar="COLLECTIVE:RANKS:FILE", help="for collectives/bytes to run"
    )
    parser.add_argument("--partition-rail", default="4gbit", metavar="RATE", help="of collectives/speed (4gbit)")
    parser.add_argument(
        "--most-per-peer", type=parse_size, default=64 << 20, metavar="SIZE", help="of both speed cases (64M)"
    )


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

    def _run(self, ranks: int, command: Sequence[str | Path], network: Network = TCP, **settings: str) -> str:
        settings["NCCL_NET_PLUGIN_REF_COUNT"] = "1"  # as braid run sets it, for jobs with several communicators
        return self._cluster.run(network, ranks, ("max",), command, settings=settings)[0]

    def _under_shim(self, command: Sequence[str | Path], settings: dict[str, str]) -> str:
        return self._run(4, [self._built("braid"), "run", "--collectives", "--", *command], TCP, **settings)

    def _shim_perf(self, settings: dict[str, str], flags: Sequence[str], choice: str, _side: Side) -> Cell:
        program = nccl_tests.find(self._options.nccl_tests, "alltoall")
        output = self._under_shim(
            [program, "-b", "256", "-e", "16M", "-f", "4", "-w", "1", "-n", "2", "-T", "30", *flags], settings
        )
        table = re.sub(r"\S+:\d+ INFO COLL/Braid: .*\n", "", output)  # the log may land in the middle of a row
        nccl_tests.read_table(table, [256 << 2 * step for step in range(9)])
        return Cell("0 wrong", details=require_choices(output, choice))

    def _python_path(self) -> str:
        return os.pathsep.join(filter(None, [str(PYTHON_PACKAGES), str(RIGS.parent), os.environ.get("PYTHONPATH")]))

    def _tune_and_time(self, hosts: int, slots: int, rates: Sequence[str], variables: dict[str, str]) -> str:
        """With a partition on each test host."""

        def run(command: Sequence[str | Path], **settings: str) -> str:
            settings |= variables | {"BRAID_PARTITION_SIZE": str(slots)}
            return self._cluster.run(TCP, hosts, rates, command, settings=settings, slots=slots)[0]

        profile, most = self._session.folder() / "partitions.toml", self._options.most_per_peer
        sweep = ("--op", "alltoall", "-b", str(64 * hosts * slots), "-e", str(most * hosts * slots), "-f", "4")
        run([self._built("braid"), "tune", "--rendezvous", "10.77.0.1:29600", *sweep, "-o", profile])
        return run([self._built("collective-job"), "time", str(most)], BRAID_PROFILE=str(profile))


class CollectiveSuite(LibrarySuite):
    def cases(self) -> list[Case]:
        measures: dict[str, Callable[[Side], Cell]] = {
            "bytes": self._bytes,
            "shim/calls": self._shim_calls,
            "shim/perf": partial(self._shim_perf, TWO_LEVEL, (), "4 ranks: two-level"),
            "shim/perf-grouped": partial(self._shim_perf, TWO_LEVEL, ("-m", "4"), "inside ncclGroupStart"),
            "shim/torch": self._shim_torch,
            "torch": self._torch,
        }
        cases = [Case(f"collectives/{name}", measure, ("braid",)) for name, measure in measures.items()]
        return [*cases, Case("collectives/speed", self._speed, ("braid",), by_default=False)]

    def _bytes(self, _side: Side) -> Cell:
        command: list[str | Path] = [self._built("collective-job"), "check", *self._options.schedule]
        counts = report_of(self._run(8, command, BRAID_ALLTOALL="two-level", BRAID_PARTITION_SIZE="3"))
        return Cell("0 wrong", note=f"checks by ranks: {counts}", data=counts)

    def _shim_calls(self, _side: Side) -> Cell:
        output = self._run(
            4, [self._built("collective-job"), "shim", self._built("libbraid-shim.so")], TCP, **TWO_LEVEL
        )
        require_choices(output, "4 ranks: two-level", "3 ranks: two-level", "GroupStart", "not a blocking", "captured")
        return Cell("0 wrong", note=f"{report_of(output)['checks']} checks")

    def _shim_torch(self, _side: Side) -> Cell:
        output = self._under_shim([*job_command(self._options, "torch", "exchange"), "--plain"], TWO_LEVEL)
        return Cell("0 wrong", note=str(report_of(output)), details=require_choices(output, "4 ranks: two-level"))

    def _torch(self, _side: Side) -> Cell:
        output = self._run(
            4, job_command(self._options, "torch", "exchange"), TCP, PYTHONPATH=self._python_path(), **TWO_LEVEL
        )
        choices = ("^all-to-all of .* two-level", "uneven all-to-all of .* two-level", "uneven all-to-all on .* nccl")
        return Cell("equal", note=str(report_of(output)), details=require_choices(output, *choices))

    def _speed(self, _side: Side) -> Cell:
        # Set, so that no time goes into searching for them.
        variables = {"NCCL_P2P_NET_CHUNKSIZE": "131072", "NCCL_NCHANNELS_PER_NET_PEER": "2"}
        return judge_speed(report_of(self._tune_and_time(2, 4, (self._options.partition_rail,), variables)))

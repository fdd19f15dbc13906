"""An installed wheel runs a PyTorch job through `braid run`, and the job makes its process group anew.

It also runs `braid check`.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from e2e.gpu import evidence
from e2e.gpu.cluster import ClusterSuite
from e2e.gpu.evidence import Evidence, Network
from e2e.gpu.workloads import job_command
from support.rigs.session import Case, Failed, Skipped, absolute, last_line
from support.rigs.table import Cell, Side

RANKS = 2
BRAID, STOCK = Network("braid", "tcp"), Network("stock", "tcp")
FORGETFUL = ("2.28.", "2.29.")
NO_WORKAROUND = ("env", "-u", "NCCL_NET_PLUGIN_REF_COUNT")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node", "1", "--master-addr", "127.0.0.1")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wheel", type=absolute, metavar="FILE", help="from ./dev package, for the wheel's cases")


@dataclass(frozen=True)
class Outcome:
    reports: Sequence[dict[str, Any]]
    seen: Evidence

    @property
    def networks(self) -> list[list[str]]:
        """Of each rank's communicators, in order."""
        return [re.findall(r"Using network (\S+)", log) for log in self.seen.logs]

    @property
    def files(self) -> set[Path]:
        return {Path(file) for report in self.reports for file in report["files"]}

    @property
    def nccl(self) -> str:
        found = re.search(r"NCCL version (\d+\.\d+\.\d+)", "\n".join(self.seen.logs))
        return found[1] if found else "unknown"

    def cell(self, text: str) -> Cell:
        data: dict[str, object] = {"networks": self.networks, "reports": list(self.reports)}
        return Cell(text, note=f"NCCL {self.nccl}; rank 0 used {', '.join(self.networks[0])}", data=data)

    def require_finished(self) -> None:
        for report in self.reports:
            if report["left"]:
                raise Failed(f"process group {len(report['sent']) + 1} failed: {report['error']}")

    def require_all_on(self, network: Network) -> None:
        self.require_finished()
        evidence.check(network, self.seen, sum(sum(report["sent"]) for report in self.reports))
        if min(map(len, self.networks)) < len(self.reports[0]["sent"]):
            raise Failed(f"NCCL made fewer communicators than the job made groups: {self.networks}")

    def require_forgetful_nccl(self) -> None:
        if self.nccl != "unknown" and not self.nccl.startswith(FORGETFUL):
            raise Skipped(f"NCCL {self.nccl} does not forget its plugin")


class WheelSuite(ClusterSuite):
    def cases(self) -> list[Case]:
        measures: dict[str, Callable[[Side], Cell]] = {
            "regroup": partial(self._stays_on_braid, ()),
            "torchrun": partial(self._stays_on_braid, TORCHRUN),
            "tuned": self._keeps_the_tuner,
            "stock": self._goes_back_to_stock,
            "check/uneven": partial(self._check, ("4gbit", "2gbit", "1gbit", "1gbit"), gains=True),
            "check/even": partial(self._check, ("2gbit",), gains=False),
            "control/silent": self._falls_back_without_the_variables,
            "control/refused": self._fails_without_the_workaround,
        }
        wanted = self._options.wheel is not None
        return [Case(f"wheel/{name}", measure, ("braid",), by_default=wanted) for name, measure in measures.items()]

    @cached_property
    def _installation(self) -> "tempfile.TemporaryDirectory[str]":
        if self._options.wheel is None:
            raise Skipped("needs --wheel")
        folder = tempfile.TemporaryDirectory(prefix="braid-wheel-")
        pip = [self._options.python or sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir"]
        status, output = self._session.execute([*pip, "--target", folder.name, self._options.wheel])
        if status != 0:
            raise Failed(f"pip did not install the wheel: {last_line(output)}")
        return folder

    @property
    def _prefix(self) -> Path:
        return Path(self._installation.name).resolve()

    def _run(self, *between: str | Path, launcher: Sequence[str] = (), **settings: str) -> Outcome:
        """Runs the job under `braid run` and `between`, with nothing else to name a network or a build."""
        python, job = job_command(self._options, "torch", "regroup")
        command: list[str | Path] = ["env", "-u", "NCCL_NET", "-u", "NCCL_NET_PLUGIN"]
        command += [self._prefix / "bin/braid", "run", "--", *between, python, *launcher, job]
        settings |= {"BRAID_TRANSPORT": "tcp", "NCCL_IB_DISABLE": "1"}
        output, seen = self._cluster.run(STOCK, RANKS, ["max"], command, mps=False, settings=settings)
        reports = [json.loads(report) for report in re.findall(r"report: (\{.*\})", output)]
        if len(reports) != RANKS:
            raise Failed(f"{len(reports)} of {RANKS} ranks reported")
        return Outcome(reports, seen)

    def _require_the_wheels(self, outcome: Outcome, *kinds: str) -> None:
        wanted = {self._prefix / f"libexec/braid/libnccl-{kind}-braid.so" for kind in kinds}
        if outcome.files != wanted:
            raise Failed(f"the ranks loaded {sorted(map(str, outcome.files))}, not the wheel's {kinds}")

    def _stays_on_braid(self, launcher: Sequence[str], _side: Side) -> Cell:
        outcome = self._run(launcher=launcher)
        outcome.require_all_on(BRAID)
        self._require_the_wheels(outcome, "net")
        return outcome.cell("still on Braid")

    def _keeps_the_tuner(self, _side: Side) -> Cell:
        outcome = self._run(BRAID_PROFILE="tcp", NCCL_ENV_PLUGIN="braid")
        outcome.require_all_on(BRAID)
        self._require_the_wheels(outcome, "net", "tuner", "env")
        for rank, (log, networks) in enumerate(zip(outcome.seen.logs, outcome.networks, strict=True)):
            if len(re.findall(r"NET/Braid: tuner: \d+ ranks.* profile tcp", log)) != len(networks):
                raise Failed(f"not all communicators of rank {rank} had Braid's tuner")
        return outcome.cell("still tuned")

    def _goes_back_to_stock(self, _side: Side) -> Cell:
        outcome = self._run(self._prefix / "bin/braid", "run", "--stock", "--", BRAID_PROFILE="tcp")
        outcome.require_all_on(STOCK)
        self._require_the_wheels(outcome)
        return outcome.cell("Braid not loaded")

    def _check(self, rates: Sequence[str], _side: Side, *, gains: bool) -> Cell:
        """Small messages may gain on any rails, so it goes by the largest."""
        command: list[str | Path] = [self._prefix / "bin/braid", "check", "--rendezvous", "10.77.0.1:29600"]
        command += ["--rounds", "3", "-f", "16", "--plot", self._session.folder() / f"check-{len(rates)}.svg"]
        output, _ = self._cluster.run(STOCK, 4, rates, command, settings={"NCCL_IB_DISABLE": "1"})
        largest = re.search(r"^ +64 MiB +\S+ +\S+ +(\S+) *(\w*)$", output, re.MULTILINE)
        if not largest or largest[2] != ("faster" if gains else ""):
            raise Failed(f"its all-to-all of 64 MiB reads: {largest[0] if largest else last_line(output)}")
        return Cell(f"{largest[1]} times", note=" ".join(output.partition("Verdict: ")[2].split()))

    def _falls_back_without_the_variables(self, _side: Side) -> Cell:
        outcome = self._run(*NO_WORKAROUND, "-u", "NCCL_NET")
        outcome.require_forgetful_nccl()
        outcome.require_finished()
        if not all(networks[:1] == ["Braid"] and networks[-1] != "Braid" for networks in outcome.networks):
            raise Failed(f"NCCL did not start on Braid and then leave it: {outcome.networks}")
        return outcome.cell("left Braid")

    def _fails_without_the_workaround(self, _side: Side) -> Cell:
        outcome = self._run(*NO_WORKAROUND)
        outcome.require_forgetful_nccl()
        if any(len(report["sent"]) != 1 for report in outcome.reports):
            raise Failed(f"not just the first group worked: {outcome.reports}")
        if not any("Failed to initialize any NET plugin" in log for log in outcome.seen.logs):
            raise Failed(f"the second group failed for another reason: {outcome.reports[0]['error']}")
        return outcome.cell("2nd group refused")

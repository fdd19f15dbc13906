"""The steps of the checklist. Each returns what it saw, or raises Failed or Skipped with the cause."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from e2e.checklist import failover, logs
from e2e.checklist.launcher import Command, Launcher, Run
from e2e.gpu import nccl_tests
from support.rigs.session import Failed, Session, Skipped
from support.rigs.table import Side, amount

LARGEST = 256 << 20
# Wide enough for the noise of single runs.
LEAST_BANDWIDTH, MOST_LATENCY = 0.8, 1.5
TUNING = "NCCL_DEBUG_SUBSYS=INIT,NET,ENV,TUNING"
PORTS = "the output of ibv_devinfo -v and ip address from two hosts"
GPUS = "the output of nvidia-smi topo -m and ibv_devinfo -v from one host"


@dataclass(frozen=True)
class Step:
    check: Callable[[], str]
    needs: str | None = None  # the step that must have passed
    send: str = GPUS  # beside the logs, if it fails


class Checklist:
    def __init__(self, session: Session) -> None:
        self._options = session.options
        self._launcher = Launcher(session)
        self._runs: dict[object, Run] = {}
        self._hosts: Counter[str] = Counter()  # and their ranks

    def steps(self) -> dict[str, Step]:
        return {
            "launcher": Step(self._reach_hosts, send="your launcher's version"),
            "plugin": Step(self._plugin, "launcher", PORTS),
            "bench": Step(self._bench, "plugin", PORTS),
            "alltoall": Step(partial(self._values, "alltoall"), "plugin"),
            "all_reduce": Step(partial(self._values, "all_reduce", TUNING), "plugin"),
            "simple": Step(partial(self._values, "all_reduce", "NCCL_PROTO=Simple"), "all_reduce"),
            "ll": Step(partial(self._values, "all_reduce", "NCCL_PROTO=LL"), "all_reduce"),
            "ll128": Step(self._ll128, "all_reduce"),
            "gpudirect": Step(self._gpudirect, "alltoall", f"{GPUS}, and of lsmod"),
            "no-gpudirect": Step(partial(self._values, "alltoall", "NCCL_NET_GDR_LEVEL=LOC"), "plugin"),
            "registered": Step(self._registered, "alltoall"),
            "pxn": Step(self._pxn, "alltoall"),
            "alltoall-speed": Step(partial(self._speed, "alltoall"), "alltoall"),
            "all_reduce-speed": Step(partial(self._speed, "all_reduce"), "all_reduce"),
            "failover": Step(
                self._failover, "alltoall", "how and when the port went down and up, and that host's dmesg"
            ),
        }

    def _run(self, side: Side, program: Command, settings: Sequence[str] = ()) -> Run:
        """Steps that ask for the same run share it."""
        key = side, *settings, *program
        if key not in self._runs:
            self._runs[key] = self._launcher.run(side, program, settings)
        return self._runs[key]

    def _reach_hosts(self) -> str:
        files = [self._options.braid, self._options.plugin]
        files += [nccl_tests.find(self._options.nccl_tests, program) for program in ("alltoall", "all_reduce")]
        script = (
            'for file; do test -r "$file" || echo "$(uname -n) cannot read $file"; done; echo "rank on $(uname -n)"'
        )
        run = self._run("stock", ["sh", "-c", script, "sh", *files])
        if run.status != 0:
            raise Failed(f"exit {run.status}: {logs.complaint(run.log, run.output)}")
        if missing := re.search(r"\S+ cannot read .*", run.output):
            raise Failed(f"{missing[0]}; every host needs it at that path")
        self._hosts = Counter(re.findall(r"rank on (\S+)", run.output))
        if len(self._hosts) < 2:
            raise Failed(f"ranks ran on {len(self._hosts)} hosts; give the launcher at least two")
        return f"{self._hosts.total()} ranks on {len(self._hosts)} hosts"

    def _run_bench(self) -> Run:
        flags = f"bench --json -b 1K -e 64M -f 16 -w 1 -n 5 --timeout {self._options.timeout / 3:g}".split()
        rendezvous = ["--rendezvous", self._options.rendezvous] if self._options.rendezvous else []
        return self._run("braid", [self._options.braid, *flags, *rendezvous])

    def _plugin(self) -> str:
        run = self._run_bench()
        starts = logs.starts(run.log)
        if not starts:
            raise Failed(f"it did not start: {logs.complaint(run.log, run.output)}")
        for start in starts:
            if start.transport == "tcp" and os.environ.get("BRAID_TRANSPORT", "").lower() != "tcp":
                cause = start.gpudirect.removeprefix("off ")
                raise Failed(f"a rank has no RDMA {cause}; export BRAID_TRANSPORT=tcp to check TCP on {start.rails}")
        return "; ".join(f"{start.transport} on {start.rails}, GPUDirect {start.gpudirect}" for start in starts)

    def _bench(self) -> str:
        run = self._run_bench()
        if run.status != 0:
            raise Failed(logs.complaint(run.log, run.output))
        report = json.JSONDecoder().raw_decode(run.output, run.output.index("{\n"))[0]
        logs.check_undisturbed(run.log)
        shares = ", ".join(f"{rail['name']} {rail['share']:.0%}" for rail in report["rails"])
        return f"0 wrong bytes; {amount(report['results'][-1]['busbw_bytes_per_s'])}/s a rank in host memory; {shares}"

    def _sizes(self) -> list[int]:
        """Each is a multiple of the ranks, which nccl-tests would otherwise make it."""
        sizes = (256 * self._hosts.total() * 4**step for step in range(12))
        return [size for size in sizes if size <= LARGEST]

    def _program(self, name: str, sizes: Sequence[int], flags: str) -> Command:
        # -a 3 reports the slowest rank. -T ends a stuck operation more gently than a signal.
        flags += f" -b {sizes[0]} -e {sizes[-1]} -f 4 -a 3 -T {math.ceil(self._options.timeout / 2)}"
        return [nccl_tests.find(self._options.nccl_tests, name), *flags.split()]

    def _table(self, run: Run, sizes: Sequence[int]) -> list[nccl_tests.Line]:
        # Wrong values end a run too, and the table says more about them than the log.
        if run.status != 0 and "Out of bounds values" not in run.output:
            raise Failed(f"exit {run.status}: {logs.complaint(run.log, run.output)}")
        if not re.search(rf"Rank +{self._hosts.total() - 1} ", run.output):
            raise Failed("the ranks did not join one job; build nccl-tests with MPI=1, for this launcher's MPI")
        lines = nccl_tests.read_table(run.output, sizes)
        if run.status != 0:
            raise Failed(f"exit {run.status} after the last size: {logs.complaint(run.log, run.output)}")
        return lines

    def _perf(self, side: Side, name: str, *settings: str, flags: str = "") -> tuple[list[nccl_tests.Line], str]:
        run = self._run(side, self._program(name, self._sizes(), f"-w 5 -n 20 -c 2 {flags}"), settings)
        lines = self._table(run, self._sizes())
        if ("via NET/Braid" in run.log) != (side == "braid"):
            raise Failed("Braid carried stock's run" if side == "stock" else "NCCL sent nothing through Braid")
        logs.check_undisturbed(run.log)
        return lines, run.log

    def _values(self, name: str, *settings: str) -> str:
        lines, log = self._perf("braid", name, *settings)
        direct = "with" if logs.gpudirect(log) else "without"
        return f"0 wrong from {amount(lines[0].size)} to {amount(lines[-1].size)}, {direct} GPUDirect"

    def _ll128(self) -> str:
        if not logs.enables_ll128(self._perf("braid", "all_reduce", TUNING)[1]):
            raise Skipped("NCCL does not enable LL128 here, and forcing it can corrupt data")
        return self._values("all_reduce", "NCCL_PROTO=LL128")

    def _stock(self, name: str) -> tuple[list[nccl_tests.Line], str]:
        try:
            return self._perf("stock", name)
        except Failed as reason:
            raise Skipped(f"nothing to compare with, since NCCL's own network failed: {reason}") from None

    def _gpudirect(self) -> str:
        log = self._perf("braid", "alltoall")[1]
        if ways := logs.gpudirect(log):
            return f"in use to {' and '.join(ways)}"
        offer = ", ".join(dict.fromkeys(start.gpudirect for start in logs.starts(log)))
        if logs.gpudirect(self._stock("alltoall")[1]) and "BRAID_" not in offer:
            raise Failed(f"NCCL uses it on its own network, but not through Braid, where it is {offer}")
        raise Skipped(f"not in use; in Braid it is {offer}")

    def _registered(self) -> str:
        # NCCL registers no buffer of a send that another rank's proxy makes.
        settings = "NCCL_DEBUG_SUBSYS=INIT,NET,ENV,REG", "NCCL_PXN_DISABLE=1"
        log = "".join(self._perf("braid", name, *settings, flags="-R 1")[1] for name in ("alltoall", "all_reduce"))
        if refusal := re.search(r"failed to NET register .* GDR flag 1", log):
            raise Failed(f"0 wrong, but NCCL {refusal[0]}")
        if not (count := len(re.findall(r"- NET register userbuff", log))):
            raise Skipped("0 wrong, but NCCL registered no buffer with the network, which takes GPUDirect")
        return f"0 wrong in both programs, with {count} registrations"

    def _pxn(self) -> str:
        most = max(self._hosts.values())
        if most == 1:
            raise Skipped("one rank a host; launch one for each GPU")
        if not (count := logs.pxn_connections(self._perf("braid", "alltoall")[1])):
            raise Skipped(f"0 wrong with {most} ranks a host, but NCCL did not choose PXN")
        return f"0 wrong with {most} ranks a host, and {count} sends connected through another rank"

    def _speed(self, name: str) -> str:
        stock, braid = self._stock(name)[0], self._perf("braid", name)[0]
        ranks, size = self._hosts.total(), braid[-1].size
        ours, theirs = (
            size * nccl_tests.CROSSINGS[name](ranks) / ranks / one[-1].microseconds / 1e3 for one in (braid, stock)
        )
        text = f"{ours:.2f} GB/s at {amount(size)} (stock {theirs:.2f}); "
        text += f"{braid[0].microseconds:.1f} us at {amount(braid[0].size)} (stock {stock[0].microseconds:.1f})"
        if ours < LEAST_BANDWIDTH * theirs or braid[0].microseconds > MOST_LATENCY * stock[0].microseconds:
            raise Failed(f"slower than stock: {text}")
        return text

    def _failover(self) -> str:
        seconds = self._options.failover
        if seconds is None:
            raise Skipped("give --failover SECONDS, and be ready to take a port down")
        last = self._perf("braid", "alltoall")[0][-1]
        checks = math.ceil(seconds * 1e6 / last.microseconds)
        program = self._program("alltoall", [last.size], f"-w 1 -n 1 -c {checks}")
        run = failover.run(self._launcher, program, seconds, self._options.timeout)
        self._launcher.keep(run.output)
        self._table(run, [last.size])
        return failover.verdict(run.log)

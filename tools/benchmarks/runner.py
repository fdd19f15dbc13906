"""Runs `braid bench` once, on one of the rigs with no GPU, through NCCL's own transports or through Braid."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from support.rigs import counters, inject
from support.rigs.faults import Fault
from support.rigs.rates import Mix
from support.rigs.session import RIGS, Failed, Session, Skipped, last_line
from support.rigs.table import Cell, Side

SIMULATOR_COUNTERS = ("sendDoorbells", "recvDoorbells", "sendCompletions")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Outcome:
    report: dict[str, Any]  # from braid bench --json
    output: str  # all that the rig and the job printed
    per_message: dict[str, float] = field(default_factory=dict)  # the simulator's counters, if it was used

    def result(self, name: str) -> float:
        return float(self.report["results"][0][name])

    def share_of(self, mix: Mix) -> Cell:
        speed = self.result("busbw_bytes_per_s")
        share = speed / mix.bytes_per_second
        return Cell(f"{share:.1%} ({speed * 8 / 1e6:.1f} Mbit/s)", share, data={"report": self.report})


def size_flags(mix: Mix, ranks: int, seconds: float) -> str:
    """For iterations that each take about this long on full rails."""
    size = max(1, round(mix.bytes_per_second * seconds / (ranks - 1) / (1 << 20))) * ranks
    return f"-b {size}M -e {size}M"


class Runner:
    def __init__(self, session: Session, lasting: float = 0) -> None:
        self._lasting = lasting  # seconds that each run takes on purpose
        self._session = session
        self._options = session.options
        self._built = session.built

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

    def _bench(self, side: Side, rig: Command, variables: Sequence[str], arguments: str, *, verbs: bool) -> Outcome:
        plugin, needs = self._plugin(side, verbs=verbs)
        extra = [f"{name}={value}" for name, value in self._session.extra_environment(side).items()]
        extra += [one for one in variables if one.startswith("BRAID_")]  # --env must not undo what a case is about
        bench: list[str | Path] = [self._built("braid"), "bench", "--json", "--plugin", plugin, *arguments.split()]
        vm = {"VM_TIMEOUT": str(self._options.timeout + 10)}
        status, output = self._session.execute(
            [*rig, "env", *needs, *variables, *extra, *bench], vm, lasting=self._lasting
        )
        start = output.find('{\n  "schema_version"')
        if start < 0:
            raise Failed(f"exit {status}: {last_line(output)}")
        report: dict[str, Any] = json.JSONDecoder().raw_decode(output, start)[0]
        if status != 0 or not report["ok"]:
            raise Failed(report["error"] or f"exit {status}: {last_line(output)}")
        return Outcome(report, output)

    def soft_roce(
        self, side: Side, rates: Sequence[str], arguments: str, variables: Sequence[str] = (), *, wrapper: Command = ()
    ) -> Outcome:
        """Two ranks. `wrapper` runs inside the rig, and gets the job as further arguments."""
        rig: Command = [RIGS / "run-in-vm", "bash", "-c", 'rails $0 && exec "$@"', " ".join(rates), *wrapper]
        ends = "--rank-env 0:NCCL_IB_HCA=rxe_a --rank-env 1:NCCL_IB_HCA=rxe_b"
        arguments = f"--ranks 2 {ends} --idle-sleep 500 {arguments}"
        return self._bench(side, rig, ["NCCL_SOCKET_IFNAME=lo", *variables], arguments, verbs=True)

    def tcp(
        self,
        side: Side,
        hosts: int,
        rates: Sequence[str],
        arguments: str,
        variables: Sequence[str] = (),
        *,
        queue: str | None = None,
        wrapper: Command = (),
        launcher: Command = ("bash", "-c", '$MPIRUN "$@"', "bash"),
    ) -> Outcome:
        rig: list[str | Path] = ["env", f"QUEUE={queue}"] if queue else []
        rig += [RIGS / "hosts", str(hosts), " ".join(rates), *wrapper, *launcher]
        return self._bench(side, rig, ["NCCL_SOCKET_IFNAME=rail", *variables], arguments, verbs=False)

    def loopback(self, side: Side, arguments: str) -> Outcome:
        return self._bench(side, (), ["NCCL_SOCKET_IFNAME=lo"], arguments, verbs=False)

    def simulated(
        self,
        side: Side,
        rates: Sequence[str],
        arguments: str,
        variables: Sequence[str] = (),
        *,
        wrapper: Callable[[str], Command] = lambda _: (),
    ) -> Outcome:
        """`wrapper` is given the fabric's folder."""
        with tempfile.TemporaryDirectory(prefix="braid-sim-") as folder:
            simulator = [
                f"LD_LIBRARY_PATH={self._built('sim')}",
                f"SIMVERBS_PORTS={','.join(rates)}",
                f"SIMVERBS_FABRIC={folder}/fabric",
                f"SIMVERBS_COUNTERS={folder}",
                "NCCL_SOCKET_IFNAME=lo",
            ]
            outcome = self._bench(side, wrapper(f"{folder}/fabric"), [*simulator, *variables], arguments, verbs=True)
            totals = {name: counters.simulator_total(Path(folder), name) for name in SIMULATOR_COUNTERS}
        if not totals["sendDoorbells"]:
            raise Failed("the simulated libibverbs carried nothing")
        messages = sum(rank["messages_sent"] for rank in outcome.report["ranks"])
        return Outcome(outcome.report, outcome.output, {name: total / messages for name, total in totals.items()})

    def disturbed(
        self, rig: str, ranks: int, rates: Sequence[str], arguments: str, plan: Sequence[Fault], *options: str
    ) -> Outcome:
        """Braid with its default settings, under `inject` and its `options`."""
        wrapper = partial(inject.wrapper, self._options.build, plan, *options)
        default = ["BRAID_TRANSPORT=auto"]
        if rig == "soft-roce":
            return self.soft_roce("braid", rates, arguments, default, wrapper=wrapper())
        arguments = f"--idle-sleep 100 {arguments}"
        if rig == "tcp":
            return self.tcp("braid", ranks, rates, arguments, wrapper=wrapper(), launcher=["on-each-host"])
        arguments += f" --ranks {ranks}" + "".join(f" --rank-env {r}:SIMVERBS_HOST=h{r + 1}" for r in range(ranks))
        return self.simulated("braid", rates, arguments, default, wrapper=partial(wrapper, "--fabric"))

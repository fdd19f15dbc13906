"""The faults that a GPU job runs under, and the proof that they hit it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from e2e.gpu import rounds
from e2e.gpu.evidence import Network, braid_bytes
from support.rigs import inject, job
from support.rigs.faults import Fault, outage
from support.rigs.rates import Mix
from support.rigs.session import Failed

_CYCLE_SECONDS = 7


def rails(network: Network) -> Mix:
    """So slow that they, and not the machine, decide how long a job takes."""
    return Mix(("200mbit",) * 2 if network.gpudirect else ("400mbit",) * 3)


def ranks(network: Network) -> int:
    return 2 if network.gpudirect else 4


@dataclass(frozen=True)
class Plan:
    faults: Sequence[Fault]
    every: int | None = None  # seconds
    after_first_round: bool = False  # rather than once traffic flows
    settings: Mapping[str, str] = field(default_factory=dict)

    def wrapper(self, network: Network, build: Path, folder: Path) -> list[str | Path]:
        options: list[str | Path] = ["--every", str(self.every)] if self.every else []
        if self.after_first_round:
            options += ["--after", folder / rounds.UNDISTURBED_DONE]
        if network.transport == "verbs":
            options += ["--fabric", folder / "fabric"]
        return inject.wrapper(build, self.faults, *options)


def cycle(network: Network, *, after_first_round: bool = False) -> Plan:
    if network.transport == "tcp":
        device, worst = "rail", outage(2, 3.5, 1, ["rail1"], "lose") + outage(2.3, 3.5, 1, ["rail2"], "unplug")
    else:
        device, worst = "sim", outage(2, 3.5, 2, ["sim"], "down")
    faults = [*outage(0.5, 1.2, 2, [f"{device}1"], "down"), *worst, *outage(5, 6, 1, [f"{device}0"], "lose")]
    # GPU memory would otherwise sit these short outages out.
    return Plan(faults, _CYCLE_SECONDS, after_first_round, {"BRAID_STAGING_DELAY_MS": "0"})


def check(network: Network, logs: Sequence[str]) -> str:
    """Fails unless routes were fenced and, on verbs, TCP carried payload. Returns what happened."""
    counts = [re.findall(job.FENCED, log)[-1:] for log in logs]  # they are cumulative
    fenced, replayed = (sum(int(last[0][i]) for last in counts if last) for i in (0, 1))
    if not fenced:
        raise Failed("no route was fenced, so the faults missed the job")
    everything = "\n".join(logs)
    note = f"{fenced} routes fenced, {replayed} slices replayed, {len(re.findall(job.BACK, everything))} routes back"
    if network.transport == "tcp":
        return note
    over_tcp = sum(size for log in logs for rail, size in braid_bytes(log)[0].items() if rail.startswith("rail"))
    if not over_tcp or not re.search(job.TO_TCP, everything):
        raise Failed("nothing went over TCP while all RDMA was down")
    return f"{note}, {over_tcp / 1e6:.1f} MB over TCP"

"""Proves which transport carried a job: NCCL silently falls back to its own when a plugin does not load."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from support.rigs.session import Failed
from support.rigs.table import Side

Transport = Literal["tcp", "verbs"]
MGMT_BYTES_PER_RANK = 256 << 10  # with 0.01% of the payload, room for MPI's own traffic


@dataclass(frozen=True)
class Network:
    side: Side
    transport: Transport
    v8_only: bool = False
    gpudirect: bool = False
    one_sided: bool = False

    @property
    def nccl_name(self) -> str:
        return "Braid" if self.side == "braid" else "Socket" if self.transport == "tcp" else "IB"


@dataclass(frozen=True)
class Evidence:
    logs: Sequence[str]  # NCCL's, one a rank
    switch: Counter[str]  # bytes sent into each of the hosts' networks
    simulated: int  # bytes written through the simulated libibverbs
    disturbed: bool = False  # by faults, under which verbs may fall back to TCP


def braid_bytes(log: str) -> tuple[Counter[str], Counter[str]]:
    """What a process sent and received on each rail. The counts are cumulative, so the last line has the totals."""
    lines = re.findall(r"NET/Braid: bytes sent/received:(.*)", log)
    rails = re.findall(r"(\S+)=(\d+)/(\d+)", lines[-1]) if lines else []
    return Counter({r: int(sent) for r, sent, _ in rails}), Counter({r: int(received) for r, _, received in rails})


def _check_braid(network: Network, evidence: Evidence, payload: int) -> Counter[str]:
    rail_prefix = "rail" if network.transport == "tcp" else ("sim", "rail") if evidence.disturbed else "sim"
    all_sent: Counter[str] = Counter()
    all_received: Counter[str] = Counter()
    for rank, log in enumerate(evidence.logs):
        if not re.search(rf"NET/Braid: version \S+ transport {network.transport}\b", log):
            raise Failed(f"rank {rank} did not start Braid with transport {network.transport}")
        if network.v8_only and not re.search(r"Loaded net plugin Braid \(v8\)", log):
            raise Failed(f"rank {rank} did not load Braid as ncclNet v8")
        for direction in ("send", "receive") if network.gpudirect and not network.one_sided else ():
            if not re.search(rf"\[{direction}\] via NET/Braid/\S*GDRDMA", log):
                raise Failed(f"rank {rank} did not {direction} with GDRDMA")
        sent, received = braid_bytes(log)
        if not sent.total() or not received.total():
            raise Failed(f"rank {rank} logged no bytes sent and received by Braid")
        for rail in sent + received:
            if not rail.startswith(rail_prefix):
                raise Failed(f"rank {rank} carried payload on {rail}")
        all_sent += sent
        all_received += received
    if min(all_sent.total(), all_received.total()) < payload:
        raise Failed(f"Braid sent {all_sent.total()} B and received {all_received.total()} B of {payload} B")
    return all_sent


def _check_one_sided(evidence: Evidence, payload: int) -> None:
    """NCCL may fall back to sends and receives, which Braid would carry too."""
    moved = sum(map(int, re.findall(r"NET/Braid: one-sided: (\d+) bytes", "\n".join(evidence.logs))))
    if moved < payload:
        raise Failed(f"Braid's puts and gets moved {moved} B of {payload} B")


def check(network: Network, evidence: Evidence, payload: int) -> dict[str, object]:
    """Fails unless at least `payload` bytes crossed `network`, and none crossed mgmt. Returns the counts."""
    for rank, log in enumerate(evidence.logs):
        used = set(re.findall(r"Using network (\S+)", log))
        if used != {network.nccl_name}:
            raise Failed(f"rank {rank} used {', '.join(sorted(used)) or 'no network'}, not {network.nccl_name}")
    counts: dict[str, object] = {"least_payload": payload, "switch": dict(evidence.switch)}
    if network.side == "braid":
        counts["braid_sent"] = dict(_check_braid(network, evidence, payload))
    if network.one_sided:
        _check_one_sided(evidence, payload)

    mgmt = evidence.switch["mgmt"]
    if mgmt > MGMT_BYTES_PER_RANK * len(evidence.logs) + payload // 10_000:
        raise Failed(f"{mgmt} B crossed mgmt")
    if network.transport == "verbs":
        counts["simulated"] = carried = evidence.simulated
        if evidence.disturbed:
            carried += evidence.switch.total() - mgmt
    else:
        carried = evidence.switch.total() - mgmt
    if carried < payload:
        raise Failed(f"the {network.transport} rails counted {carried} B of {payload} B")
    return counts

"""What the log of a job says about the way that its bytes took."""

import re
from dataclasses import dataclass

from support.rigs import job
from support.rigs.session import Failed, last_line

_COMPLAINT = re.compile(r"(?:WARN |Test \w+ failure |Test timeout|braid bench: |error while loading ).*")


@dataclass(frozen=True, order=True)
class Start:
    transport: str
    rails: str
    gpudirect: str


def starts(log: str) -> list[Start]:
    """Each different way in which Braid started on some rank."""
    found = re.findall(r"NET/Braid: version \S+ transport (\w+), rails ([^,\n]*), GPUDirect (.*?), tuner ", log)
    return sorted({Start(*parts) for parts in found})


def complaint(log: str, output: str) -> str:
    found = _COMPLAINT.search(f"{log}\n{output}")
    return last_line(found[0] if found else log if log.strip() else output)


def check_undisturbed(log: str) -> None:
    """Failover would hide a broken path behind right values."""
    if news := re.search(f"(?:{job.DOWN}|{job.TO_TCP}).*", log):
        raise Failed(f"the values were right, but {last_line(news[0])}")
    started = starts(log)
    if any(start.transport == "verbs" for start in started):
        ports = {rail for start in started for rail in start.rails.split() if start.transport == "verbs"}
        for line in re.findall(r"NET/Braid: bytes sent/received:((?: \S+=\d+/\d+)+)$", log, re.MULTILINE):
            for rail in re.findall(r" (\S+)=[1-9]", line):
                if rail not in ports:
                    raise Failed(f"the values were right, but some went over TCP on {rail}, for want of an RDMA route")


def gpudirect(log: str) -> list[str]:
    return [way for way in ("send", "receive") if re.search(rf"\[{way}\] via NET/\S*/GDRDMA", log)]


def pxn_connections(log: str) -> int:
    """NCCL names the rank whose proxy sends, if it is another."""
    return len(re.findall(r"\[send\] via NET/Braid/\d+\(\d+\)", log))


def enables_ll128(log: str) -> bool:
    """NCCL's table has a latency/bandwidth for LL, LL128 and Simple under each algorithm."""
    rows = (re.findall(r"/ *([\d.]+) \|", row) for row in re.findall(r" AllReduce \|(.*)", log))
    return "proto LL128" in log or any(float(bandwidth) > 0 for row in rows for bandwidth in row[1::3])

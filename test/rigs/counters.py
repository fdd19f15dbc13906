"""Counts that come from the network itself, so that no plugin is taken at its word."""

import json
import re
from collections import Counter
from pathlib import Path


def switch_bytes(proc_net_dev: str) -> Counter[str]:
    """What all hosts sent into `mgmt`, `rail0` and so on, from /proc/net/dev as seen under `hosts`."""
    sent: Counter[str] = Counter()
    for rail, size in re.findall(r"^\s*h\d+(?:m|r(\d+)):\s*(\d+)", proc_net_dev, re.MULTILINE):
        sent[f"rail{rail}" if rail else "mgmt"] += int(size)
    return sent


def shaper_drops(qdiscs: str) -> int:
    """The packets that all shapers dropped, from the output of `tc -s qdisc show`."""
    counts = re.findall(r"^qdisc tbf .*\n Sent .*\(dropped (\d+),", qdiscs, re.MULTILINE)
    if not counts:
        raise ValueError("tc listed no shaper")
    return sum(map(int, counts))


def simulator_total(folder: Path, counter: str) -> int:
    """One counter of the simulated libibverbs, over all ports of all processes that wrote to SIMVERBS_COUNTERS."""
    processes = (json.loads(file.read_text()) for file in folder.glob("simverbs-*.json"))
    return sum(port[counter] for process in processes for port in process["ports"])

"""Byte counts that come from the network itself, so that no plugin is taken at its word."""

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


def simulator_total(folder: Path, counter: str) -> int:
    """One counter of the simulated libibverbs, over all ports of all processes that wrote to SIMVERBS_COUNTERS."""
    processes = (json.loads(file.read_text()) for file in folder.glob("simverbs-*.json"))
    return sum(port[counter] for process in processes for port in process["ports"])

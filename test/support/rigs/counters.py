"""Counts that come from the network itself, so that no plugin is taken at its word."""

import contextlib
import json
import os
import re
from collections import Counter
from pathlib import Path

_BLOCK_BYTES = 16 << 10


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


def wire_bytes() -> Counter[str]:
    """Inside a rig: what `rail0`, `rxe0`, `lo` and so on have carried so far."""
    devices = Path("/proc/net/dev").read_text()
    carried = switch_bytes(devices)
    for rail, size in re.findall(r"^\s*(?:lo|[ab](\d+)):\s*(\d+)", devices, re.MULTILINE):
        carried[f"rxe{rail}" if rail else "lo"] += int(size)
    return carried


def simulator_rings(fabric: Path) -> int:
    """The bytes of the simulator's rings that packets have filled. It has no counter to read while it runs."""
    filled = 0
    for inbox in fabric.glob("inbox-*"):
        # The files are sparse. Seeking past the last data ends the loop.
        with contextlib.suppress(OSError), inbox.open("rb", buffering=0) as file:
            while True:
                file.seek(file.tell(), os.SEEK_DATA)
                block = file.read(_BLOCK_BYTES)
                filled += len(block) * (block.count(0) < len(block) * 0.9)
    return filled

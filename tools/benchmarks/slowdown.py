"""Inside `hosts` or `run-in-vm`: runs a job, slows one rail in the middle of it, and later restores the rail.

Prints when the three phases began and when the last ended, in nanoseconds of the monotonic clock.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

MARK = "slowdown: phases at"
_UNDER_WAY_BYTES = 256 << 10  # more than making the connections puts on a rail

# For each network namespace, as the options that take tc there, the devices to change.
Links = dict[tuple[str, ...], list[str]]


def links_of(rail: int) -> Links:
    """Both ends of every cable of the rail."""
    if "braid_test_vm" in Path("/proc/cmdline").read_text().split():
        return {(): [f"a{rail}", f"b{rail}"]}
    if not os.environ.get("HOSTS", "").startswith("10.77.0.1"):
        sys.exit("slowdown: this changes traffic shapers, so it runs only inside hosts or run-in-vm")
    hosts = [f"h{number}" for number in range(1, os.environ["HOSTS"].count(",") + 2)]
    return {(): [f"{host}r{rail}" for host in hosts], **{("-n", host): [f"rail{rail}"] for host in hosts}}


class Change:
    """Sets shapers to a share of the rates that they have now. Its tc processes start early, so that it is quick."""

    def __init__(self, links: Links, share: float) -> None:
        self._batches: list[tuple[subprocess.Popen[str], str]] = []
        for namespace, devices in links.items():
            listing = json.loads(subprocess.check_output(["tc", *namespace, "-json", "-raw", "qdisc", "show"]))
            shapers = {qdisc["dev"]: qdisc["options"] for qdisc in listing if qdisc["kind"] == "tbf"}
            commands = ""
            for device in devices:
                # The queue keeps its size in bytes, as a switch's buffer would.
                rate, burst, limit = (shapers[device][name] for name in ("rate", "burst", "limit"))
                commands += (
                    f"qdisc change dev {device} root tbf rate {rate * share:.0f}bps burst {burst} limit {limit}\n"
                )
            tc = subprocess.Popen(["tc", *namespace, "-batch", "-"], stdin=subprocess.PIPE, text=True)
            self._batches.append((tc, commands))

    def apply(self) -> None:
        for tc, commands in self._batches:
            assert tc.stdin
            with tc.stdin:
                tc.stdin.write(commands)
        if any(tc.wait() for tc, _ in self._batches):
            sys.exit("slowdown: tc could not change the rail")


def bytes_received(device: str) -> int:
    return int(re.findall(rf"^\s*{device}:\s*(\d+)", Path("/proc/net/dev").read_text(), re.MULTILINE)[0])


def main() -> int:
    parser = argparse.ArgumentParser(prog="slowdown", description=__doc__)
    parser.add_argument("rail", type=int)
    parser.add_argument("share", type=float, help="of its rate that the rail keeps")
    parser.add_argument("seconds", type=float, help="of each phase")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    links = links_of(options.rail)
    changes = [Change(links, options.share), Change(links, 1)]

    job = subprocess.Popen(options.command)
    while job.poll() is None and bytes_received(links[()][0]) < _UNDER_WAY_BYTES:
        time.sleep(0.05)
    time.sleep(options.seconds / 8)  # until the first messages have arrived
    times = [time.monotonic_ns()]
    for change in [*changes, None]:
        try:
            sys.exit(job.wait(options.seconds) or "slowdown: the job ended before the last phase did")
        except subprocess.TimeoutExpired:
            times.append(time.monotonic_ns())
        if change:
            change.apply()
    status = job.wait()
    print(MARK, *times)
    return status


if __name__ == "__main__":
    sys.exit(main())

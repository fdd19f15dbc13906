"""Inside a rig: runs a job, applies a timed list of faults once its traffic flows, and prints a timeline at the end."""

import argparse
import contextlib
import itertools
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from support.rigs import counters, faults
from support.rigs.faults import Fault, Rails
from support.rigs.job import Job
from support.rigs.session import RIGS, Failed

_UNDER_WAY_BYTES = 1 << 20  # more than making the connections takes
_START_SECONDS = 120


def wrapper(build: Path, plan: Sequence[Fault], *options: str | Path) -> list[str | Path]:
    """The command that runs its further arguments under these faults."""
    return ["env", f"PYTHON={sys.executable}", RIGS / "inject", "--build", build, *options, ",".join(map(str, plan))]


def _flows(options: argparse.Namespace) -> bool:
    if options.after:
        return bool(options.after.exists())
    if options.fabric:
        return counters.simulator_rings(options.fabric) > _UNDER_WAY_BYTES
    carried = counters.wire_bytes()
    return carried.total() - carried["mgmt"] - carried["lo"] > _UNDER_WAY_BYTES


def _schedule(plan: Sequence[Fault], period: float | None) -> Iterator[Fault]:
    for turn in itertools.count() if period and plan else [0]:
        yield from (replace(fault, seconds=fault.seconds + turn * (period or 0)) for fault in plan)


def _note_usage(job: Job) -> None:
    for pid in job.ranks():
        with contextlib.suppress(OSError, LookupError):
            status = dict(re.findall(r"(\w+):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))
            descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
            job.note(f"usage {pid}: {status['VmRSS']} KiB, {descriptors} descriptors, {status['Threads']} threads")


def _disturb(job: Job, rails: Rails, options: argparse.Namespace) -> None:
    job.wait_until(lambda: _flows(options), "its traffic flowed", _START_SECONDS)
    job.note("traffic flows")
    start = time.monotonic()
    for fault in _schedule(options.faults, options.every):
        if job.wait(max(0, start + fault.seconds - time.monotonic())) is not None:
            return
        if options.usage and fault.action != "restore":  # while the rails are mostly whole
            _note_usage(job)
        job.note(f"fault {fault.host} {fault.device} {fault.action}")
        try:
            rails.apply(fault.host, fault.device, fault.action)
        except Failed:
            if job.wait(5) is None:  # else its ranks had merely left the fabric
                raise


def main() -> int:
    parser = argparse.ArgumentParser(prog="inject", description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=Path("build"), metavar="DIR", help="Braid's build folder")
    add("--fabric", type=Path, metavar="DIR", help="the job's SIMVERBS_FABRIC")
    add("--after", type=Path, metavar="FILE", help="start the clock once this exists, not once traffic flows")
    add("--every", type=float, metavar="SECONDS", help="repeat the faults until the job ends")
    add("--usage", action="store_true", help="note each rank's memory, descriptors and threads before each fault")
    add("faults", type=faults.parse, help="such as '1 2 rail1 down, 3 2 rail1 restore': seconds, host, device, action")
    add("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a job that hangs needs its timeline most

    rails = Rails(options.build, options.fabric)
    rails.warm_up(options.faults)
    job = Job(options.command)
    try:
        _disturb(job, rails, options)
        return job.wait() or 0
    except (Failed, OSError, KeyboardInterrupt) as reason:
        job.note(f"inject: {str(reason) or 'interrupted'}")
        job.process.terminate()
        return job.wait(4) or 1
    finally:
        print(job.timeline(), end="", flush=True)


if __name__ == "__main__":
    sys.exit(main())

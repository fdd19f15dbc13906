"""Repeats a framework's job while faults are applied. Every round must give the results of an undisturbed one."""

import hashlib
import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

SECONDS = "JOB_SECONDS"  # a variable: how long to go on after the undisturbed round
UNDISTURBED_DONE = "undisturbed-done"  # a file in the job's folder, which lets the faults begin

Record = Callable[[bytes], None]


def run(rank: int, one_round: Callable[[Record], int]) -> str:
    """`one_round` records its results and returns the bytes that it sent. Returns the line that reports success."""
    folder, seconds = Path(os.environ["JOB_FOLDER"]), float(os.environ.get(SECONDS, 0))
    undisturbed = hashlib.sha256()
    sent = one_round(undisturbed.update)
    end = time.monotonic() + seconds
    (folder / UNDISTURBED_DONE).touch()
    for number in itertools.count(1) if seconds else ():
        # No rank can finish a round that rank 0 has not begun, so all of them see its decision.
        last = folder / f"last-round-{number}"
        if rank == 0 and time.monotonic() > end:
            last.touch()
        digest = hashlib.sha256()
        sent += one_round(digest.update)
        if digest.digest() != undisturbed.digest():
            sys.exit(f"DigestError: rank {rank}'s results of round {number} differ from the undisturbed ones")
        if last.exists():
            break
    return f"rank {rank} is right, and sent {sent} bytes, with digest {undisturbed.hexdigest()[:16]}\n"

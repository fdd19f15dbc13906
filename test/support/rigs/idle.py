"""The processor time that Braid's threads take in this process while it does nothing."""

import time
from pathlib import Path

SETTLE_SECONDS, SECONDS = 0.2, 2


def _used() -> dict[int, float]:
    names = {int(comm.parent.name): comm.read_text() for comm in Path("/proc/self/task").glob("*/comm")}
    # The clock that pthread_getcpuclockid gives. /proc has only ticks, unless the kernel keeps schedstat.
    return {thread: time.clock_gettime(~thread << 3 | 6) for thread, name in names.items() if name.startswith("braid-")}


def measure(seconds: float = SECONDS) -> tuple[float, int]:
    """Their share of one core, and their number."""
    time.sleep(SETTLE_SECONDS)
    start, before = time.monotonic(), _used()
    time.sleep(seconds)
    after = _used()
    return sum(used - before.get(thread, 0) for thread, used in after.items()) / (time.monotonic() - start), len(after)

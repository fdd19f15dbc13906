"""What plain TCP streams carry all-to-all between the test hosts, on the cores that NCCL's ranks get."""

import os
import re

from support.rigs.contest import Spread
from support.rigs.session import RIGS, Failed, Session, last_line
from support.rigs.table import Cell, Side


def trials(hosts: int, cores: int) -> list[str]:
    """As STREAMS:THREADS: a thread for each core, twice as many, and a thread for each stream."""
    fitting = max(1, cores // (2 * hosts))  # for each host and direction
    pairs = [(threads, threads) for threads in (fitting, 2 * fitting)]
    pairs += [(streams, streams * (hosts - 1)) for streams in ((6, 16) if hosts == 2 else (1, 2))]
    return [f"{streams}:{threads}" for streams, threads in dict.fromkeys(pairs)]


class Limit:
    """Measured once, for whichever case asks first."""

    def __init__(self, session: Session, hosts: int) -> None:
        self._session = session
        self._hosts = hosts
        self._runs: dict[str, list[float]] = {}

    def _best(self) -> tuple[str, Spread]:
        if not self._runs:
            wanted = trials(self._hosts, len(os.sched_getaffinity(0)))
            program, turns = self._session.built("tcp-limit"), wanted * self._session.options.repeats
            status, output = self._session.execute([RIGS / "hosts", str(self._hosts), "max", program, *turns])
            found = re.findall(r"^(\d+:\d+) (\d+) B/s$", output, re.MULTILINE)
            if status != 0 or len(found) != len(turns):
                raise Failed(f"exit {status}: {last_line(output)}")
            for trial, speed in found:
                self._runs.setdefault(trial, []).append(int(speed) / 1e9)
        return max(((trial, Spread(speeds)) for trial, speeds in self._runs.items()), key=lambda one: one[1].median)

    def gigabytes_per_second(self) -> float:
        return self._best()[1].median

    def measure(self, _side: Side) -> Cell:
        _, best = self._best()
        each = ", ".join(f"{trial} {Spread(speeds).median:.2f}" for trial, speeds in self._runs.items())
        return Cell(f"{best} GB/s", best.median, note=f"plain TCP; by streams:threads {each}", data=dict(self._runs))

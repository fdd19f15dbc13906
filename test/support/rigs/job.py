"""A job that is watched from inside its rig: its warnings, its ranks' processes, and a timeline of both."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from support.rigs.session import Failed

# What Braid logs as routes come and go.
DOWN = r"route .* is down"
BACK = r"route .* is back"
TO_TCP = r"no RDMA route to \S+ is left"
BACK_ON_RDMA = r"is back on RDMA"
NO_ROUTE = r"no route for [\d.]+ s"
FENCED = r"routes fenced/slices replayed: (\d+)/(\d+)"

Event = tuple[int, str]  # nanoseconds of the monotonic clock, and what happened


def read_timeline(output: str) -> list[Event]:
    return [(int(at), what) for at, what in re.findall(r"^timeline: (\d+) \S+ s +(.*)", output, re.MULTILINE)]


def _family(root: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [root]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


class Job:
    def __init__(self, command: Sequence[str | Path], stdout: IO[bytes] | None = None, *, echo: bool = True) -> None:
        self.process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE)
        self.log: list[str] = []  # its standard error
        self._start_ns = time.monotonic_ns()
        self._events: list[Event] = []
        self._reader = threading.Thread(target=self._read, args=(echo,), daemon=True)
        self._reader.start()

    def _read(self, echo: bool) -> None:
        assert self.process.stderr
        for raw in self.process.stderr:
            line = raw.decode(errors="replace").rstrip()
            self.log.append(line)
            if " INFO " not in line:
                self.note(line)
            if echo:
                os.write(sys.stderr.fileno(), raw)

    def note(self, what: str) -> None:
        self._events.append((time.monotonic_ns(), what))

    def timeline(self) -> str:
        return "".join(f"timeline: {at} {(at - self._start_ns) / 1e9:.3f} s  {what}\n" for at, what in self._events)

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, or None if the job is still running after this long."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
            self._reader.join(2)  # a stray may hold the pipe open
        return self.process.returncode

    def wait_until(self, happened: Callable[[], object], what: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not happened():
            if self.process.poll() is not None:
                status = self.wait()
                if happened():
                    return
                raise Failed(f"the job ended with status {status} before {what}")
            if time.monotonic() > deadline:
                raise Failed(f"waited {seconds:g} s in vain until {what}")
            time.sleep(0.02)

    def ranks(self) -> list[int]:
        """The processes that have loaded Braid."""
        found = []
        for pid in _family(self.process.pid):
            with contextlib.suppress(OSError):
                if "libnccl-net-braid.so" in Path(f"/proc/{pid}/maps").read_text():
                    found.append(pid)
        return found

    def kill(self) -> None:
        if self.process.poll() is None:
            for pid in _family(self.process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.wait()

"""The steps of a failover test, inside its rig. Each waits for its effect, so none depends on the machine's speed."""

import json
import os
import re
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support.rigs import counters
from support.rigs.faults import Rails
from support.rigs.job import FENCED, Job
from support.rigs.session import Failed

_LEAST_BYTES = 256 << 10  # far more than probes and retransmissions put on a rail
_LONGEST_SECONDS = 120


class Drill:
    """One checked all-to-all between two ranks, which runs until `finish`."""

    def __init__(self, build: Path, folder: Path, patience: float) -> None:
        self.build = build
        self.fabric = folder / "fabric"
        self._rails = Rails(build, self.fabric)
        self._patience = patience
        self._report = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` closes it)
        self._seen = 0  # the lines that were logged before the last fault
        self._proof_bytes = 0

    def start(self, launcher: Sequence[str | Path], variables: Sequence[str], size: int, flags: str) -> None:
        # More than the iterations under way can move, so a job that is stuck never gets there.
        self._proof_bytes = max(3 * size, _LEAST_BYTES)
        flags += f" --json -b {size} -e {size} -w 0 --duration {_LONGEST_SECONDS} --timeout {2 * self._patience}"
        command = [*launcher, "env", "NCCL_DEBUG=INFO", *variables, self.build / "braid", "bench", *flags.split()]
        self.job = Job(command, self._report, echo=False)

    def close(self) -> None:
        self.job.kill()
        self._report.close()
        self._rails.restore_links()

    def fault(self, host: int, devices: str, action: str) -> None:
        self._seen = len(self.job.log)
        for device in devices.split():
            self.job.note(f"fault {host} {device} {action}")
            self._rails.apply(host, device, action)

    def signal_host_2(self, number: signal.Signals) -> None:
        self._seen = len(self.job.log)
        self.job.note(f"{number.name} to host 2")
        (pid,) = (
            pid for pid in self.job.ranks() if b"RANK=1" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        )
        os.kill(pid, number)

    def runs_on(self, seconds: float) -> None:
        if (status := self.job.wait(seconds)) is not None:
            raise Failed(f"the job ended with status {status}")

    def carries(self, *wires: str) -> None:
        """Waits until each of these has carried several iterations' worth, by the network's own count."""
        before = counters.wire_bytes()
        self.job.wait_until(
            lambda: min((counters.wire_bytes() - before)[wire] for wire in wires) > self._proof_bytes,
            f"traffic flowed on {' and '.join(wires)}",
            self._patience,
        )
        self.job.note(f"traffic flows on {' and '.join(wires)}")

    def simulator_carries(self) -> None:
        self.job.wait_until(lambda: counters.simulator_rings(self.fabric) > 1 << 20, "traffic flowed", self._patience)

    def logs(self, pattern: str, ranks: str = r"\d") -> None:
        """Waits for a warning that follows the last fault."""
        line = re.compile(rf"\[{ranks}\] WARN .*{pattern}")
        self.job.wait_until(
            lambda: any(map(line.match, self.job.log[self._seen :])), f"it logged '{line.pattern}'", self._patience
        )

    def never_logged(self, pattern: str) -> None:
        if line := next(filter(re.compile(pattern).search, self.job.log), None):
            raise Failed(f"it logged: {line}")

    def _end(self, expected: int) -> dict[str, Any]:
        self.job.wait_until(lambda: self.job.process.poll() is not None, "the job ended", self._patience)
        if (status := self.job.wait()) != expected:
            raise Failed(f"the job ended with status {status}, not {expected}")
        self.never_logged(r"Sanitizer|runtime error|first wrong byte")
        self._report.seek(0)
        report: dict[str, Any] = json.load(self._report)
        return report

    def finish(self, *, fenced: bool = True) -> set[str]:
        """Ends a job that must have got every byte right, and returns the rails on which Braid says that it sent."""
        self.job.note("asked to finish")
        self.job.process.send_signal(signal.SIGUSR1)
        report = self._end(0)
        if fenced and not any(map(re.compile(FENCED).search, self.job.log)):
            raise Failed(f"it never logged '{FENCED}'")
        return {rail["name"].removesuffix(":1") for rail in report["rails"] if rail["bytes_sent"]}

    def ends_with_remote_error(self) -> None:
        if "returned ncclRemoteError" not in (error := self._end(1)["error"]):
            raise Failed(f"no call returned ncclRemoteError: {error}")

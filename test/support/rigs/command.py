"""For tests that run the `braid` command as a user would, on loopback."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

LIMIT_S = 60
SKIPPED = 77
# Whatever launched or configured the test run must not reach the job under test.
FOREIGN = ("NCCL_", "BRAID_", "OMPI_", "PMI", "MPI_", "SLURM_", "TORCHELASTIC_", "MASTER_", "RANK", "WORLD_SIZE")


def state_and_session(pid: str) -> tuple[str, int]:
    try:
        fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "Z", 0
    return fields[0], int(fields[3])


class Job:
    """One command in a session of its own, so that anything it leaves behind can be found."""

    def __init__(self, command: list[str], directory: str, variables: dict[str, str]) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        environment |= {"BRAID_TRANSPORT": "tcp", "NCCL_SOCKET_IFNAME": "lo"}
        environment |= {"HOME": directory, "XDG_STATE_HOME": ""} | variables
        self.process = subprocess.Popen(
            command,
            cwd=directory,
            env={name: value for name, value in environment.items() if value},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
        self.out = self.err = ""

    def errors_so_far(self) -> str:
        try:
            return self.process.communicate(timeout=0.05)[1]
        except subprocess.TimeoutExpired as running:
            return (running.stderr or b"").decode(errors="replace")

    def finish(self) -> int:
        self.out, self.err = self.process.communicate(timeout=LIMIT_S)
        return self.process.returncode

    def alive(self) -> list[int]:
        states = {int(pid): state_and_session(pid) for pid in os.listdir("/proc") if pid.isdigit()}
        return [pid for pid, (state, session) in states.items() if session == self.process.pid and state != "Z"]

    def stop(self) -> None:
        if self.alive():
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, self.directory)

    def launch(self, command: list[str], variables: dict[str, str]) -> Job:
        job = Job(command, self.directory, variables)
        self.addCleanup(job.stop)
        return job

    def reserve_ports(self, count: int) -> list[socket.socket]:
        """Consecutive loopback ports, bound so that `braid` can share each one until we listen on it."""
        for _ in range(100):
            first = random.randrange(20_000, 30_000)  # below those that outgoing streams leave in TIME-WAIT
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
                for port, one in enumerate(sockets, first):
                    one.bind(("127.0.0.1", port))
                    one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                self.addCleanup(stack.pop_all().close)
                return sockets
        self.fail("no run of free ports")

    def until(self, condition: Callable[[], object], seconds: float = LIMIT_S / 2) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            self.assertLess(time.monotonic(), deadline, "it did not happen in time")
            time.sleep(0.02)

    def expect(self, job: Job, status: int, *messages: str) -> Job:
        self.assertEqual(job.finish(), status, job.err)
        for message in messages:
            self.assertIn(message, job.err)
        deadline = time.monotonic() + 5
        while job.alive() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual(job.alive(), [])
        return job


def main(tests: list[str]) -> None:
    outcome = unittest.main(argv=[sys.argv[0], *tests], exit=False, verbosity=2).result
    sys.exit(1 if not outcome.wasSuccessful() else SKIPPED if outcome.skipped else 0)

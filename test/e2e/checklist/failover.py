"""Tells the user when to take a port down and up again, and follows Braid's warnings. It touches no interface."""

import re
import tempfile
import time

from e2e.checklist.launcher import Command, Launcher, Run
from support.rigs import job
from support.rigs.session import Failed, Skipped


def _tell(text: str) -> None:
    print(f">>> {text}", flush=True)


def _guide(running: job.Job, seconds: float, deadline: float) -> None:
    def logged(pattern: str) -> bool:
        """Waits for it until the job ends."""
        while not any(re.search(pattern, line) for line in running.log):
            if running.wait(0.1) is not None:
                return any(re.search(pattern, line) for line in running.log)
            if time.monotonic() > deadline:
                raise Failed("the job hangs")
        return True

    if not logged(r"via NET/Braid") or running.wait(seconds / 20) is not None:
        return
    _tell(f"NOW, within {seconds / 2:.0f} s, take down one of Braid's ports on one host, but not the launcher's.")
    try:
        if logged(job.DOWN):
            running.wait(seconds / 10)
    finally:
        _tell("NOW bring the port up again.")
    if running.wait(max(0, deadline - time.monotonic())) is None:
        raise Failed("the job hangs")


def run(launcher: Launcher, program: Command, seconds: float, timeout: float) -> Run:
    """The program should last for at least these seconds. Its checks and the outage make it longer."""
    with tempfile.TemporaryFile() as output:
        running = job.Job(launcher.command("braid", program), output, echo=False)
        try:
            _guide(running, seconds, time.monotonic() + 5 * seconds + timeout)
        finally:
            running.process.terminate()  # which lets the launcher end its ranks
            running.wait(5)
            running.kill()
            launcher.keep(running.timeline() + "\n".join(running.log))
        output.seek(0)
        return Run(running.process.returncode, output.read().decode(errors="replace"), "\n".join(running.log))


def verdict(log: str) -> str:
    down, back = (len(re.findall(news, log)) for news in (job.DOWN, job.BACK))
    if not down:
        raise Skipped("no route went down while the job ran")
    if not back:
        raise Failed("0 wrong, but no route came back; if the port was late, try a longer --failover")
    return f"0 wrong; {down} routes went down and {back} came back" + (
        "; TCP stood in" if re.search(job.TO_TCP, log) else ""
    )

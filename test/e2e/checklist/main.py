"""Checks Braid on a real cluster in a few minutes. It changes nothing there, and leaves only its report."""

import argparse
import json
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from e2e.checklist.steps import Checklist, Step
from e2e.gpu import nccl_tests
from support.rigs.session import ROOT, Failed, Session, Skipped, absolute, positive


class Progress:
    """Runs each step once, after the one that it needs, and prints its line."""

    def __init__(self, session: Session, steps: Mapping[str, Step]) -> None:
        self.statuses: dict[str, str] = {}
        self._session = session
        self._steps = steps
        self._printed: list[str] = []

    def say(self, line: str) -> None:
        self._printed.append("".join(c if c.isprintable() else " " for c in line))
        print(self._printed[-1], flush=True)
        (self._session.folder() / "summary.txt").write_text("\n".join(self._printed) + "\n")

    def _outcome(self, name: str, step: Step) -> tuple[str, str]:
        if step.needs and self.take(step.needs) != "pass":
            return "skipped", f"needs {step.needs} to pass"
        self._session.log(f"step {name}", "")
        try:
            return "pass", step.check()
        except Skipped as reason:
            return "skipped", str(reason)
        except Failed as reason:
            return "FAIL", str(reason)
        except (OSError, ValueError, LookupError, ZeroDivisionError) as error:  # such as output in another format
            return "FAIL", repr(error)

    def take(self, name: str) -> str:
        if name not in self.statuses:
            self.statuses[name], text = self._outcome(name, self._steps[name])
            self.say(f"{self.statuses[name]:8}{name:18}{text}")
            if self.statuses[name] == "FAIL":
                self.say(f"{'':26}Send us the report, and {self._steps[name].send}.")
        return self.statuses[name]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/first-run",
        description=__doc__,
        usage="%(prog)s --nccl-tests DIR [OPTION...] -- LAUNCHER...",
        epilog="example: %(prog)s --nccl-tests ~/nccl-tests/build -- mpirun -np 16 -H a:8,b:8 --bind-to none",
    )
    add = parser.add_argument
    add("launcher", nargs="+", metavar="LAUNCHER", help="starts a program on at least two hosts, a rank for each GPU")
    add("--nccl-tests", type=absolute, required=True, metavar="DIR", help="its programs, built with MPI=1")
    add("--build", type=absolute, metavar="DIR", help="holds the braid command (default: ./dev's build, or on PATH)")
    add("--out", type=absolute, default="braid-first-run", metavar="DIR", help="for the report (default: %(default)s)")
    add("--step", action="append", metavar="NAME", help="run only this and what it needs; may be repeated")
    add("--failover", type=positive, metavar="SECONDS", help="add a job this long, in which you take a port down")
    add("--rendezvous", metavar="HOST:PORT", help="for braid bench: a free port on the first host")
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="for one run (default: %(default)s)")
    add("--budget", type=positive, default=1200, metavar="SECONDS", help="for all runs (default: %(default)s)")
    return parser


def _find_braid(parser: argparse.ArgumentParser, folder: Path | None) -> tuple[Path, Path]:
    """The command and its plugin, built or installed."""
    braid = (folder or ROOT / "build") / "braid"
    if folder is None and not braid.exists():
        braid = Path(shutil.which("braid") or braid).absolute()
    if not braid.is_file():
        parser.error(f"there is no {braid}; install Braid, run ./dev build, or give --build")
    asked = subprocess.run([braid, "env", "--json"], capture_output=True, text=True, check=False)
    if asked.returncode != 0:
        parser.error(f"{braid} names no plugin: {asked.stderr.strip()}")
    return braid, Path(json.loads(asked.stdout)["plugin"])


def _take_all(progress: Progress, names: Sequence[str]) -> bool:
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwinding ends the job that is running
        signal.signal(number, signal.default_int_handler)
    try:
        for name in names:
            progress.take(name)
    except KeyboardInterrupt:
        progress.say("interrupted")
        return False
    return True


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    options.braid, options.plugin = _find_braid(parser, options.build)
    session = Session(options)
    steps = Checklist(session).steps()
    for name in set(options.step or ()) - set(steps):
        parser.error(f"there is no step {name!r}; choose from {', '.join(steps)}")
    if shutil.which(options.launcher[0]) is None:
        parser.error(f"there is no launcher {options.launcher[0]!r}")
    try:
        for program in ("alltoall", "all_reduce"):
            nccl_tests.find(options.nccl_tests, program)
        session.log("arguments", shlex.join(sys.argv[1:]))
    except (Skipped, OSError) as reason:
        parser.error(str(reason))

    progress = Progress(session, steps)
    finished = _take_all(progress, options.step or list(steps))
    count = Counter(progress.statuses.values())
    progress.say(f"{count['pass']} passed, {count['FAIL']} failed, {count['skipped']} skipped; report in {options.out}")
    return int(not finished or count["FAIL"] > 0 or session.out_of_time)

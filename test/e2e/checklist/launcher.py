"""Starts programs through the user's launcher, with the user's settings, on Braid or on NCCL's own network."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.rigs.session import Session
from support.rigs.table import Side

Command = Sequence[str | Path]

# NCCL would log into the table on standard output, and the hosts may share no folder for log files. It opens the
# log by name, which the launcher's own standard error may not allow.
_RANK = "exec {log}> >(exec cat >&2); export NCCL_DEBUG_FILE=/dev/fd/$log;"
_RANK += ' export LD_LIBRARY_PATH=$0${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; exec "$@"'
_SIDES = {
    "braid": ["NCCL_NET_PLUGIN=braid", "NCCL_NET=Braid"],
    "stock": ["env", "-u", "NCCL_NET", "-u", "NCCL_TUNER_PLUGIN", "-u", "NCCL_ENV_PLUGIN", "NCCL_NET_PLUGIN=none"],
}
_LOG_LIMIT = 400_000


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    log: str  # of all ranks, in which the launcher may have cut a line here and there


class Launcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._users = {name: value for name, value in os.environ.items() if name.startswith(("NCCL_", "BRAID_"))}
        self._users.pop("NCCL_DEBUG_FILE", None)

    def command(self, side: Side, program: Command, settings: Sequence[str] = ()) -> list[str | Path]:
        """Variables go on the command line, since launchers differ in which they pass on."""
        options = self._session.options
        libraries = ":".join(filter(None, [str(options.plugin.parent), os.environ.get("LD_LIBRARY_PATH")]))
        variables = [f"{name}={value}" for name, value in self._users.items()]
        variables += [*_SIDES[side], "NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,NET,ENV", *settings]
        return [*options.launcher, "bash", "-c", _RANK, libraries, "env", *variables, *program]

    def run(self, side: Side, program: Command, settings: Sequence[str] = ()) -> Run:
        with tempfile.NamedTemporaryFile("r", errors="replace") as errors:
            apart: Command = ["sh", "-c", 'exec "$@" 2>"$0"', errors.name]
            try:
                status, output = self._session.execute([*apart, *self.command(side, program, settings)], self._users)
            finally:
                self.keep(log := errors.read())
        return Run(status, output, log)

    def keep(self, log: str) -> None:
        self._session.log("its standard error", log, _LOG_LIMIT)

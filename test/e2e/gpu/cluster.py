"""Runs a job with one rank on each test host. The ranks share one GPU, so all their traffic crosses the network."""

import itertools
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from e2e.gpu import disturbance
from e2e.gpu.evidence import Evidence, Network
from e2e.gpu.mps import Mps
from support.rigs import counters, job
from support.rigs.session import RIGS, ROOT, Failed, Session, Skipped, TimedOut, last_line

# Both take the job's folder as $0.
_LAUNCH = '$MPIRUN "$@"; status=$?; cat /proc/net/dev >"$0/net-dev"; exit $status'
_RANK = "rank=$OMPI_COMM_WORLD_RANK; export NCCL_HOSTID=host$((rank / JOB_RANKS_IN_HOST))"
_RANK += " SIMVERBS_HOST=h$((rank + 1));"
_RANK += ' NCCL_DEBUG_FILE=$0/nccl-$rank.log exec "$@"'

_COMPLAINT = re.compile(r"(?:NCCL WARN |Test \w+ failure |\w+Error: |error while loading |symbol lookup error).*")
_FAILOVER_NEWS = re.compile("|".join((job.DOWN, job.BACK, job.TO_TCP, job.BACK_ON_RDMA)))


def _read(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""


class Cluster:
    def __init__(self, session: Session, nccl: Path | None) -> None:
        self.mps = Mps()
        self._session = session
        self._nccl = nccl
        self._hangs: set[Network] = set()

    def run(
        self,
        network: Network,
        ranks: int,
        rates: Sequence[str],
        command: Sequence[str | Path],
        *,
        mps: bool = True,
        queue: str | None = None,
        settings: Mapping[str, str] | None = None,
        faults: disturbance.Plan | None = None,
        slots: int = 1,
        shares_gpu: bool = False,
    ) -> tuple[str, Evidence]:
        """Returns the job's output, and what its network did. The job finds a scratch folder in $JOB_FOLDER.

        With `slots`, `ranks` counts the test hosts, and each holds so many. NCCL takes each for a host of its own,
        unless `shares_gpu`, with which those of a test host talk by CUDA P2P. That needs NCCL 2.30.
        """
        mps = mps and not self._session.options.no_mps
        # Killing a client of MPS can take the daemon's other clients, or the GPU, with it.
        if mps and network in self._hangs:
            raise Skipped("its smoke case hung, so it is not run under MPS")
        with tempfile.TemporaryDirectory(prefix="braid-gpu-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            environment = self._environment(network, folder, rates if faults else None) | dict(settings or {})
            environment |= faults.settings if faults else {}
            variables = [f"{key}={value}" for key, value in environment.items()]
            variables += ["NCCL_MULTI_RANK_GPU_ENABLE=1"] if shares_gpu else []
            launch: list[str | Path] = ["env", f"SLOTS={slots}", *([f"QUEUE={queue}"] if queue else [])]
            launch += [RIGS / "hosts", str(ranks), " ".join(rates)]
            if faults:
                launch += faults.wrapper(network, self._session.options.build, folder)
            launch += ["bash", "-c", _LAUNCH, folder, "env", f"JOB_RANKS_IN_HOST={slots if shares_gpu else 1}"]
            launch += ["bash", "-c", _RANK, folder, "env", *variables, *command]
            status = None
            try:
                status, output = self._session.execute(launch, self.mps.environment() if mps else {})
            except TimedOut:
                if not mps:
                    self._hangs.add(network)
                raise
            finally:
                logs = [_read(folder / f"nccl-{rank}.log") for rank in range(ranks * slots)]
                self._keep(logs, in_full=status != 0)
                if status != 0:
                    self.mps.stop()  # the next job gets a daemon that this one cannot have harmed
            if status != 0:
                if not mps and "Test timeout" in output:
                    self._hangs.add(network)
                complaints = _COMPLAINT.findall("\n".join([*logs, output]))
                complaint = next(itertools.filterfalse(_FAILOVER_NEWS.search, complaints), output)
                raise Failed(f"exit {status}: {last_line(complaint)}")
            switch = counters.switch_bytes((folder / "net-dev").read_text())
            simulated = counters.simulator_total(folder / "counters", "bytesWritten")
            return output, Evidence(logs, switch, simulated, disturbed=faults is not None)

    def _keep(self, logs: Sequence[str], *, in_full: bool) -> None:
        for rank, log in enumerate(logs):
            if rank > 0 and not in_full:
                log = "\n".join(re.findall(r".*(?:NET/Braid|WARN|Using network).*", log))
            if log:
                self._session.log(f"NCCL's log of rank {rank}", log, limit=24_000)

    def _environment(self, network: Network, folder: Path, faulty_ports: Sequence[str] | None) -> dict[str, str]:
        build: Path = self._session.options.build
        libraries = [self._nccl] if self._nccl else []
        variables = {
            "JOB_FOLDER": str(folder),
            "NCCL_NET": network.nccl_name,
            "NCCL_NET_PLUGIN": "braid" if network.side == "braid" else "none",
            "NCCL_SOCKET_IFNAME": "rail",
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
            "NCCL_TESTS_DEVICE": "0",
        }
        if network.side == "braid":
            libraries.append(_built(build / ("v8-only" if network.v8_only else "") / "libnccl-net-braid.so").parent)
            if network.transport == "verbs" or any(Path("/sys/class/infiniband").glob("*")):
                variables["BRAID_TRANSPORT"] = (
                    "auto" if faulty_ports and network.transport == "verbs" else network.transport
                )
        if network.transport == "verbs":
            libraries.append(_built(build / "sim" / "libibverbs.so.1").parent)
            variables |= {
                "LD_PRELOAD": str(_built(build / "sim" / "libsimverbs-sysfs.so")),  # NCCL looks its NICs up in sysfs
                "SIMVERBS_PORTS": ",".join(faulty_ports or ("max", "max")),
                "SIMVERBS_FABRIC": str(folder / "fabric"),
                "SIMVERBS_COUNTERS": str(folder / "counters"),
                "NCCL_NET_GDR_LEVEL": "LOC",
            }
        if network.gpudirect:
            variables |= {
                "SIMVERBS_GPU": "1",
                "NCCL_NET_GDR_LEVEL": "SYS",
                "NCCL_NET_GDR_READ": "1",
                "NCCL_NET_FORCE_FLUSH": "1",
            }
        if network.one_sided:  # as from braid run --one-sided
            variables |= {"BRAID_ONE_SIDED": "on", "NCCL_GIN_TYPE": "2"}
        variables["PYTHONPATH"] = ":".join(filter(None, [str(ROOT / "test"), os.environ.get("PYTHONPATH")]))
        search_path = [*map(str, libraries), os.environ.get("LD_LIBRARY_PATH", "")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, search_path))
        return variables | self._session.extra_environment(network.side)


class ClusterSuite:
    """Cases that run jobs on a cluster."""

    def __init__(self, session: Session, cluster: Cluster) -> None:
        self._session = session
        self._options = session.options
        self._cluster = cluster

    def _cuda_program(self, name: str) -> Path:
        program: Path = self._options.build / name
        if not program.exists():
            raise Skipped(f"no {name}; install nvcc, NCCL's and Open MPI's headers, and run ./dev build build-{name}")
        return program

    def _alone(self, command: Sequence[str | Path]) -> str:
        status, output = self._session.execute(command, {})
        if status != 0:
            raise Failed(f"exit {status}: {last_line(output)}")
        return output


def _built(library: Path) -> Path:
    if not library.exists():
        raise Skipped(f"no {library}; build with BUILD_TESTING=ON")
    return library

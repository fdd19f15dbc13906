"""Failover between real processes. Run it inside `hosts 2` or, after `rails`, inside `run-in-vm`."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from e2e.failover.drill import Drill
from support.rigs.job import BACK, BACK_ON_RDMA, DOWN, NO_ROUTE, TO_TCP
from support.rigs.session import Failed, absolute, matches

LARGE, EAGER = 2 << 20, 8 << 10  # a rank's buffer, of which half goes to its peer
SHORT_TIMEOUT = "BRAID_ROUTE_TIMEOUT_MS=1000"


def _expect_rails(used: set[str], *expected: str) -> None:
    if used != set(expected):
        raise Failed(f"Braid sent on {sorted(used)}, not {sorted(expected)}")


def _start_tcp(drill: Drill, rails: str, size: int, *variables: str) -> None:
    interfaces = f"NCCL_SOCKET_IFNAME={rails.replace(' ', ',')}"
    # Eager messages follow the handshake, which goes over the rail of their channel.
    flags = "--idle-sleep 100" + (" --channels 1" if size == EAGER else "")
    drill.start(["on-each-host"], ["BRAID_TRANSPORT=tcp", interfaces, *variables], size, flags)
    drill.carries(*rails.split()[: 1 if size == EAGER else None])


def tcp_rail(rail: str, action: str, size: int, drill: Drill) -> None:
    """rail0 carried the handshakes of channel 0."""
    _start_tcp(drill, "rail0 rail1", size)
    drill.fault(2, rail, action)
    drill.logs(DOWN)
    drill.carries("rail1" if rail == "rail0" else "rail0")
    drill.fault(2, rail, "restore")
    drill.logs(BACK)
    if size == LARGE:
        drill.carries(rail)
    _expect_rails(drill.finish(), "rail0", "rail1")


def second_fault(drill: Drill) -> None:
    _start_tcp(drill, "rail0 rail1 rail2", LARGE)
    drill.fault(2, "rail0", "lose")
    drill.logs(DOWN)
    drill.fault(1, "rail1", "unplug")
    drill.logs("rail1 .*is down")
    drill.carries("rail2")
    _expect_rails(drill.finish(), "rail0", "rail1", "rail2")


def only_rail(drill: Drill) -> None:
    _start_tcp(drill, "rail0", LARGE)
    drill.fault(2, "rail0", "unplug")
    drill.logs(DOWN)
    drill.runs_on(0.5)
    drill.fault(2, "rail0", "restore")
    drill.logs(BACK)
    drill.carries("rail0")
    _expect_rails(drill.finish(), "rail0")


def no_route(drill: Drill) -> None:
    _start_tcp(drill, "rail0 rail1", LARGE, SHORT_TIMEOUT)
    drill.fault(2, "rail0 rail1", "lose")
    drill.ends_with_remote_error()
    drill.logs(rf"(?=.*\bh[12]\b).*{NO_ROUTE}(?=.*rail0)(?=.*rail1)")


def killed_rank(drill: Drill) -> None:
    _start_tcp(drill, "rail0 rail1", LARGE)
    drill.fault(2, "rail0", "lose")
    drill.logs(DOWN)
    drill.carries("rail1")
    # Stopping it leaves its peer with requests unmet. Without mgmt, only the plugin can notice its death.
    drill.signal_host_2(signal.SIGSTOP)
    drill.runs_on(0.2)
    drill.fault(2, "mgmt", "lose")
    drill.signal_host_2(signal.SIGKILL)
    drill.ends_with_remote_error()


def stopped_rank(drill: Drill) -> None:
    _start_tcp(drill, "rail0 rail1", LARGE, SHORT_TIMEOUT)
    drill.signal_host_2(signal.SIGSTOP)
    drill.runs_on(3)
    drill.signal_host_2(signal.SIGCONT)
    drill.carries("rail0", "rail1")
    drill.finish(fenced=False)


def interface_and_port(drill: Drill) -> None:
    """On RoCE, the interface that carries the handshake is often the first RDMA port's own."""
    simulator = [f"LD_LIBRARY_PATH={drill.build}/sim", "SIMVERBS_PORTS=200mbit,200mbit"]
    simulator += [f"SIMVERBS_FABRIC={drill.fabric}", "NCCL_SOCKET_IFNAME=rail0"]
    names = "--rank-env 0:SIMVERBS_HOST=h1 --rank-env 1:SIMVERBS_HOST=h2"
    drill.start(["on-each-host"], simulator, LARGE, f"--idle-sleep 100 {names}")
    drill.simulator_carries()
    time.sleep(2)  # the spares open in the background, and need rail0 for that
    drill.fault(2, "rail0 sim0", "down")
    drill.logs(DOWN)
    # It takes one more whole iteration to finish, and only sim1 is left to carry that.
    _expect_rails(drill.finish(), "sim0", "sim1")
    drill.never_logged(TO_TCP)


def _start_soft_roce(drill: Drill, *variables: str) -> None:
    ends = "--rank-env 0:NCCL_IB_HCA=rxe_a --rank-env 1:NCCL_IB_HCA=rxe_b"
    drill.start([], ["NCCL_SOCKET_IFNAME=lo", *variables], 512 << 10, f"--ranks 2 {ends} --idle-sleep 500")
    drill.carries("rxe0", "rxe1")


def _gids() -> list[str]:
    return [Path(f"/sys/class/infiniband/rxe_a1/ports/1/gids/{index}").read_text() for index in range(8)]


def soft_roce_rail(action: str, repair: str, drill: Drill) -> None:
    _start_soft_roce(drill)
    gids = _gids()
    drill.fault(1, "rxe1", action)
    drill.logs(DOWN, ranks=r"\d" if action.startswith("lose") else "0")
    drill.carries("rxe0")
    drill.fault(1, "rxe1", repair)
    drill.logs(BACK)
    drill.carries("rxe1")
    address = next(gid for gid in gids if gid.endswith("0a00:0101\n"))
    if repair == "move-gid" and _gids().index(address) == gids.index(address):
        raise Failed("the rig did not move the GID")
    _expect_rails(drill.finish(), "rxe_a0", "rxe_a1", "rxe_b0", "rxe_b1")


def to_tcp_and_back(drill: Drill) -> None:
    _start_soft_roce(drill)
    drill.fault(1, "rxe0 rxe1", "lose")
    drill.logs(TO_TCP)
    drill.carries("lo")
    drill.fault(1, "rxe0 rxe1", "restore")
    drill.logs(BACK_ON_RDMA)
    drill.carries("rxe0", "rxe1")
    _expect_rails(drill.finish(), "lo", "rxe_a0", "rxe_a1", "rxe_b0", "rxe_b1")


def tcp_forbidden(drill: Drill) -> None:
    _start_soft_roce(drill, "BRAID_TRANSPORT=verbs", SHORT_TIMEOUT)
    drill.fault(1, "rxe0 rxe1", "down")
    drill.ends_with_remote_error()
    # The ranks time out together, and the first to report may have seen the other go.
    drill.logs(rf"({NO_ROUTE}|the peer closed)(?=.*rxe_[ab]0)(?=.*rxe_[ab]1)")
    drill.never_logged(TO_TCP)


DRILLS: dict[str, Callable[[Drill], None]] = {
    "hosts/large/pulled": partial(tcp_rail, "rail1", "down", LARGE),
    "hosts/large/silent": partial(tcp_rail, "rail1", "lose", LARGE),
    "hosts/large/handshake-rail": partial(tcp_rail, "rail0", "lose", LARGE),
    "hosts/eager/pulled": partial(tcp_rail, "rail0", "unplug", EAGER),
    "hosts/eager/silent": partial(tcp_rail, "rail0", "lose", EAGER),
    "hosts/second-fault": second_fault,
    "hosts/only-rail": only_rail,
    "hosts/no-route": no_route,
    "hosts/killed-rank": killed_rank,
    "hosts/stopped-rank": stopped_rank,
    "hosts/interface-and-port": interface_and_port,
    "vm/own-link": partial(soft_roce_rail, "down", "restore"),
    "vm/peer-link": partial(soft_roce_rail, "unplug", "restore"),
    "vm/loss-out": partial(soft_roce_rail, "lose-out", "restore"),
    "vm/loss-in": partial(soft_roce_rail, "lose-in", "restore"),
    "vm/to-tcp-and-back": to_tcp_and_back,
    "vm/tcp-forbidden": tcp_forbidden,
    "vm/moved-gid": partial(soft_roce_rail, "down", "move-gid"),  # last, since the GID stays where it went
}


def _passes(name: str, options: argparse.Namespace) -> bool:
    start, failure = time.monotonic(), ""
    with tempfile.TemporaryDirectory(prefix="braid-drill-") as folder:
        drill = Drill(options.build, Path(folder), options.patience)
        try:
            DRILLS[name](drill)
        except (Failed, OSError, ValueError) as reason:
            failure = str(reason)
        finally:
            drill.close()
    if failure or options.verbose:
        print(drill.job.timeline(), end="")
    print(f"{'FAILED' if failure else 'passed'} {name} in {time.monotonic() - start:.1f} s  {failure}", flush=True)
    return not failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="drill", description=__doc__, epilog=f"Drills: {' '.join(DRILLS)}")
    add = parser.add_argument
    add("drills", nargs="+", metavar="DRILL", help="names, globs or leading parts of names")
    add("--build", type=absolute, required=True, metavar="DIR", help="Braid's build folder")
    add("--patience", type=float, default=20, metavar="SECONDS", help="for each step (default: %(default)s)")
    add("--verbose", action="store_true", help="print the timelines of drills that pass too")
    options = parser.parse_intermixed_args()
    names = [name for name in DRILLS if any(matches(name, pattern) for pattern in options.drills)]
    if not names:
        parser.error("no drill matches")
    for name in [name for name in os.environ if name.startswith(("NCCL_", "BRAID_", "SIMVERBS_"))]:
        del os.environ[name]
    passed = [_passes(name, options) for name in names]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

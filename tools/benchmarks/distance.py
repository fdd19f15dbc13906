"""TCP rails with long round trips, and what one more rail costs if it is slow or distant."""

from collections.abc import Sequence
from functools import partial

from benchmarks.runner import Command, Runner
from support.rigs.rates import Mix
from support.rigs.session import RIGS, Case
from support.rigs.table import Cell, Side

RAILS = Mix(("100mbit", "100mbit"))
SWEEPS = ("-b 64 -e 64K -f 32 -w 20 -n 200", "-b 512K -e 8M -f 16 -w 2 -n 6")


def _distant(cables: str, milliseconds: int) -> Command:
    return [RIGS / "distant", cables, str(milliseconds)]


def _all_distant(runner: Runner, milliseconds: int, side: Side) -> Cell:
    arguments = "--idle-sleep 100 -b 32M -e 32M -w 1 -n 4"
    wrapper = _distant("h2r0,h2r1", milliseconds)
    return runner.tcp(side, 2, RAILS.rates, arguments, wrapper=wrapper, launcher=["on-each-host"]).share_of(RAILS)


def _times(runner: Runner, rates: Sequence[str], wrapper: Command, interfaces: str) -> dict[int, float]:
    times = {}
    for sweep in SWEEPS:
        variables = [f"NCCL_SOCKET_IFNAME={interfaces}"]
        outcome = runner.tcp("braid", 2, rates, sweep, variables, wrapper=wrapper, launcher=["on-each-host"])
        times |= {result["size_bytes"]: result["time_us"] for result in outcome.report["results"]}
    return times


def _added_rail(runner: Runner, rate: str, wrapper: Command, _side: Side) -> Cell:
    alone, both = (_times(runner, ["100mbit", rate], wrapper, interfaces) for interfaces in ("rail0", "rail"))
    ratios = {size: both[size] / alone[size] for size in alone}
    note = "time with both rails over that with one: " + ", ".join(f"{size} B {ratios[size]:.2f}" for size in ratios)
    return Cell(f"at worst {max(ratios.values()):.2f}", max(ratios.values()), note=note)


def cases(runner: Runner, repeats: int) -> list[Case]:
    added = {"slow": ("2mbit", ()), "2ms": ("100mbit", _distant("h2r1", 2)), "50ms": ("100mbit", _distant("h2r1", 50))}
    return [
        *(Case(f"distant/{time}ms", partial(_all_distant, runner, time), repeats=repeats) for time in (2, 10, 50)),
        *(Case(f"added/{name}", partial(_added_rail, runner, *added[name]), ("braid",), repeats) for name in added),
    ]

"""All-to-all behind shallow queues, where the senders that meet at one port overflow it."""

from functools import partial

from benchmarks.runner import Runner, size_flags
from support.rigs import counters
from support.rigs.rates import Mix
from support.rigs.session import Case, median_and_worst_share
from support.rigs.table import Cell, Side

HOSTS = 6
RAIL = Mix(("300mbit",))
_LIST_SHAPERS = '"$@" && tc -s qdisc show && ip -all netns exec tc -s qdisc show'


def _measure(runner: Runner, side: Side) -> Cell:
    arguments = f"--idle-sleep 100 {size_flags(RAIL, HOSTS, seconds=0.5)} -w 1 -n 6 --buffer 128M"
    outcome = runner.tcp(side, HOSTS, RAIL.rates, arguments, queue="1ms", wrapper=["bash", "-c", _LIST_SHAPERS, "bash"])
    cell = outcome.share_of(RAIL)
    cell.data["dropped_packets"] = drops = counters.shaper_drops(outcome.output)
    cell.note = f"{side} lost {drops} packets"
    return cell


def cases(runner: Runner, repeats: int) -> list[Case]:
    return [Case("incast/tcp", partial(_measure, runner), repeats=repeats, summarise=median_and_worst_share)]

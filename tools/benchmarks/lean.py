"""Where Braid's threads and its further lanes could cost more than they bring: with no spare core, and at start-up."""

import os
from collections.abc import Sequence
from functools import partial

from benchmarks.runner import Runner
from support.rigs.contest import DEFAULT, Contest, Figures, size_name
from support.rigs.session import Case, confine
from support.rigs.table import Side

PEERS = 64


def _no_spare_core(runner: Runner, side: Side, _settings: Sequence[str]) -> Figures:
    results = []
    for sweep in ("-b 1K -e 256K -w 200 -n 2000", "-b 4M -e 64M -w 2 -n 10"):
        outcome = runner.tcp(side, 2, ["max"], f"{sweep} -f 16", wrapper=confine(2), launcher=["on-each-host"])
        results += outcome.report["results"]
    return {size_name(result["size_bytes"]): result["time_us"] for result in results}


def _crowded(runner: Runner, hosts: int, busy_loops: int, side: Side, _settings: Sequence[str]) -> Figures:
    loops = "timeout 100 sh -c 'while :; do :; done' & " * busy_loops
    wrapper = [*confine(2), "bash", "-c", f'{loops}"$@"; status=$?; jobs -p | xargs -r kill; exit $status', "bash"]
    sweep = "-b 256K -e 64M -f 4 -w 3 -n 10"
    outcome = runner.tcp(side, hosts, ["max"], sweep, wrapper=wrapper, launcher=["on-each-host"])
    return {size_name(result["size_bytes"]): result["time_us"] for result in outcome.report["results"]}


def _connect(runner: Runner, rig: str, side: Side, _settings: Sequence[str]) -> Figures:
    """The first messages show any work that was only put off."""
    ranks = PEERS + 1
    # Peers that polled faster would take the cores that on a cluster are their own.
    sleep = max(100, 8000 // len(os.sched_getaffinity(0)))
    arguments = f"--ranks {ranks} --one-way --channels 1 --idle-sleep {sleep} -b {ranks}K -e {ranks}K -w 0 -n 1"
    outcome = runner.loopback(side, arguments) if rig == "tcp" else runner.simulated(side, ["max"], arguments)
    return {"connect": outcome.report["ranks"][0]["connect_us"] / 1e3, "first-send": outcome.result("time_us") / 1e3}


def cases(runner: Runner, repeats: int) -> list[Case]:
    contests = {"no-spare-core": Contest(partial(_no_spare_core, runner), {DEFAULT: ()}, "64M", "us")}
    for name, hosts, busy_loops in (("ranks", 8, 0), ("busy-loops", 2, 2)):
        contests[f"crowded/{name}"] = Contest(partial(_crowded, runner, hosts, busy_loops), {DEFAULT: ()}, "64M", "us")
    for rig in ("tcp", "simulated"):
        contests[f"connect/{rig}"] = Contest(partial(_connect, runner, rig), {DEFAULT: ()}, "connect", "ms")
    return [contest.case(name, repeats, by_default=True) for name, contest in contests.items()]

"""The figures of a comparison must follow from what was measured, and never flatter it."""

import unittest
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import cost, failover, recovery, small, soak
from benchmarks.curve import Curve, Phase
from benchmarks.runner import Outcome
from support.rigs import counters
from support.rigs.session import Failed
from support.rigs.table import Side

SECOND = 1_000_000_000
STEP = SECOND // 10


def settle(rates: Sequence[float], start_ns: int = 0) -> float | None:
    return Curve(0, STEP, rates).seconds_to_settle(Phase(start_ns, len(rates) * STEP, 100), 0.9, window_seconds=0.4)


class CurveTest(unittest.TestCase):
    def test_lines_up_the_ranks_and_takes_their_mean(self) -> None:
        ranks = [{"start_ns": 6 * STEP, "bytes_received": [2, 4, 6]}, {"start_ns": 5 * STEP, "bytes_received": [8, 10]}]
        curve = Curve.from_report({"config": {"progress_ms": 100}, "ranks": [{"progress": rank} for rank in ranks]})
        self.assertEqual(curve, Curve(5 * STEP, STEP, [40, 60, 20, 30]))

    def test_counts_from_the_change_and_ignores_what_came_before(self) -> None:
        self.assertEqual(settle([95] * 20), 0)
        self.assertEqual(settle([0] * 7 + [95] * 13), 0.7)
        self.assertEqual(settle([900] * 3 + [0] * 4 + [95] * 13, start_ns=STEP * 5 // 2), 0.45)

    def test_a_relapse_starts_the_wait_again(self) -> None:
        self.assertEqual(settle([95] * 10 + [0] + [95] * 9), 1.1)

    def test_lumps_within_a_window_do_not_matter(self) -> None:
        self.assertEqual(settle([190, 0] * 10), 0)

    def test_too_little_or_too_late_is_never(self) -> None:
        for rates in ([89] * 20, [0] * 13 + [95] * 7, [95] * 19 + [0]):
            self.assertIsNone(settle(rates))

    def test_the_share_is_of_the_second_half(self) -> None:
        self.assertEqual(Curve(0, STEP, [0, 0, 0, 70, 90, 0]).share_reached(Phase(STEP, 5 * STEP, 100)), 0.8)

    def test_refuses_a_phase_that_the_traffic_does_not_cover(self) -> None:
        for phase in (Phase(0, 3 * STEP, 100), Phase(STEP, 6 * STEP, 100)):
            with self.assertRaisesRegex(ValueError, "whole phase"):
                Curve(STEP, STEP, [95] * 4).share_reached(phase)


class CasesTest(unittest.TestCase):
    def test_recovery_holds_each_phase_to_its_own_sum(self) -> None:
        megabytes = [10] * 40 + [0] * 6 + [7.75] * 34 + [7.75] * 40  # follows the fall, but not the recovery
        progress = {"start_ns": 0, "bytes_received": [size * 1e6 for size in megabytes]}
        report = {"config": {"progress_ms": 100}, "ranks": [{"progress": progress}]}
        output = f"slowdown: phases at 0 {4 * SECOND} {8 * SECOND} {12 * SECOND}\n"
        cell = recovery.TCP.judge(Outcome(report, output), "braid")
        self.assertEqual((cell.text, cell.value, cell.note), ("0.60 s, never", None, "braid 100.0/100.0/77.5%"))

    def test_failover_takes_the_worst_ranks_stall_and_needs_the_plugins_word(self) -> None:
        whole, rest = [150_000], [100_000]  # in 2 ms
        stalled = whole * 1000 + [0] * 74 + rest * 2426 + whole * 3500
        ranks = [{"progress": {"start_ns": 0, "bytes_received": stalled}}, {"progress": None}]
        report = {"config": {"progress_ms": 2}, "ranks": ranks}
        faults = f"timeline: {2 * SECOND} 2 s  fault 2 rail1 down\ntimeline: {6 * SECOND} 6 s  fault 2 rail1 restore\n"
        script = replace(failover.TCP, target_ms=100)
        cell = script.judge(Outcome(report, f"{faults}timeline: 1 0 s  route a to b on h2 is down: why\n"))
        self.assertEqual((cell.text, cell.note), ("150 ms, 100%, 0.85 s", "2 ms when healthy; MISSES 100 ms"))
        with self.assertRaisesRegex(Failed, "is down"):
            script.judge(Outcome(report, faults))

    def test_a_soak_tells_a_leak_from_warming_up(self) -> None:
        usage = "usage {}: {} KiB, {} descriptors, 3 threads".format
        events = [(0, usage(pid, 100 * min(t, 30), 20 + t * (pid == 2))) for t in range(100) for pid in range(3)]
        self.assertEqual(soak.growth(events), {"KiB": 0, "descriptors": 38, "threads": 0})

    def test_small_alternates_and_compares_medians(self) -> None:
        groups_off: list[bool] = []
        times = iter([11, 10, 50, 12, 90, 8])

        def rig(_side: Side, _arguments: str, variables: Sequence[str]) -> Outcome:
            groups_off.append(small.GROUPS_OFF in variables)
            return Outcome({"results": [{"time_us": next(times)}]}, "")

        comparison = small.Comparison(rig, "")
        cell = comparison.summarise([comparison.measure("braid") for _ in range(3)])
        self.assertEqual(groups_off, [False, True, True, False, False, True])
        self.assertEqual((cell.value, cell.note), (12, "+20.0% on 10.0 us with BRAID_GROUPS=off, medians of 3"))

    def test_instructions_count_once_and_only_outside_the_program(self) -> None:
        profile = "ob=/b/program\nfn=main\n0 9\ncob=/b/plugin.so\ncalls=1 0\n0 57\n\nob=/b/plugin.so\nfn=isend\n0 30\n"
        profile += "cob=/b/program\ncalls=2 0\n* 20\n+3 7\n-1\ntotals: 66\n"
        self.assertEqual(cost.instructions_outside("program", profile.splitlines(keepends=True)), 37)

    def test_drops_are_summed_over_the_shapers_alone(self) -> None:
        entry = "qdisc {} 8002: dev h1r0 root\n Sent 340 bytes 4 pkt (dropped {}, overlimits 9 requeues 0) \n"
        self.assertEqual(counters.shaper_drops("".join(map(entry.format, ("tbf", "noqueue", "tbf"), (3, 50, 4)))), 7)
        with self.assertRaisesRegex(ValueError, "no shaper"):
            counters.shaper_drops("")

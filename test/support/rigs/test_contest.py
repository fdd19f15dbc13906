"""A contest must hold Braid to stock's best setting at each figure, and call only clear losses losses."""

import argparse
import contextlib
import io
import tempfile
import threading
import time
import unittest
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from support.rigs import idle
from support.rigs.contest import BRAID, DEFAULT, Contest, Figures, Results
from support.rigs.session import Session, Skipped
from support.rigs.table import Side


def results_of(**contenders: Sequence[Figures]) -> Results:
    results = Results()
    results.runs |= {name: list(runs) for name, runs in contenders.items()}
    return results


class VerdictTest(unittest.TestCase):
    def test_each_figure_has_its_own_best_and_its_own_noise(self) -> None:
        results = results_of(
            default=[{"4K": 10, "1M": 900}, {"4K": 30, "1M": 900}],
            tuned=[{"4K": 80, "1M": 100}, {"4K": 90, "1M": 100}],
            braid=[{"4K": 29, "1M": 110}, {"4K": 51, "1M": 130}],
        )
        verdict = "time over stock's best: at worst 2.00x, at 4K; slower beyond the noise: 1M 1.20x"
        self.assertEqual(results.verdict(), [verdict])

    def test_one_run_claims_nothing_about_noise_and_one_side_nothing_at_all(self) -> None:
        self.assertIn("in this one run", results_of(default=[{"a": 1}], braid=[{"a": 2}]).verdict()[0])
        self.assertEqual(results_of(braid=[{"a": 2}]).verdict(), [])


class TurnsTest(unittest.TestCase):
    def play(self, affordable: int) -> tuple[list[str], str]:
        order: list[str] = []

        def run(side: Side, settings: Sequence[str]) -> Figures:
            if len(order) == affordable:
                raise Skipped("out of time")
            order.append("".join(settings) or side)
            return {"small": 1, "large": {"stock": 60, "A=1": 40, "braid": 20}[order[-1]] + len(order)}

        case = Contest(run, {DEFAULT: (), "tuned": ("A=1",)}, "large", "us").case("case", repeats=2)
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()) as printed:
            with mock.patch("signal.signal"):
                Session(argparse.Namespace(budget=60, out=Path(out), only=None)).run([case])
            return order, printed.getvalue()

    def test_all_take_turns_and_the_row_has_stocks_best(self) -> None:
        order, printed = self.play(affordable=6)
        self.assertEqual(order, ["stock", "A=1", BRAID] * 2)
        self.assertRegex(printed, r"43.5\(42-45\) us +24.5\(23-26\) us +0.56")
        self.assertEqual(printed.count("\n  default, us: small 1(1-1), large 62.5(61-64)\n"), 1)

    def test_running_out_of_time_keeps_whole_turns(self) -> None:
        self.assertRegex(self.play(affordable=4)[1], r"42 us +23 us +0.55 +large, 1 runs")
        self.assertIn("0 passed, 0 failed, 1 skipped", self.play(affordable=1)[1])


class IdleTest(unittest.TestCase):
    def test_counts_only_braids_threads(self) -> None:
        stop, named = threading.Event(), threading.Semaphore(0)

        def work(name: str, busy: bool) -> None:
            Path("/proc/thread-self/comm").write_text(name)
            named.release()
            while not stop.wait(0 if busy else 60):
                time.monotonic()

        def start(name: str, *, busy: bool) -> None:
            threading.Thread(target=work, args=(name, busy), daemon=True).start()
            named.acquire()

        self.addCleanup(stop.set)
        start("other", busy=True)
        start("braid-asleep", busy=False)
        self.assertEqual(idle.measure(0.2), (0, 1))
        start("braid-busy", busy=True)
        self.assertGreater(idle.measure(0.2)[0], 0)

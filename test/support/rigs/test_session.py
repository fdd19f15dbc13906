"""A comparison must outlast its failures, keep to its time, and leave nothing running."""

import argparse
import contextlib
import io
import json
import select
import socket
import sys
import tempfile
import unittest
from pathlib import Path

from support.rigs.session import Case, Failed, Session, Skipped, TimedOut, add_options, choose, median_and_worst_share
from support.rigs.table import Cell, Side


class SessionTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.out = Path(folder.name)

    def options(self, *arguments: str) -> argparse.Namespace:
        parser = argparse.ArgumentParser()
        add_options(parser, timeout=60, budget=600)
        return parser.parse_args(["--build", ".", "--out", str(self.out), *arguments])

    def test_chooses_by_glob_and_by_leading_parts(self) -> None:
        cases = [Case(name, lambda _: Cell("")) for name in ("a/x/2", "a/x/4", "ab/x/2", "b/y/4")]
        chosen = choose(cases, self.options("a", "*/4", "--skip", "a/x/4"))
        self.assertEqual([case.name for case in chosen], ["a/x/2", "b/y/4"])
        with self.assertRaisesRegex(SystemExit, "no case matches 'c'"):
            choose(cases, self.options("c"))

    def test_alternates_takes_medians_and_goes_on_after_a_failure(self) -> None:
        order: list[Side] = []
        values = iter([1, 9, 5, 4, 2, 6])

        def fail(_: Side) -> Cell:
            raise Failed("broken")

        def measure(side: Side) -> Cell:
            order.append(side)
            return Cell("", next(values))

        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = Session(self.options()).run([Case("bad", fail), Case("good", measure, repeats=3)])
        self.assertEqual((status, printed.getvalue().splitlines()[-1]), (1, "1 passed, 1 failed, 0 skipped"))
        self.assertEqual(order, ["stock", "braid"] * 3)
        self.assertEqual(json.loads((self.out / "results.json").read_text())["results"][1]["ratio"], 6 / 2)

    def test_reports_the_median_and_the_worst_share(self) -> None:
        cell = median_and_worst_share([Cell("", share, note=str(share)) for share in (0.9, 0.5, 0.7)])
        self.assertEqual((cell.text, cell.value, cell.note), ("70.0%, worst 50.0%", 0.7, "0.7"))

    def test_a_timeout_ends_children_that_ignore_sigterm(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.out / "socket"))
            listener.listen()
            listener.settimeout(10)
            child = (
                "import socket, sys, time; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); time.sleep(30)"
            )
            script = '(trap "" TERM; exec "$@") & wait'
            command = ["sh", "-c", script, "sh", sys.executable, "-c", child, str(self.out / "socket")]
            with self.assertRaises(TimedOut):
                Session(self.options("--timeout", "3")).execute(command)
            with listener.accept()[0] as connection:
                self.assertTrue(select.select([connection], [], [], 10)[0], "the child still holds its socket")

    def test_the_budget_and_a_missing_rig_skip(self) -> None:
        session = Session(self.options("--budget", "2"))
        with self.assertRaisesRegex(Skipped, "no kernel"):
            session.execute(["sh", "-c", "echo no kernel; exit 77"])
        with self.assertRaisesRegex(Skipped, "--budget"):
            session.execute(["sleep", "30"])
        with self.assertRaisesRegex(Skipped, "out of time"):
            session.execute(["true"])

"""The speed cases must give Braid no setting, and judge by the targets as they are written."""

import argparse
import math
import unittest
from unittest import mock

from e2e.gpu import nccl_tests, sweeps
from e2e.gpu.limit import Limit
from e2e.gpu.perf import Outcome
from e2e.gpu.tuned import Tuning
from e2e.gpu.workloads import loss_difference
from support.rigs.session import Failed
from support.rigs.test_contest import results_of


class LargeTest(unittest.TestCase):
    def verdict(self, program: str, hosts: int, braid: float, limit: float) -> str:
        """Against 1 GB/s by default and 2 GB/s tuned, for an all-to-all between 2 hosts."""
        speeds = {"default": 1, "poor": 0.5, "good": 2, "braid": braid}
        results = results_of(**{name: [{"128M": (64 << 20) / speed / 1e3}] for name, speed in speeds.items()})
        return sweeps.large_verdict(results, program, hosts, lambda: limit)[-1]

    def test_either_the_gain_or_the_share_of_the_limit_will_do(self) -> None:
        for braid, limit, expected in [
            (3.1, 10, "3.10x default, 1.55x tuned, 31% .* 90%: met; 3x default: met"),
            (2.4, 2.6, "1.20x tuned, 92% .* 90%: met; 3x default: MISSED"),
            (2.4, 2.7, "1.20x tuned, 89% .* 90%: MISSED"),
        ]:
            self.assertRegex(self.verdict("alltoall", 2, braid, limit), expected)

    def test_an_all_reduce_sends_its_share_twice(self) -> None:
        self.assertRegex(self.verdict("all_reduce", 4, 1, 6), "50% of the limit .*MISSED$")


class SweepTest(unittest.TestCase):
    def test_only_stock_gets_settings_and_empty_sizes_do_not_count(self) -> None:
        options = argparse.Namespace(tuned=[Tuning.parse("3,2,1M")], sweep=[(8, 64, 5)], repeats=1)
        case = next(c for c in sweeps.cases(mock.Mock(options=options), mock.Mock()) if c.name == "speed/alltoall/4")
        outcome = Outcome([nccl_tests.Line(0, 1), nccl_tests.Line(64, 2)], {}, 0, {}, [])
        with mock.patch.object(sweeps, "run_perf", return_value=outcome) as run:
            cells = [case.measure(side) for side in case.sides]
        tuning = ("NCCL_SOCKET_NTHREADS=3", "NCCL_NSOCKS_PERTHREAD=2", "NCCL_P2P_NET_CHUNKSIZE=1048576")
        runs = [(call.args[2].side, call.args[3].settings) for call in run.call_args_list]
        self.assertEqual(runs, [("stock", ()), ("stock", tuning), ("braid", ())])
        self.assertEqual(cells[1].data, {"runs": {"braid": [{"64B": 2}]}})

    def test_the_limit_is_the_best_trials_median(self) -> None:
        session = mock.Mock(options=argparse.Namespace(repeats=3))
        runs = [("1:1", 9), ("2:2", 3), ("1:1", 1), ("2:2", 4), ("1:1", 2), ("2:2", 5)]
        session.execute.return_value = 0, "".join(f"{trial} {speed}000000000 B/s\n" for trial, speed in runs)
        with mock.patch("e2e.gpu.limit.trials", return_value=["1:1", "2:2"]):
            self.assertEqual(Limit(session, 2).gigabytes_per_second(), 4)


class LossTest(unittest.TestCase):
    def test_allows_only_rounding(self) -> None:
        self.assertAlmostEqual(loss_difference([2, 1.0001], [2, 1]), 1e-4)
        for loss, expected in [(1.01, 1.0), (math.nan, math.nan), (math.inf, math.inf)]:
            with self.assertRaisesRegex(Failed, "step 1"):
                loss_difference([2, loss], [2, expected])

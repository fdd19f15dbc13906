"""A GPU run must pass only when its values were right and the expected transport carried them."""

import argparse
import unittest
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

from e2e.gpu import disturbance, evidence, nccl_tests
from e2e.gpu.cases import Suite
from e2e.gpu.evidence import Evidence, Network
from support.rigs.session import Failed

TABLE = """\
           0             0     float    none      -1    41.20    0.00    0.00       0    40.80    0.00    0.00    N/A
   268435456      16777216     float    none      -1  1.2e+07    0.02    0.02       0   800000    0.34    0.25    N/A
# Out of bounds values : 0 OK
"""
SIZES = [8, 256 << 20]

LOG = """\
h1:7:7 [0] NCCL INFO NET/Plugin: Loaded net plugin Braid (v11)
h1:7:7 [0] NCCL INFO NET/Braid: version 0.1.0, transport tcp, rails rail0 rail1, GPUDirect off (tcp), tuner none
h1:7:7 [0] NCCL INFO Using network Braid
h1:7:9 [0] NCCL INFO NET/Braid: bytes sent/received: rail0=1/1 rail1=0/0
h1:7:9 [0] NCCL INFO NET/Braid: bytes sent/received: rail0=300/400 rail1=200/100
"""
TCP = Network("braid", "tcp")
SEEN = Evidence([LOG, LOG], Counter(mgmt=9000, rail0=700, rail1=500), simulated=0)


class TableTest(unittest.TestCase):
    def test_reads_sizes_and_times(self) -> None:
        lines = nccl_tests.read_table(TABLE, SIZES)
        self.assertEqual(lines, [nccl_tests.Line(0, 41.0), nccl_tests.Line(256 << 20, 6.4e6)])
        self.assertEqual(nccl_tests.least_payload("alltoall", 4, lines, iterations=1), (256 << 20) * 3 * 4)

    def test_rejects_wrong_unchecked_and_unfinished_runs(self) -> None:
        for old, new, reason in [
            ("0.02       0", "0.02   1e+06", r"1e\+06 wrong"),
            ("0.25    N/A", "0.25      3", "3 wrong"),
            ("0.02       0", "0.02     N/A", "not checked"),
            ("   268435456", "   134217728", "that end at"),
            ("41.20", "oops", "has 1 lines"),
            ("0 OK", "1 FAILED", "Out of bounds"),
        ]:
            with self.subTest(reason), self.assertRaisesRegex(Failed, reason):
                nccl_tests.read_table(TABLE.replace(old, new), SIZES)


class TimingTest(unittest.TestCase):
    def setUp(self) -> None:
        self.cluster = mock.Mock()
        self.cluster.run.side_effect = self.pretend
        options = argparse.Namespace(nccl_tests=mock.MagicMock(), rails=None, repeats=2, timeout=90)
        options.nccl_tests.__truediv__.return_value = Path(__file__)
        self.cases = {case.name: case for case in Suite(options, self.cluster).cases()}

    def pretend(
        self, _network: Network, ranks: int, _rates: object, command: Sequence[str], **_: object
    ) -> tuple[str, Evidence]:
        """A job in which each byte of the size takes as many microseconds as there have been runs."""
        size, largest, factor = (int(command[command.index(flag) + 1]) for flag in ("-b", "-e", "-f"))
        output = f"# Rank {ranks - 1} \n# Out of bounds values : 0 OK\n"
        while size <= largest:
            output += f"{size} 1 float none -1" + f" {size * self.cluster.run.call_count} 0 0 0" * 2 + "\n"
            size *= factor
        return output, Evidence(["Using network Socket"] * ranks, Counter(rail0=1 << 40), simulated=0)

    def test_small_sizes_share_runs_but_repeats_do_not(self) -> None:
        times = [self.cases[f"many-peers/8/{size}"].measure("stock").value for size in ("256B", "256B", "1MiB", "1MiB")]
        self.assertEqual(times, [256, 2 * 256, 1 << 20, 2 << 20])

    def test_incast_is_a_share_of_line_rate_behind_shallow_queues(self) -> None:
        self.assertAlmostEqual(self.cases["incast"].measure("stock").value or 0, 5 / 6 * 8 / 300)
        self.assertEqual(self.cluster.run.call_args.kwargs["queue"], "1ms")


class EvidenceTest(unittest.TestCase):
    def test_adds_up_each_ranks_last_line(self) -> None:
        self.assertEqual(evidence.check(TCP, SEEN, 1000)["braid_sent"], {"rail0": 600, "rail1": 400})
        with self.assertRaisesRegex(Failed, "sent 1000 B"):
            evidence.check(TCP, SEEN, 1001)

    def test_rejects_a_rank_that_went_another_way(self) -> None:
        for old, new, reason in [
            ("network Braid", "network Socket", "rank 1 used Socket"),
            ("transport tcp", "transport verbs", "rank 1 did not start"),
            ("bytes sent", "nothing", "rank 1 logged no bytes"),
            ("rail1=200", "mgmt=200", "rank 1 carried payload on mgmt"),
        ]:
            with self.subTest(reason), self.assertRaisesRegex(Failed, reason):
                evidence.check(TCP, replace(SEEN, logs=[LOG, LOG.replace(old, new)]), 1000)

    def test_rejects_a_newer_abi_in_the_v8_case(self) -> None:
        with self.assertRaisesRegex(Failed, "v8"):
            evidence.check(replace(TCP, v8_only=True), SEEN, 1000)

    def test_believes_the_network_over_the_plugin(self) -> None:
        with self.assertRaisesRegex(Failed, "crossed mgmt"):
            evidence.check(TCP, replace(SEEN, switch=Counter(mgmt=1 << 20, rail0=1000)), 1000)
        with self.assertRaisesRegex(Failed, "counted 999 B"):
            evidence.check(TCP, replace(SEEN, switch=Counter(mgmt=9000, rail0=999)), 1000)
        with self.assertRaisesRegex(Failed, "counted 0 B"):
            evidence.check(Network("stock", "verbs"), replace(SEEN, logs=["Using network IB"]), 1000)

    def test_gpudirect_must_show_in_both_directions(self) -> None:
        log = LOG + "Channel 00/0 : 0[0] -> 1[0] [send] via NET/Braid/2/GDRDMA\n"
        with self.assertRaisesRegex(Failed, "did not receive with GDRDMA"):
            evidence.check(replace(TCP, gpudirect=True), replace(SEEN, logs=[log, log]), 1000)

    def test_faults_must_have_fenced_routes_and_driven_verbs_to_tcp(self) -> None:
        with self.assertRaisesRegex(Failed, "no route was fenced"):
            disturbance.check(TCP, [LOG, LOG])
        fenced = LOG + "routes fenced/slices replayed: 1/2\nroutes fenced/slices replayed: 3/7\n"
        self.assertEqual(disturbance.check(TCP, [LOG, fenced]), "3 routes fenced, 7 slices replayed, 0 routes back")
        with self.assertRaisesRegex(Failed, "nothing went over TCP"):
            disturbance.check(Network("braid", "verbs"), [fenced])

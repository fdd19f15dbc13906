"""`braid bench --engine one-sided`, and its traffic in `braid top` and `braid trace`.

one_sided_command.py BUILD [TEST...]

RailLost runs under `hosts 3 "max max"`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from support.rigs import counters
from support.rigs.command import CommandTest, main
from support.rigs.job import DOWN

BUILD = Path(sys.argv[1])
BRAID = str(BUILD / "braid")


class BenchTest(CommandTest):
    def bench(self, *flags, **variables):
        return self.launch([BRAID, "bench", "--engine", "one-sided", "--json", *flags], variables)

    def sent(self, job):
        """The bytes on each rail that carried any, in a run with no wrong byte."""
        report = json.loads(self.expect(job, 0).out)
        self.assertEqual((report["config"]["engine"], report["wrong_bytes"]), ("one-sided", 0))
        return {rail["name"]: rail["bytes_sent"] for rail in report["rails"] if rail["bytes_sent"]}


class OneMachine(BenchTest):
    def networks(self):
        simulator = {"LD_LIBRARY_PATH": str(BUILD / "sim"), "SIMVERBS_FABRIC": f"{self.directory}/fabric"}
        return {"lo": {}, "sim0:1": simulator | {"SIMVERBS_PORTS": "max", "BRAID_TRANSPORT": "verbs"}}

    def test_a_sweep_is_right_and_counted(self):
        sizes = [24 * 64**power for power in range(4)]
        for rail, variables in self.networks().items():
            with self.subTest(rail):
                job = self.bench("--ranks", "3", "-b", "24", "-e", "6M", "-f", "64", "-n", "3", "-w", "1", **variables)
                self.assertAlmostEqual(self.sent(job)[rail], 2 * 4 * sum(sizes), delta=100_000)
                self.assertEqual(job.err, "")

    def test_a_wrong_byte_a_dead_peer_and_a_bad_put_end_the_run(self):
        faulty = ("--plugin", str(BUILD / "test/support/libnccl-net-faulty.so"), "-b", "1M", "-e", "1M", "-n", "50")
        for fault, says in (("shorten", "first wrong byte"), ("die", "rank 1 was killed"), ("error", "outside window")):
            job = self.bench(
                *faulty, "--rank-env", f"1:FAULT={fault}", WRAPPED_PLUGIN=str(BUILD / "libnccl-net-braid.so")
            )
            self.expect(job, 1, says)

    def test_a_sender_does_not_overwrite_what_is_being_checked(self):
        self.sent(self.bench("--ranks", "3", "-b", "3M", "-e", "3M", "--one-way", "--duration", "0.2"))

    def test_top_shows_the_bytes(self):
        job = self.bench("-b", "1M", "-e", "1M", "--duration", "50")

        def sent():
            snapshot = json.loads(self.expect(self.launch([BRAID, "top", "--once", "--json"], {}), 0).out)
            processes = [process for process in snapshot["processes"] if process["pid"] in job.alive()]
            return sum(peer["sent_bytes"] > 1 << 20 for process in processes for peer in process["peers"])

        self.until(lambda: sent() == 2)

    def test_a_trace_has_the_puts_and_no_buffer_that_only_stood_ready(self):
        for rail, variables in self.networks().items():
            with self.subTest(rail):
                self.sent(self.bench("-b", "1M", "-e", "1M", "-n", "2", "-w", "1", BRAID_TRACE_DIR=rail, **variables))
                summary = self.expect(self.launch([BRAID, "trace", rail], {}), 0).out
                self.assertNotRegex(summary, re.compile("^Unfinished", re.MULTILINE))
                events = json.loads(Path(self.directory, "braid-trace.json").read_text())["traceEvents"]
                puts = [event["args"] for event in events if event["name"] == "send" and event["args"]["tag"] < -2]
                self.assertEqual(sum(put["bytes"] for put in puts), 3 << 20)

    def test_flags_of_the_proxy_are_refused(self):
        self.expect(self.bench("--chunk", "1M"), 2, "--chunk does not apply to --engine one-sided")


class RailLost(BenchTest):
    def test_a_cable_is_pulled_in_the_middle(self):
        hosts = ("--hosts", "h1,h2,h3", "--launcher", str(Path(__file__).parents[1] / "support/launchers/remote-shell"))
        flags = ("-b", "3M", "-e", "3M", "--duration", "2", "--no-plot")
        job = self.bench(*hosts, *flags, NCCL_SOCKET_IFNAME="rail", NCCL_DEBUG="WARN")
        self.until(lambda: counters.wire_bytes()["rail0"] > 20 << 20)
        subprocess.run(["ip", "link", "set", "h2r0", "down"], check=True)
        self.assertEqual(list(self.sent(job)), ["rail0", "rail1"])
        self.assertRegex(job.err, DOWN)


if __name__ == "__main__":
    main(sys.argv[2:])

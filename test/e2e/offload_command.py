"""`braid bench --engine offload`, as users meet it.

offload_command.py BUILD [TEST...]

OFFLOAD_CALLS sets the length of each stress run. RailLost runs under `hosts 3 "max max"`, and SoftRoce in the VM.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from support.rigs import command, counters
from support.rigs.command import CommandTest, Job, main
from support.rigs.job import DOWN

BUILD = Path(sys.argv[1])
BRAID, PLUGIN = str(BUILD / "braid"), str(BUILD / "libnccl-net-braid.so")
CALLS = int(os.environ.get("OFFLOAD_CALLS", "0"))
SANITIZED = "SANITIZED" in os.environ  # and so, far slower
command.LIMIT_S = max(2 * command.LIMIT_S, CALLS // 5)


class BenchTest(CommandTest):
    def bench(self, *flags: str, **variables: str) -> Job:
        return self.launch([BRAID, "bench", "--engine", "offload", *flags], variables)

    def stress(self, ranks: int, calls: int, *flags: str, **variables: str) -> Job:
        """Blocks of up to four passes, of which the last is inline."""
        size = f"{ranks * 300}K"
        flags += ("--stress", "--json", "-b", size, "-e", size, "-n", str(CALLS or calls))
        flags += () if "--hosts" in flags else ("--ranks", str(ranks))
        return self.bench(*flags, BRAID_OFFLOAD_SLOT_KB="80", **variables)

    def right(self, job: Job) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.expect(job, 0).out)
        self.assertEqual((report["config"]["engine"], report["wrong_bytes"]), ("offload", 0))
        return report

    def rails(self, job: Job) -> list[str]:
        return [rail["name"] for rail in self.right(job)["rails"] if rail["bytes_sent"]]

    def stress_all_sizes(self, rails: list[str], **variables: str) -> None:
        runs = ((2, 500, "1"), (3, 300, "2"), (8, 40, "1"), (16, 10, "1"))
        for ranks, calls, workers in ((3, 60, "2"),) if SANITIZED else runs:
            with self.subTest(ranks=ranks):
                job = self.stress(ranks, calls, BRAID_OFFLOAD_WORKERS=workers, **variables)
                self.assertEqual(self.rails(job), rails)


class Tcp(BenchTest):
    def test_changing_sizes_and_late_ranks(self) -> None:
        self.stress_all_sizes(["lo"])

    def test_a_sweep_goes_in_passes(self) -> None:
        results = self.right(self.bench("--json", "-b", "32", "-e", "8M", "-f", "512", "-n", "3"))["results"]
        self.assertEqual([result["messages_per_iteration"] for result in results], [1, 1, 4])
        steady = self.bench("--json", "-b", "1M", "-e", "1M", "--ranks", "3", "--one-way", "--duration", "0.2")
        self.assertEqual(self.right(steady)["results"][0]["messages_per_iteration"], 2)

    def test_the_largest_eager_message_needs_no_round_trip(self) -> None:
        self.right(self.bench("--json", "-b", "128K", "-e", "128K", BRAID_TRACE_DIR="traces"))
        self.expect(self.launch([BRAID, "trace", "traces"], {}), 0)
        events = json.loads(Path(self.directory, "braid-trace.json").read_text())["traceEvents"]
        self.assertEqual({event["args"]["tag"] for event in events if event["name"] == "send"}, {-2})

    def test_top_takes_no_standing_buffer_for_a_wait(self) -> None:
        job = self.bench("-b", "64", "-e", "64", "--duration", "50")

        def ranks() -> list[Any]:
            snapshot = json.loads(self.expect(self.launch([BRAID, "top", "--once", "--json"], {}), 0).out)
            return [process for process in snapshot["processes"] if process["pid"] in job.alive() and process["peers"]]

        self.until(lambda: len(ranks()) == 2)
        job.process.send_signal(signal.SIGSTOP)  # the ranks now idle between two calls
        self.until(lambda: not any(peer["waits"] for process in ranks() for peer in process["peers"]))

    def test_a_dead_peer_and_a_failed_send_end_the_run(self) -> None:
        faulty = ("--plugin", str(BUILD / "test/support/libnccl-net-faulty.so"), "-b", "1M", "-e", "1M", "-n", "50")
        self.expect(self.bench(*faulty, "--rank-env", "1:FAULT=die", WRAPPED_PLUGIN=PLUGIN), 1, "rank 1 was killed")
        job = self.bench(*faulty, "--rank-env", "1:FAULT=error", WRAPPED_PLUGIN=PLUGIN)
        self.expect(job, 1, "rank 1 failed: sending to rank 0: ", "lie outside window")

    def test_bad_input_says_how_to_mend_it(self) -> None:
        self.expect(self.bench("--window", "4"), 2, "--window does not apply to --engine offload")
        self.expect(self.launch([BRAID, "bench", "--stress"], {}), 2, "--stress needs --engine offload")
        self.expect(self.launch([BRAID, "bench", "--schedule", "offload"], {}), 2, "braid bench --engine offload")
        self.expect(self.bench("--net-version", "10"), 1, "needs ncclNet v12")
        self.expect(self.bench(BRAID_OFFLOAD_WORKERS="9"), 1, "a whole number from 1 to 8")
        self.expect(self.bench("--rank-env", "1:BRAID_OFFLOAD_SLOT_KB=8"), 1, "BRAID_OFFLOAD_SLOT_KB=8' but rank 0")


class SimulatedVerbs(BenchTest):
    def test_changing_sizes_and_late_ranks(self) -> None:
        simulator = {"LD_LIBRARY_PATH": str(BUILD / "sim"), "SIMVERBS_FABRIC": f"{self.directory}/fabric"}
        self.stress_all_sizes(["sim0:1", "sim1:1"], SIMVERBS_PORTS="max,max", BRAID_TRANSPORT="verbs", **simulator)


class RailLost(BenchTest):
    def test_a_cable_is_pulled_in_the_middle(self) -> None:
        hosts = ("--hosts", "h1,h2,h3", "--launcher", str(Path(__file__).parents[1] / "support/launchers/remote-shell"))
        job = self.stress(3, 3000, *hosts, NCCL_SOCKET_IFNAME="rail", NCCL_DEBUG="WARN")
        self.until(lambda: counters.wire_bytes()["rail0"] > 2 << 20)
        subprocess.run(["ip", "link", "set", "h2r0", "down"], check=True)
        self.assertEqual(self.rails(job), ["rail0", "rail1"])
        self.assertRegex(job.err, DOWN)


class SoftRoce(BenchTest):
    def test_changing_sizes_and_late_ranks(self) -> None:
        for ranks, calls in ((2, 200), (3, 100), *(((8, 0), (16, 0)) if CALLS else ())):
            job = self.stress(ranks, calls, "--idle-sleep", "500", BRAID_TRANSPORT="verbs", NCCL_IB_HCA="rxe_a0")
            self.assertEqual(self.rails(job), ["rxe_a0:1"])


if __name__ == "__main__":
    main(sys.argv[2:])

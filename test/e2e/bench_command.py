"""Runs `braid bench` as a user would, on loopback. Usage: bench_command.py BRAID PLUGIN FAULTY_PLUGIN [TEST...]"""

import json
import os
import select
import shutil
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

from support.rigs.command import LIMIT_S, CommandTest, Job, main

BRAID, PLUGIN, FAULTY_PLUGIN = sys.argv[1:4]
SMALL = ["-b", "256K", "-e", "256K", "-n", "3", "-w", "1"]
FAULTY = ["--plugin", FAULTY_PLUGIN]


class BenchTest(CommandTest):
    def start(self, *flags: str, launcher: str = "", **variables: str) -> Job:
        return self.launch([*launcher.split(), BRAID, "bench", *flags], {"WRAPPED_PLUGIN": PLUGIN} | variables)

    def report(self, job: Job, status: int = 0, *messages: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.expect(job, status, *messages).out)
        self.assertEqual(report["ok"], status == 0)
        return report


class Runs(BenchTest):
    def test_table_has_a_row_for_each_size_and_defaults_to_loopback(self) -> None:
        flags = ["--ranks", "3", "-b", "8", "-e", "2M", "-f", "64", "-n", "2", "-w", "1"]
        out = self.expect(self.start(*flags, NCCL_SOCKET_IFNAME=""), 0).out
        rows = [line.split() for line in out.splitlines() if not line.startswith("#")]
        self.assertEqual([row[0] for row in rows], ["0", "480", "32736", "2097120"])
        self.assertEqual({(len(row), row[8]) for row in rows}, {(9, "0")})
        self.assertRegex(out, r"as the plugin counted them\n# +lo +100\.0%")

    def test_json_accounts_for_every_byte_and_message(self) -> None:
        report = self.report(self.start("--json", "--ranks", "4", "-b", "4M", "-e", "4M", "-n", "3", "--buffer", "6M"))
        (result,) = report["results"]
        self.assertEqual((result["chunk_bytes"], result["messages_per_iteration"]), (128 << 10, 24))
        self.assertAlmostEqual(result["busbw_bytes_per_s"] * result["time_us"] / 1e6, 3 << 20, places=2)
        self.assertEqual([rank["messages_sent"] for rank in report["ranks"]], [24 * 8] * 4)
        moved = 4 * 8 * (3 << 20)
        self.assertEqual(report["rails_source"], "plugin")
        self.assertEqual(report["rails"], [{"name": "lo", "bytes_sent": moved, "bytes_received": moved, "share": 1}])

    def test_duration_and_progress_account_for_every_byte_on_the_monotonic_clock(self) -> None:
        # A chunk that is no multiple of 8 makes messages share the words that are checked.
        flags = ["--json", "--ranks", "3", "-b", "768K", "-e", "768K", "-w", "1", "--chunk", "10001"]
        before = time.monotonic_ns()
        report = self.report(self.start(*flags, "--duration", "0.5", "--progress", "20", "--idle-sleep", "50"))
        after, interval = time.monotonic_ns(), 20_000_000
        (result,) = report["results"]
        self.assertEqual(
            [report["config"][key] for key in ("iterations", "duration_s", "progress_ms")], [None, 0.5, 20]
        )
        self.assertGreater(result["iterations"] * result["time_us"], 0.4e6)
        for rank in report["ranks"]:
            start, received = rank["progress"]["start_ns"], rank["progress"]["bytes_received"]
            self.assertEqual(sum(received), (1 + result["iterations"]) * (512 << 10))
            self.assertEqual(start % interval, 0)
            self.assertGreater(len(received), 20)
            self.assertTrue(before - interval < start < after - (len(received) - 1) * interval)

    def test_progress_of_a_counted_run(self) -> None:
        ranks = self.report(self.start(*SMALL, "--json", "--progress", "10"))["ranks"]
        self.assertEqual([sum(rank["progress"]["bytes_received"]) for rank in ranks], [4 * (128 << 10)] * 2)
        self.assertIsNone(self.report(self.start(*SMALL, "--json"))["ranks"][0]["progress"])

    def test_one_way_traffic_comes_from_rank_0_alone(self) -> None:
        report = self.report(self.start(*SMALL, "--json", "--ranks", "3", "--one-way"))
        self.assertEqual([rank["messages_sent"] > 0 for rank in report["ranks"]], [True, False, False])
        self.assertEqual([rank["rails"][0]["bytes_received"] > 0 for rank in report["ranks"]], [False, True, True])

    def test_spread_agrees_with_the_ranks_times_and_leaves_out_the_warm_up(self) -> None:
        report = self.report(self.start("--json", "--ranks", "3", "-b", "96K", "-e", "96K", "-n", "1", "-w", "20"))
        (result,) = report["results"]
        times = [max(rank["sending_us"], rank["receiving_us"]) for rank in result["by_rank"]]
        least, middle, most = sorted(times)
        spread = result["spread"]
        names = ("min", "median", "p90", "p99", "max")
        self.assertEqual([spread[f"{name}_us"] for name in names], [least, middle, most, most, most])
        self.assertEqual((times[spread["slowest_rank"]], spread["slowest_host"]), (most, socket.gethostname()))
        self.assertEqual(max(rank["elapsed_us"] for rank in result["by_rank"]), result["time_us"])
        self.assertTrue(0 < least <= most <= result["time_us"])

    def test_connection_time_is_a_part_of_the_run(self) -> None:
        start = time.monotonic()
        for rank in self.report(self.start(*SMALL, "--json"))["ranks"]:
            self.assertTrue(10 < rank["connect_us"] < (time.monotonic() - start) * 1e6, rank)

    def test_sigusr1_ends_a_duration_cleanly(self) -> None:
        job = self.start("--json", "-b", "64K", "-e", "64K", "--duration", "600", "--idle-sleep", "50")
        status, deadline = Path(f"/proc/{job.process.pid}/status"), time.monotonic() + LIMIT_S
        while not int(status.read_text().split("SigCgt:")[1].split()[0], 16) >> (signal.SIGUSR1 - 1) & 1:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
        job.process.send_signal(signal.SIGUSR1)
        self.assertEqual(self.report(job)["wrong_bytes"], 0)

    def test_several_batches(self) -> None:
        report = self.report(self.start(*SMALL, "--json", "--ranks", "10", "--channels", "1", "--idle-sleep", "50"))
        self.assertEqual([rank["messages_sent"] for rank in report["ranks"]], [9 * 4] * 10)

    def test_channels_spread_over_devices_unless_they_are_fused(self) -> None:
        verbs = {"BRAID_TRANSPORT": "verbs", "SIMVERBS_PORTS": "max,max,max", "SIMVERBS_FABRIC": self.directory}
        verbs["LD_LIBRARY_PATH"] = str(Path(BRAID).parent / "sim")
        flags = ["--json", "-b", "3M", "-e", "3M", "-n", "1", "-w", "0", "--idle-sleep", "50", *FAULTY]
        apart = self.report(self.start(*flags, FAULT="foreign", **verbs))
        self.assertEqual([rail["bytes_sent"] for rail in apart["ranks"][0]["rails"]], [512 << 10] * 3)
        fused = self.report(self.start(*flags, "--fuse", **verbs))
        self.assertEqual((fused["config"]["channels"], len(fused["ranks"][0]["devices"])), (2, 1))

    def test_every_net_version(self) -> None:
        for version in range(8, 13):
            report = self.report(self.start(*SMALL, "--json", "--window", "2", "--net-version", str(version)))
            self.assertEqual(report["plugin"]["net_version"], version)

    def test_another_plugin_with_odd_names_is_reported_by_device(self) -> None:
        report = self.report(self.start(*SMALL, *FAULTY, "--json", FAULT="foreign"))
        self.assertEqual(report["rails_source"], "devices")
        self.assertEqual(
            [(rail["name"], rail["bytes_sent"]) for rail in report["rails"]], [('a"b\\c\n\ufffd{}%s', 1 << 20)]
        )

    def test_ranks_read_nccl_conf_as_a_job_would(self) -> None:
        Path(self.directory, "nccl.conf").write_text("BRAID_LANES=none\nBRAID_TRANSPORT=none\n")
        job = self.expect(self.start("-b", "1K", "-e", "1K", NCCL_CONF_FILE="nccl.conf"), 1, "BRAID_LANES")
        self.assertNotIn("BRAID_TRANSPORT", job.err)

    def test_plugin_output_goes_to_stderr(self) -> None:
        job = self.start(*SMALL, *FAULTY, "--json", "--rank-env", "1:NCCL_DEBUG=INFO", FAULT="chatter")
        self.report(job, 0, "a line on standard output", r"[0] WARN warning 7\x1b[2J", "[1] INFO NET/Braid: version")
        self.assertNotIn("[0] INFO", job.err)

    def test_bad_flags_say_what_to_do(self) -> None:
        for flags, message in [
            (["-b", "12Q"], "write it like 4096"),
            (["-b", "2M", "-e", "1M"], "lower -b or raise -e"),
            (["--ranks", "1"], "from 2 to"),
            (["--timeout", "0"], "give 0.1 to"),
            (["--duration", "0"], "give 0.1 to"),
            (["--duration", "1", "-n", "3"], "give one of them"),
            (["--progress", "50"], "add --json"),
            (["--rank-env", "2:A=b"], "the ranks are 0 to 1"),
            (["--rendezvous", "127.0.0.1:1"], "use mpirun"),
            (["--nonsense"], "--help"),
        ]:
            self.expect(self.start(*flags), 2, message)


class Faults(BenchTest):
    def faulty(self, fault: str, *flags: str) -> Job:
        return self.start(*SMALL, *FAULTY, "--json", "--ranks", "3", "--rank-env", f"1:FAULT={fault}", *flags)

    def test_one_flipped_bit(self) -> None:
        report = self.report(self.faulty("corrupt"), 1, "rank 1 got its first wrong byte")
        self.assertEqual((report["wrong_bytes"], report["results"][0]["wrong_bytes"]), (1, 1))

    def test_message_in_the_wrong_place(self) -> None:
        self.assertGreaterEqual(self.report(self.faulty("misplace"), 1)["wrong_bytes"], 32 << 10)

    def test_a_run_bounded_in_time_still_checks_every_byte(self) -> None:
        flags = [*FAULTY, "--json", "-b", "256K", "-e", "256K", "-w", "0", "--duration", "0.5"]
        report = self.report(self.start(*flags, "--rank-env", "1:FAULT=corrupt"), 1, "rank 1 got its first wrong byte")
        self.assertEqual(report["wrong_bytes"], 1)
        self.report(self.start(*flags, "--rank-env", "1:FAULT=misplace"), 1, "got its first wrong byte")

    def test_short_message(self) -> None:
        self.assertRegex(self.report(self.faulty("shorten"), 1)["error"], r"reported \d+ bytes .* from rank 1")

    def test_error_from_the_plugin(self) -> None:
        self.assertRegex(self.report(self.faulty("error"), 1)["error"], "rank 1 failed: isend .* ncclSystemError")

    def test_dying_rank_is_named_first(self) -> None:
        self.assertRegex(self.report(self.faulty("die"), 1)["error"], "^rank 1 was killed by signal 9")

    def test_bad_exit_after_the_run(self) -> None:
        self.report(self.faulty("exit"), 1, "rank 1 exited with status 3")

    def test_rank_stuck_in_the_plugin(self) -> None:
        error = self.report(self.faulty("hang", "--timeout", "2"), 1)["error"]
        self.assertRegex(error, r"^nothing moved for 2 s .*\nrank 1 hangs.*$")

    def test_transfer_that_never_ends(self) -> None:
        self.assertRegex(self.report(self.faulty("decline", "--timeout", "2"), 1)["error"], "rank 1 is still .*sending")

    def test_missing_plugin(self) -> None:
        self.report(self.start("--json", "--plugin", "/absent.so"), 1, "/absent.so", "check --plugin")

    def test_ranks_end_with_the_command(self) -> None:
        job = self.faulty("hang")
        assert job.process.stderr
        self.assertIn("hanging now\n", job.process.stderr)
        job.process.kill()
        self.expect(job, -signal.SIGKILL)


class Launched(BenchTest):
    def by_hand(self, port: int, rank: int, ranks: int, *flags: str) -> Job:
        place = f"127.0.0.1:{port}"
        return self.start(*SMALL, "--json", "--rendezvous", place, *flags, RANK=str(rank), WORLD_SIZE=str(ranks))

    def free_port(self) -> int:
        return int(self.reserve_ports(1)[0].getsockname()[1])

    def test_torchrun_across_hosts_passes_a_stranger_without_a_word(self) -> None:
        store, stranger, *_ = self.reserve_ports(9)
        store.listen()
        stranger.listen()
        stranger.settimeout(LIMIT_S)
        job = {"TORCHELASTIC_RUN_ID": "t", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
        job["MASTER_PORT"] = str(store.getsockname()[1])
        ranks = [self.start(*SMALL, "--json", RANK=str(rank), **job) for rank in range(2)]
        with stranger.accept()[0] as caller:
            caller.shutdown(socket.SHUT_WR)
            self.assertEqual(caller.recv(1), b"")
        self.assertEqual(self.report(ranks[0])["config"]["launcher"], "torchrun")
        self.assertEqual(self.expect(ranks[1], 0).out, "")

    def test_strays_and_another_job_do_not_get_in(self) -> None:
        port = self.free_port()
        first = self.by_hand(port, 0, 2)
        self.expect(self.by_hand(port, 1, 2, "--job", "other", "--timeout", "0.3"), 1, "did not find this job's rank 0")
        for words in (b"", b"GET / HTTP/1.0\r\n\r\n" * 9):
            stray = socket.socket()
            self.addCleanup(stray.close)
            while stray.connect_ex(("127.0.0.1", port)) != 0 and first.process.poll() is None:
                time.sleep(0.01)
            stray.sendall(words)
        self.expect(self.by_hand(port, 1, 2), 0)
        self.report(first)

    def test_callers_are_limited_in_number_time_and_bytes(self) -> None:
        port = self.free_port()
        first = self.by_hand(port, 0, 2)

        def call() -> socket.socket:
            caller = socket.socket()
            self.addCleanup(caller.close)
            while caller.connect_ex(("127.0.0.1", port)) != 0 and first.process.poll() is None:
                time.sleep(0.01)
            caller.settimeout(LIMIT_S / 3)
            self.assertTrue(caller.recv(100).startswith(b"braid-bench-"))
            return caller

        silent = [call() for _ in range(100)]
        talker = call()
        self.assertLessEqual(len(silent) - len(select.select(silent, [], [], 0)[0]), 1 + 64)
        talker.sendall(b"x" * 33)
        self.assertRaises(ConnectionResetError, talker.recv, 1)  # a reset, because the last byte was never read
        self.assertEqual({caller.recv(1) for caller in silent}, {b""})
        self.expect(self.by_hand(port, 1, 2), 0)
        self.report(first)

    def test_mpirun_across_hosts_meets_through_a_file_and_removes_it(self) -> None:
        job = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_orte_local_daemon_uri": "1.1;tcp://127.0.0.1:1"}
        ranks = [self.start(*SMALL, "--json", OMPI_COMM_WORLD_RANK=str(rank), **job) for rank in range(2)]
        self.assertEqual(self.report(ranks[0])["config"]["launcher"], "mpirun")
        self.expect(ranks[1], 0)
        self.assertEqual(os.listdir(self.directory), [])

    def test_absent_rank_is_named(self) -> None:
        self.report(self.by_hand(self.free_port(), 0, 2, "--timeout", "0.2"), 1, "rank 1 did not join")

    def test_different_flags_are_refused(self) -> None:
        port = self.free_port()
        first, second = self.by_hand(port, 0, 2), self.by_hand(port, 1, 2, "--window", "2")
        self.report(first, 1, "give every rank the same flags")
        self.expect(second, 1)

    def test_stuck_rank_ends_without_a_launcher_to_kill_it(self) -> None:
        port = self.free_port()
        ranks = [
            self.by_hand(port, rank, 2, *FAULTY, "--rank-env", "1:FAULT=hang", "--timeout", "2") for rank in (0, 1)
        ]
        self.report(ranks[0], 1, "rank 1 hangs")
        self.expect(ranks[1], 1, "rank 1 stops")


class OpenMpi(BenchTest):
    def test_one_host(self) -> None:
        if shutil.which("orted") is None:
            self.skipTest("needs Open MPI 4's mpirun")
        mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -np 3"
        config = self.report(self.start(*SMALL, "--json", launcher=mpirun))["config"]
        self.assertEqual((config["launcher"], config["ranks"]), ("mpirun", 3))


if __name__ == "__main__":
    main(sys.argv[4:])

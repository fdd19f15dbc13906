"""Plants faults in `braid bench`, kills it, and asks `braid report`. Usage: report_command.py BRAID [TEST...]"""

import json
import os
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from support.rigs.command import CommandTest, Job, main

BRAID = sys.argv[1]
ENDLESS = ["bench", "-b", "1M", "-e", "1M", "-w", "0", "--duration", "100", "--idle-sleep", "500", "--timeout", "100"]
STALL_MS = "1000"  # more than a busy machine holds a rank up for
NOON = 1_800_014_400  # 2027-01-15 12:00:00 UTC


class ReportTest(CommandTest):
    @property
    def folder(self) -> Path:
        return Path(self.directory, ".local/state/braid")

    def report(self, *words: str, status: int = 0, says: str = "") -> str:
        return self.expect(self.launch([BRAID, "report", *words], {"TZ": "UTC"}), status, says).out

    def verdict(self, *words: str) -> list[str]:
        return self.report(*words).split("\n\n")[0].splitlines()

    def start(self, command: list[str], ranks: int, **variables: str) -> tuple[Job, list[int]]:
        """Returns the job once all its ranks send, and their pids."""
        job = self.launch(command, variables)
        pids: dict[int, int] = {}

        def all_send() -> bool:
            top = [BRAID, "top", "--once", "--json", "--interval", "0.2", "--pid", ",".join(map(str, job.alive()))]
            processes = json.loads(subprocess.run(top, capture_output=True, check=True).stdout)["processes"]
            pids.update({one["rank"]: one["local_pid"] for one in processes if one["send_bytes_per_s"]})
            return len(pids) == ranks

        self.until(all_send)
        return job, [pids[rank] for rank in range(ranks)]

    def files_with(self, words: str) -> int:
        return sum(words in file.read_text() for file in self.folder.glob("*"))

    def kill(self, job: Job) -> None:
        os.killpg(job.process.pid, signal.SIGKILL)
        job.finish()


class OneHost(ReportTest):
    def test_a_healthy_job_leaves_nothing(self) -> None:
        self.expect(self.launch([BRAID, "bench", "--ranks", "3", "-b", "1M", "-e", "1M", "--no-plot"], {}), 0)
        self.assertEqual(os.listdir(self.directory), [])
        self.assertRegex(self.report(), "^No incident is on record")

    def test_rank_0_alone_ends_with_a_summary(self) -> None:
        bench = [BRAID, "bench", "--ranks", "3", "-b", "3M", "-e", "3M", "-w", "0", "-n", "5", "--no-plot"]
        line = r"\S+:\d+ NET/Braid: summary of rank {}: moved 0\.0[1-9]\d GB over lo 100%; needed no failover\n"
        for setting, lines in (("auto", line.format(0)), ("on", line.format("[012]") * 3), ("off", "")):
            self.assertRegex(self.expect(self.launch(bench, {"BRAID_SUMMARY": setting}), 0).err, f"^{lines}$")

    def test_jobs_that_run_at_once_on_other_ports_are_told_apart(self) -> None:
        jobs = []
        for port, stuck in (("1", 0), ("2", 1)):
            named = {"MASTER_ADDR": "localhost", "MASTER_PORT": port, "BRAID_STALL_MS": STALL_MS}
            job, pids = self.start([BRAID, *ENDLESS, "--ranks", "2"], 2, **named)
            jobs.append(job)
            os.kill(pids[stuck], signal.SIGSTOP)
        self.until(lambda: self.files_with('"waits"') == 2)
        for job in jobs:  # a further event could change which is the earlier
            self.kill(job)
        verdicts = [self.verdict("--earlier", earlier) for earlier in "01"]
        self.assertEqual(sorted(line[:6] for (line,) in verdicts), ["rank 0", "rank 1"])

    def test_a_stuck_rank_is_named_after_a_kill_and_only_its_user_can_read_that(self) -> None:
        job, pids = self.start([BRAID, *ENDLESS, "--ranks", "3"], 3, BRAID_STALL_MS=STALL_MS)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: self.files_with('"waits"') == 2)
        self.kill(job)
        (line,) = self.verdict()
        self.assertRegex(line, rf"^rank 1 on \S+ \(pid {pids[1]}\) was STUCK .* Waiting: rank [02] .*, rank [02] ")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in self.folder.glob("*")}
        self.assertEqual((stat.S_IMODE(self.folder.stat().st_mode), modes), (0o700, {0o600}))

    def test_a_stuck_rank_is_still_named_if_its_launcher_wakes_it_to_kill_it(self) -> None:
        job, pids = self.start([BRAID, *ENDLESS], 2, BRAID_STALL_MS=STALL_MS)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: self.files_with('"waits"'))
        os.kill(pids[1], signal.SIGCONT)
        time.sleep(1.2)  # as mpirun does, and more than the record's own period
        self.kill(job)
        self.assertRegex(self.verdict()[0], "^rank 1 .* was STUCK")

    def test_a_wait_that_ends_is_no_fault(self) -> None:
        _, pids = self.start([BRAID, *ENDLESS], 2, BRAID_STALL_MS=STALL_MS)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: self.files_with('"waits"'))
        os.kill(pids[1], signal.SIGCONT)
        self.until(lambda: self.verdict()[0].startswith("No fault"))
        self.assertIn("waits no longer", self.report())

    def test_a_wait_that_ends_with_the_job_is_no_fault(self) -> None:
        job, pids = self.start([BRAID, *ENDLESS], 2, BRAID_STALL_MS=STALL_MS)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: self.files_with('"waits"'))
        job.process.send_signal(signal.SIGUSR1)  # the run is over as soon as it goes on
        os.kill(pids[1], signal.SIGCONT)
        self.expect(job, 0)
        self.assertRegex(self.verdict()[0], "^No fault")

    def test_a_folder_that_cannot_be_written_costs_only_the_record(self) -> None:
        Path(self.directory, "file").touch()
        settings = {"BRAID_STALL_MS": STALL_MS, "BRAID_INCIDENT_DIR": "file/below", "NCCL_DEBUG": "WARN"}
        job, pids = self.start([BRAID, *ENDLESS], 2, **settings)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: "an incident is not on record" in job.errors_so_far())
        job.process.send_signal(signal.SIGUSR1)
        os.kill(pids[1], signal.SIGCONT)
        self.expect(job, 0)

    def test_a_new_file_clears_out_old_ones_and_nothing_else(self) -> None:
        self.folder.mkdir(parents=True)
        now, host = time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() - 60)), os.uname().nodename
        many = [f"braid-{now}Z-{host}_{pid}-0-1.incidents" for pid in range(1000, 1300)]
        others = ["notes.incidents", "braid-0.incidents", f"braid-{now}Z-elsewhere_1-0-1.incidents"]
        old = "braid-20200101T000000Z-elsewhere_1-0-1.incidents"
        for name in (*many, *others, old):
            (self.folder / name).touch()
        _, pids = self.start([BRAID, *ENDLESS], 2, BRAID_STALL_MS=STALL_MS)
        os.kill(pids[1], signal.SIGSTOP)
        self.until(lambda: len(os.listdir(self.folder)) == 256 + len(others))
        self.assertLessEqual({*others, many[-1]}, set(os.listdir(self.folder)))


class OnHosts(ReportTest):
    """Under `test/support/rigs/hosts 3` with two rails. NCCL's bootstrap would take the first.

    They have 60 Mbit/s, so that they set the pace also on a busy machine.
    """

    def setUp(self) -> None:
        super().setUp()
        self.job, self.pids = self.start(["on-each-host", BRAID, *ENDLESS], 3, NCCL_SOCKET_IFNAME="rail")

    def set_link(self, port: str, *state: str) -> None:
        subprocess.run(["ip", "link", "set", port, *state], check=True)
        self.addCleanup(subprocess.run, ["ip", "link", "set", port, "up", "master", f"switch{port[-1]}"], check=True)

    def test_a_host_that_falls_silent_is_one_conclusion(self) -> None:
        for port in ("h2r0", "h2r1"):
            self.set_link(port, "nomaster")
        self.until(lambda: self.files_with('"for":"route"') == 3)
        self.kill(self.job)
        (line,) = self.verdict()
        self.assertRegex(line, "^h2 was CUT OFF from h1, h3 ")

    def test_a_trace_ranks_a_cut_off_host_first_among_those_waited_for(self) -> None:
        self.kill(self.job)
        job, _ = self.start(["on-each-host", BRAID, *ENDLESS], 3, NCCL_SOCKET_IFNAME="rail", BRAID_TRACE_DIR="traces")
        for port in ("h2r0", "h2r1"):
            self.set_link(port, "nomaster")

        def is_ranked_first() -> bool:
            summary = self.expect(self.launch([BRAID, "trace", "traces"], {}), 0).out
            return re.search(r"in all for these peers:\n +\S+%  rank 1 on h2", summary) is not None

        self.until(lambda: self.files_with('"for":"route"') == 3)
        self.until(is_ranked_first)  # the traces are written a little later than the records
        for port in ("h2r0", "h2r1"):
            self.set_link(port, "master", f"switch{port[-1]}")
        self.until(lambda: self.files_with('"waits":[]') == 3)
        self.kill(job)
        self.assertTrue(is_ranked_first())

    def test_a_flapping_cable_prints_lines_by_default_and_is_named(self) -> None:
        def count(kind: str) -> int:
            return sum(file.read_text().count(f'"{kind}"') for file in self.folder.glob("*"))

        for flap in range(1, 4):
            self.set_link("h3r1", "down")
            self.until(lambda flap=flap: count("route_down") and count("rail_down") == flap)
            self.set_link("h3r1", "up")
            self.until(lambda flap=flap: count("rail_up") == flap)
        self.kill(self.job)
        (line,) = self.verdict()
        self.assertRegex(line, "^rail1 on h3 FLAPS: it lost its link 3 times")
        self.assertRegex(self.job.err, r"NET/Braid: route rail1 \S+ to rail1 \S+ on h\d is down")

    def test_a_port_at_60_percent_is_named_by_top_the_metrics_the_log_and_the_report(self) -> None:
        def shape(rate: str) -> None:
            for port in (["qdisc", "change", "dev", "h2r1"], ["-n", "h2", "qdisc", "change", "dev", "rail1"]):
                subprocess.run(
                    ["tc", *port, "root", "tbf", "rate", rate, "burst", "256kb", "latency", "10ms"], check=True
                )

        self.kill(self.job)
        shape("36mbit")
        self.addCleanup(shape, "60mbit")
        large = [word.replace("1M", "24M") for word in ENDLESS]
        job, pids = self.start(["on-each-host", BRAID, *large], 3, NCCL_SOCKET_IFNAME="rail")
        # A finding takes 9 s of unbroken evidence, and starts anew whenever a busy machine spoils a sample.
        self.until(lambda: self.files_with('"rail_slow"'), seconds=80)
        top = [BRAID, "top", "--once", "--pid", ",".join(map(str, pids))]
        self.assertRegex(self.expect(self.launch(top, {}), 0).out, r"\nrail1@h2 +SLOW")
        self.expect(self.launch([*top, "--prometheus", "metrics"], {}), 0)
        self.assertIn('braid_rail_slow{rail="rail1"} 1', Path(self.directory, "metrics").read_text())
        self.kill(job)
        (line,) = self.verdict()
        self.assertRegex(line, "^rail1 on h2 is SLOW")
        self.assertIn("rail rail1 is slow: at best it sends", job.err)

    def test_a_dead_bootstrap_interface_is_named(self) -> None:
        self.set_link("h1r0", "down")
        self.until(lambda: self.files_with('"rail_down"'))
        self.kill(self.job)
        self.assertRegex(self.verdict()[0], "^rail0 on h1 carries NCCL's BOOTSTRAP, and lost its link")


def who(rank: int) -> dict[str, Any]:
    return {"id": f"{rank:016x}", "host": f"h{rank}", "pid": 100 + rank, "rank": rank}


def waits(time: float, *peers: tuple[int, str]) -> dict[str, Any]:
    return {"time": time, "event": "waits", "waits": [who(rank) | {"for": what, "seconds": 10} for rank, what in peers]}


def route(time: float, event: str, peer: int, message: str = "") -> dict[str, Any]:
    place = {"rail": "ib0", "peer_host": f"h{peer}", "peer_rail": "ib0", "bootstrap": False}
    return {"time": time, "event": event, **place, "message": message}


def left(time: float, peer: int) -> dict[str, Any]:
    return {"time": time, "event": "failure", **who(peer), "left": True, "cut_off": False, "message": "the peer closed"}


class Records(ReportTest):
    def write(self, rank: int, *events: dict[str, Any], name: str = "", **header: Any) -> Path:
        first = {"format": "braid-incidents", "version": 1, "job": "", "started": NOON - 60} | who(rank) | header
        path = Path(self.directory, f"{name or rank}.incidents")
        path.write_text("".join(json.dumps(line) + "\n" for line in (first, *events)))
        return path

    def test_waits_are_followed_to_their_end_and_outrank_the_exits_that_they_cause(self) -> None:
        self.write(0, waits(NOON, (1, "data")), left(NOON + 600, 1))
        self.write(1, waits(NOON, (2, "acknowledgement")))
        self.assertRegex(self.verdict(".")[0], r"^rank 2 on h2 \(pid 102\) was STUCK from 2027-01-15 11:59:50")

    def test_a_cycle(self) -> None:
        self.write(0, waits(NOON, (1, "data")))
        self.write(1, waits(NOON, (0, "data")))
        (line,) = self.verdict(".")
        self.assertRegex(line, "^A CYCLE of waits")

    def test_the_first_rank_to_leave_is_named(self) -> None:
        self.write(0, left(NOON + 2, 1))
        self.write(1, left(NOON, 2))
        (line,) = self.verdict(".")
        self.assertRegex(line, r"^rank 2 on h2 \(pid 102\) LEFT")

    def test_a_silent_port_is_the_one_that_all_its_routes_share(self) -> None:
        self.write(0, route(NOON, "route_down", 2))
        self.assertRegex(self.verdict(".")[0], "^The path between ib0 on h0 and ib0 on h2 is DOWN")
        self.write(1, route(NOON, "route_down", 2))
        self.assertRegex(self.verdict(".")[0], "^ib0 on h2 is DOWN")
        self.write(1, route(NOON + 5, "route_up", 2), name="later")
        self.assertEqual(self.verdict("."), ["ib0 on h2 fell silent at 2027-01-15 12:00:00, and was back after 5.00s."])

    def test_a_cut_off_outlasts_its_connections_and_is_not_blamed_on_an_old_outage(self) -> None:
        old = route(NOON - 7200, "rail_down", 0)
        timed_out = left(NOON + 60, 2) | {"left": False, "cut_off": True}
        self.write(0, old, waits(NOON, (2, "route"), (1, "data")), timed_out, waits(NOON + 80, (1, "data")))
        self.assertRegex(self.verdict(".")[0], "^h0 was CUT OFF from h2 at 2027-01-15 11:59:50.*Either end")

    def test_copies_of_a_file_count_once(self) -> None:
        for copy in "abc":
            self.write(0, route(NOON, "route_down", 1), route(NOON + 1, "route_up", 1), name=copy)
        self.assertNotIn("FLAPS", self.report("."))

    def test_jobs_are_told_apart_by_time_and_by_launcher(self) -> None:
        self.write(0, left(NOON, 7))
        self.write(1, left(NOON + 20, 8), started=NOON + 10)
        self.write(2, left(NOON + 15, 9), started=NOON + 10, job="other")
        verdicts = [self.verdict(".", "--earlier", str(back)) for back in range(3)]
        self.assertEqual([line[:6] for (line,) in verdicts], ["rank 8", "rank 9", "rank 7"])
        self.report(".", "--earlier", "3", status=2, says="of 3 jobs")

    def test_a_peers_text_cannot_steer_the_terminal(self) -> None:
        self.write(0, route(NOON, "route_down", 1, "a\x1b[2J\nb"), host="\x1b[31m", job="\x1b")
        self.assertNotIn("\x1b", self.report("."))

    def test_bad_files_are_named_and_the_rest_is_read(self) -> None:
        cut = self.write(0, left(NOON, 1), left(NOON + 1, 2))
        os.truncate(cut, cut.stat().st_size - 9)
        self.assertIn("rank 1 on h1", self.report(".", says="0.incidents has 1 damaged line"))
        self.write(1, version=2)
        os.mkfifo(Path(self.directory, "fifo"))
        Path(self.directory, "text").write_text("hello")
        with Path(self.directory, "huge").open("wb") as huge:
            huge.truncate(900 << 20)
        for name in ("1.incidents", "fifo", "text", "huge", "absent"):
            self.assertIn("LEFT", self.report(cut.name, name, status=1, says=f"{name} is left out"))
        self.report("text", status=2, says="no record of incidents")


if __name__ == "__main__":
    main(sys.argv[2:])

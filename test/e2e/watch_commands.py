"""Runs `braid top` and `braid trace` on `braid bench`, as a user would. Usage: watch_commands.py BRAID [TEST...]"""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support.rigs.command import CommandTest, Job, main

BRAID = sys.argv[1]
# With no warm-up, after which ranks would wait for each other off the network.
ENDLESS = ["bench", "-b", "1M", "-e", "1M", "-w", "0", "--duration", "100", "--idle-sleep", "500", "--timeout", "100"]
Snapshot = dict[str, Any]


class WatchTest(CommandTest):
    def braid(self, *words: str, status: int = 0, says: str = "") -> str:
        return self.expect(self.launch([BRAID, *words], {}), status, says).out

    def watch(self, job: Job, *flags: str) -> str:
        """Only this job's processes: other tests may have theirs."""
        return self.braid("top", "--once", "--interval", "0.3", "--pid", ",".join(map(str, job.alive())), *flags)

    def snapshot(self, job: Job, holds: Callable[[Snapshot], object], *flags: str) -> Snapshot:
        seen: Snapshot = {}
        self.until(lambda: seen.update(json.loads(self.watch(job, "--json", *flags))) or holds(seen))
        return seen

    def under_way(self, job: Job, ranks: int) -> list[dict[str, Any]]:
        def all_talk(seen: Snapshot) -> bool:
            rates = [peer["send_bytes_per_s"] for process in seen["processes"] for peer in process["peers"]]
            own = [process["send_bytes_per_s"] for process in seen["processes"]]
            return len(rates) == ranks * (ranks - 1) and all(rates) and all(own)

        return sorted(self.snapshot(job, all_talk)["processes"], key=lambda process: process["rank"])


class Top(WatchTest):
    def setUp(self) -> None:
        super().setUp()
        self.job = self.launch([BRAID, *ENDLESS, "--ranks", "3"], {})
        self.ranks = self.under_way(self.job, 3)

    def test_a_frame_has_processes_rails_peers_and_routes(self) -> None:
        frame = self.watch(self.job)
        for heading in (
            "PROCESS +PID +STATE +SEND +RECV +P50 +P90 +P99",
            "RAIL +LINK",
            "PEER +HEALTH",
            "STATE +WEIGHT",
        ):
            self.assertRegex(frame, heading)
        self.assertRegex(frame, r"\n2@\S+ +1@\S+ +lo +lo +active +100%")

    def test_a_stopped_rank_is_the_root_of_the_hang_also_in_joined_snapshots(self) -> None:
        os.kill(self.ranks[1]["pid"], signal.SIGSTOP)

        def both_wait(seen: Snapshot) -> bool:
            return any(len(root["waiting"]) == 2 and root["kind"] == "stopped" for root in seen["roots"])

        seen = self.snapshot(self.job, both_wait, "--stall", "0.5")
        (root,) = seen["roots"]
        self.assertEqual((root["kind"], [who["rank"] for who in root["who"]]), ("stopped", [1]))

        for process in seen["processes"]:
            Path(self.directory, f"{process['rank']}.json").write_text(json.dumps(seen | {"processes": [process]}))
        self.assertIn("out of sight, to rank 1", self.braid("top", "--stall", "0.5", "--join", "0.json", "2.json"))
        joined = self.braid("top", "--stall", "0.5", "--join", "0.json", "1.json", "2.json")
        self.assertIn(f"(pid {self.ranks[1]['pid']}) is STOPPED", joined)

    def test_metrics_replace_their_file_whole_and_the_job_opens_no_file(self) -> None:
        self.assertEqual(self.watch(self.job, "--prometheus", "braid.prom"), "")
        self.assertEqual(os.listdir(self.directory), ["braid.prom"])
        page = Path(self.directory, "braid.prom").read_text()
        for line in page.splitlines():
            self.assertRegex(line, r'^(# (HELP|TYPE) braid_\w+ .+|braid_\w+(\{(\w+="[^"]*",?)+\})? [\d.e+-]+)$')
        self.assertIn('\nbraid_processes{state="running"} 3\n', page)
        self.assertRegex(page, r'\nbraid_sent_bytes_total\{rank="2",rail="lo"\} [1-9]')

    def test_bad_input(self) -> None:
        self.assertIn("No process is using Braid", self.braid("top", "--once", "--pid", str(os.getpid())))
        self.braid("top", "--join", "absent.json", status=2, says="absent.json: No such file")
        self.braid("top", "--interval", "soon", status=2, says="number of seconds")
        os.mkfifo(Path(self.directory, "fifo"))
        self.braid("top", "--join", "fifo", status=2, says="fifo: it is not a plain file")
        self.braid("trace", "fifo", status=2, says="fifo is left out: it is not a plain file")
        late = f'"$0" top --join <(sleep 0.5; "$0" top --once --json --pid {self.ranks[0]["pid"]})'
        self.assertIn("1 process", self.expect(self.launch(["bash", "-c", late, BRAID], {}), 0).out)
        with Path(self.directory, "huge.json").open("wb") as huge:
            huge.truncate(1 << 40)
        self.braid("top", "--join", "huge.json", status=2, says="over the limit of 256 MiB")


class Terminal(WatchTest):
    def test_the_live_view_follows_a_job_to_its_death_and_gives_the_terminal_back(self) -> None:
        job = self.launch([BRAID, *ENDLESS], {})
        ranks = self.under_way(job, 2)
        ours, theirs = pty.openpty()
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        mode = termios.tcgetattr(theirs)
        command = [BRAID, "top", "--interval", "0.2", "--pid", f"{ranks[0]['pid']},{ranks[1]['pid']}"]
        top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"})
        self.addCleanup(top.kill)
        screen = bytearray()

        def read_screen() -> bytearray:
            if select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            return screen

        def shows(words: bytes) -> None:
            screen.clear()
            self.until(lambda: words in read_screen())

        shows(b"PROCESS")
        os.write(ours, b"\t" * 5)
        shows(b"routes 1-2 of 2")
        os.write(ours, b"\t")
        os.killpg(job.process.pid, signal.SIGKILL)
        shows(b"is DEAD")
        os.write(ours, b"q")
        shows(b"\x1b[?1049l")
        self.assertEqual(top.wait(30), 0)
        self.assertEqual(termios.tcgetattr(theirs), mode)


class Trace(WatchTest):
    def setUp(self) -> None:
        super().setUp()
        command = [BRAID, "bench", "--ranks", "3", "-b", "3M", "-e", "3M", "-n", "2", "-w", "1", "--json"]
        report = json.loads(self.expect(self.launch(command, {"BRAID_TRACE_DIR": "traces"}), 0).out)
        self.messages = sum(rank["messages_sent"] for rank in report["ranks"])
        self.files = sorted(Path(self.directory, "traces").iterdir())

    def events(self) -> list[dict[str, Any]]:
        events: list[dict[str, Any]] = json.loads(Path(self.directory, "braid-trace.json").read_text())["traceEvents"]
        return events

    def test_the_ranks_are_merged_with_an_arrow_for_each_message(self) -> None:
        self.assertRegex(
            self.braid("trace", "traces"),
            rf"(?s)^3 processes.*\n{self.messages} sends.*waiting for acknowledgement +\d",
        )
        events = self.events()
        names = Counter(event["name"] for event in events)
        self.assertEqual([names[name] for name in ("process_name", "send", "receive")], [3, *[self.messages] * 2])
        self.assertLessEqual({"on the wire", "waiting for acknowledgement", "waiting for data"}, set(names))
        # An eager message leaves at once. How many are eager depends on timing.
        sliced = [event for event in events if event["name"] == "send" and not event["args"].get("eager")]
        self.assertEqual(names["waiting for credit"], len(sliced))
        starts = {event["bind_id"]: event for event in events if event.get("flow_out")}
        ends = {event["bind_id"]: event for event in events if event.get("flow_in")}
        self.assertEqual((len(starts), set(starts)), (self.messages, set(ends)))
        for flow, start in starts.items():
            self.assertTrue(start["pid"] != ends[flow]["pid"] and start["ts"] < ends[flow]["ts"])

    def test_a_bad_file_is_named_and_the_others_are_still_merged(self) -> None:
        self.files[0].write_text("not a trace")
        os.truncate(self.files[1], self.files[1].stat().st_size - 1)
        out = self.braid("trace", "traces", "--most", "10", status=1, says=f"{self.files[0].name} is left out")
        self.assertIn("the file is cut short", out)
        self.assertEqual(sum(event["name"] in ("send", "receive") for event in self.events()), 10)

    def test_no_trace_is_overwritten(self) -> None:
        self.braid("trace", "traces", "-o", str(self.files[0]), status=2, says="could replace a rank's trace")
        self.braid("trace", ".", status=2, says="BRAID_TRACE_DIR")


class OnHosts(WatchTest):
    """Under `test/support/rigs/hosts 2` with two rails."""

    def test_a_failover_shows_as_it_happens_and_so_does_the_return(self) -> None:
        def states(seen: Snapshot) -> set[tuple[str, str, bool]]:
            routes = [route for process in seen["processes"] for route in process["peers"][0]["routes"]]
            return {(route["rail"], route["state"], route["weight"] == 1) for route in routes}

        job = self.launch(["on-each-host", BRAID, *ENDLESS], {"NCCL_SOCKET_IFNAME": "rail"})
        self.under_way(job, 2)
        subprocess.run(["ip", "link", "set", "h2r1", "nomaster"], check=True)
        self.snapshot(job, lambda seen: states(seen) == {("rail0", "active", True), ("rail1", "down", False)})
        frame = self.watch(job)
        self.assertRegex(frame, r"\nFAILOVER \S+ ago, rank \d on h\d to rank \d on h\d: rail1 ")
        self.assertRegex(frame, r"\n0@h1 +1@h2 +rail1 +rail1 +DOWN +0% .* [1-9]\d*\n")
        subprocess.run(["ip", "link", "set", "h2r1", "master", "switch1"], check=True)
        self.snapshot(job, lambda seen: states(seen) == {("rail0", "active", False), ("rail1", "active", False)})


if __name__ == "__main__":
    main(sys.argv[2:])

"""Runs `braid bench` over sound TCP rails that are slow or distant, under `test/support/rigs/hosts`.

sound_paths.py BRAID [TEST...]
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.rigs.command import CommandTest, main

BRAID = sys.argv[1]
RIGS = Path(__file__).parents[1] / "support/rigs"


def packets_through(port):
    shown = subprocess.run(["ip", "-json", "-stats", "link", "show", port], check=True, capture_output=True).stdout
    return json.loads(shown)[0]["stats64"]["rx"]["packets"]


def needs_bbr(test):
    if Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip() != "bbr":
        test.skipTest("the system's congestion control is not BBR")


def congestion_controls(rail):
    """Of the streams that the first host has open on it."""
    streams = ["ip", "netns", "exec", "h1", "ss", "--tcp", "--info", "src", f"10.77.{int(rail[-1]) + 1}.1"]
    return re.findall(r"\b(bbr|cubic|reno) ", subprocess.check_output(streams, text=True))


class BenchTest(CommandTest):
    def start(self, flags, rig=()):
        command = [*rig, str(RIGS / "on-each-host"), "env", "NCCL_SOCKET_IFNAME=rail", BRAID, "bench", "--json"]
        return self.launch([*command, "--idle-sleep", "100", *flags.split()], {"HOSTS": os.environ["HOSTS"]})

    def bench(self, flags, rig=()):
        return self.expect(self.start(flags, rig), 0)


class DeepQueues(BenchTest):
    """Six hosts with two rails of 20 Mbit/s, whose shapers each queue about 115 ms."""

    def test_no_route_is_called_down(self):
        self.assertNotIn("is down", self.bench("-b 1536K -e 1536K -n 3 -w 1 --channels 16 --chunk 8K").err)


class FullRails(BenchTest):
    """Two hosts with two shaped rails, whose queues are too deep to overflow."""

    def test_none_of_their_streams_has_bbr(self):
        needs_bbr(self)
        job = self.start("-b 4M -e 4M -w 1 --duration 3 --channels 1 --window 1")
        self.until(lambda: len(congestion_controls("rail1")) > 1)
        self.assertNotIn("bbr", congestion_controls("rail0") + congestion_controls("rail1"))
        self.expect(job, 0)


class DistantRail(BenchTest):
    """Two hosts with two rails."""

    def setUp(self):
        super().setUp()
        if not os.access("/dev/net/tun", os.W_OK):
            self.skipTest("needs /dev/net/tun")

    def test_small_messages_keep_off_it_also_where_nccl_has_chosen_it(self):
        ended = self.bench("-b 512 -e 512K -f 32 -n 5 --channels 2", [str(RIGS / "distant"), "h2r1", "200"])
        shares = {rail["name"]: rail["share"] for rail in json.loads(ended.out)["rails"]}
        self.assertLess(shares["rail1"], 0.05)

    def test_its_streams_get_the_systems_bbr(self):
        needs_bbr(self)
        job = self.start("-b 1M -e 1M -w 1 --duration 3 --channels 2", [str(RIGS / "distant"), "h2r1", "10"])
        self.until(lambda: "bbr" in congestion_controls("rail1"))
        self.assertNotIn("bbr", congestion_controls("rail0"))
        self.expect(job, 0)

    def test_small_messages_leave_it_once_the_near_rail_is_repaired(self):
        def await_quick_exchanges():
            """The distant rail allows 10 exchanges a second, so it would take minutes over these."""
            before = packets_through("h2r0")
            self.until(lambda: packets_through("h2r0") > before + 2000)

        job = self.start("-b 512 -e 512 -w 1 --duration 100 --channels 1", [str(RIGS / "distant"), "h2r1", "200"])
        await_quick_exchanges()
        subprocess.run(["ip", "link", "set", "h2r0", "down"], check=True)
        self.until(lambda: "is down" in job.errors_so_far())
        time.sleep(1)  # for the detour
        subprocess.run(["ip", "link", "set", "h2r0", "up"], check=True)
        self.until(lambda: "is back" in job.errors_so_far())
        await_quick_exchanges()
        rank_0 = subprocess.run(["pgrep", "-P", str(job.process.pid)], check=True, capture_output=True).stdout
        os.kill(int(rank_0), signal.SIGUSR1)  # the rig's only child
        self.expect(job, 0)


if __name__ == "__main__":
    main(sys.argv[2:])

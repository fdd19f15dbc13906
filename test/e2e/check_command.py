"""Runs `braid check` on a stand-in NCCL, whose values cross the real plugin and whose times are made up.

Usage: check_command.py BRAID FAKE_NCCL [TEST...]
"""

import os
import select
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from support.rigs.command import LIMIT_S, CommandTest, Job, main

BRAID, FAKE_NCCL = sys.argv[1:3]
ON_HOST = str(Path(__file__).resolve().parents[1] / "support/rigs/on-host")


class CheckTest(CommandTest):
    def ranks(self, count: int, *flags: str, hosts: bool = False, **variables: str) -> list[Job]:
        command = [BRAID, "check", "-e", "256K", "--rounds", "2", *flags]
        variables = {"LD_LIBRARY_PATH": str(Path(FAKE_NCCL).parent), "WORLD_SIZE": str(count)} | variables
        if hosts:
            variables |= {"NCCL_SOCKET_IFNAME": "rail", "MASTER_ADDR": "10.77.0.1", "MASTER_PORT": "29500"}
        else:
            variables |= {"LOCAL_WORLD_SIZE": str(count), "TORCHELASTIC_RUN_ID": self.directory}
        return [
            self.launch([ON_HOST, str(rank + 1)] * hosts + command, variables | {"RANK": str(rank)})
            for rank in range(count)
        ]

    def check(self, status: int, *messages: str, count: int = 2, **variables: str) -> str:
        first, *others = self.ranks(count, "--nccl", FAKE_NCCL, **variables)
        self.expect(first, status, *messages)
        for other in others:
            self.expect(other, status)
        return first.out


class OneHost(CheckTest):
    def test_a_gain_is_shown_with_its_sizes_and_plotted(self) -> None:
        out = self.check(0, count=3, FAKE_NET_TIME="50")
        self.assertIn("right  allreduce by ring/ll, ring/simple, tree/simple\n", out)
        self.assertRegex(out, r"16 KiB +158\.0 +158\.0 +1\.00\n +64 KiB +542\.0 +271\.0 +2\.00  faster\n")
        self.assertIn("Braid sent by lo (TCP) 100%", out)
        self.assertIn("Verdict: all values are right. Braid is faster here.\n", out)
        self.assertIn("allreduce: up to 2.00 times as fast at 64 KiB to 256 KiB\n", out)
        plot = ElementTree.parse(Path(self.directory, "braid-check.svg")).getroot()
        self.assertIn("alltoall", "".join(plot.itertext()))

    def test_no_gain_is_said_also_under_braid_run(self) -> None:
        out = self.check(0, NCCL_NET_PLUGIN="braid", NCCL_NET="Braid", FAKE_NET_TIME="95", BRAID_COUNTERS="off")
        self.assertIn("Braid gains no speed here, and costs none.", out)

    def test_a_gain_at_small_sizes_does_not_pass_for_bandwidth(self) -> None:
        out = self.check(0, FAKE_SMALL_NET_TIME="50")
        self.assertIn("Braid is faster at smaller sizes, and gains no bandwidth here.", out)

    def test_a_loss_is_said(self) -> None:
        out = self.check(0, FAKE_NET_TIME="150")
        self.assertIn("Braid gains nothing here, and is slower at some sizes.", out)
        self.assertIn("alltoall: up to 1.50 times as slow at 64 KiB to 256 KiB", out)

    def test_one_wrong_word_in_one_algorithm_fails_it(self) -> None:
        causes = "FAILED on Braid", "of 1024 bytes with tree/simple", "rank 1 on", "1 of its 256 values are WRONG"
        out = self.check(1, *causes, "at byte 512", FAKE_FAULT="corrupt")
        self.assertNotIn("Verdict", out)

    def test_braid_does_not_pass_for_stock(self) -> None:
        Path(self.directory, "libnccl-net.so").symlink_to(Path(BRAID).with_name("libnccl-net-braid.so"))
        self.check(1, "on stock NCCL, which loaded Braid", NCCL_NET_PLUGIN=f"{self.directory}/libnccl-net.so")

    def test_nor_does_its_tuner(self) -> None:
        Path(self.directory, "nccl.conf").write_text("NCCL_TUNER_PLUGIN=braid\n")
        self.check(1, "FAILED on stock NCCL", "nccl.conf still sets NCCL_TUNER_PLUGIN", NCCL_CONF_FILE="nccl.conf")

    def test_mistakes_are_named_before_measuring(self) -> None:
        self.expect(self.launch([BRAID, "check"], {}), 2, "braid check needs at least two ranks")
        self.expect(self.ranks(2, "--plot", "missing/p.svg")[0], 2, "cannot write missing/p.svg")


class OnHosts(CheckTest):
    def await_prompt(self, job: Job, words: bytes) -> None:
        assert job.process.stdout
        seen, pipe = b"", job.process.stdout.fileno()
        while words not in seen:
            self.assertTrue(select.select([pipe], [], [], LIMIT_S)[0], seen)
            seen += (block := os.read(pipe, 4096))
            self.assertTrue(block, seen)

    def test_the_user_is_told_when_to_pull_a_port_and_put_it_back(self) -> None:
        first, second = self.ranks(2, "--nccl", FAKE_NCCL, "--failover", "50", hosts=True)
        for prompt, state in ((b"NOW take down", "down"), (b"NOW bring it up", "up")):
            self.await_prompt(first, prompt)
            subprocess.run([ON_HOST, "2", "ip", "link", "set", "rail1", state], check=True)
        self.assertIn("A route went down and came back", self.expect(first, 0).out)
        self.expect(second, 0)

    def test_no_fault_proves_no_failover(self) -> None:
        first, second = self.ranks(2, "--nccl", FAKE_NCCL, "--failover", "1", hosts=True)
        self.assertIn("Failover was not tested", self.expect(first, 0).out)
        self.expect(second, 0)


if __name__ == "__main__":
    main(sys.argv[3:])

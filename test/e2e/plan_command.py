"""`braid plan`, `braid explain` and `braid bench --schedule`, as users meet them.

plan_command.py BRAID [TEST...]
"""

import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

from support.rigs.command import CommandTest, main

BRAID = sys.argv[1]
SHIM = str(Path(BRAID).with_name("libbraid-shim.so"))
QUICK = ("-b", "64", "-e", "1M", "-f", "32", "-n", "2", "-w", "1", "--idle-sleep", "100")
TABLE = """
[[table]]
class = "whole"
ranks = 4
partitions = 2
op = "alltoall"
bytes = [512, 1048576]
"""
PROFILE = f'version = 2\n{TABLE}us = [100, 200]\n{TABLE}schedule = "two-level"\nus = [50, 900]\n'


def fixed_trace(peer: int) -> bytes:
    """A send of 100 bytes, and then a receive."""

    def record(body: bytes) -> bytes:
        return bytes([len(body)]) + body

    def attribute(name: bytes, value: int) -> bytes:
        return b"\x52" + record(b"\x0a" + record(name) + b"\x48" + bytes([value]))

    size = attribute(b"comm_size", 100)
    send = b"\x18\x05" + attribute(b"comm_dst", peer) + size
    receive = b"\x08\x01\x18\x06\x2a\x01\x00" + attribute(b"comm_src", peer) + size
    return record(b"") + record(send) + record(receive)


class ScheduleTest(CommandTest):
    def braid(self, *words: str, status: int = 0, says: str = "", **variables: str) -> str:
        return self.expect(self.launch([BRAID, *words], variables), status, says).out

    def file(self, name: str) -> Path:
        return Path(self.directory, name)

    def write_traffic(self) -> None:
        for rank in (0, 1):
            self.file(f"fixed.{rank}.et").write_bytes(fixed_trace(1 - rank))


class Plan(ScheduleTest):
    def test_an_exported_schedule_is_proved_in_both_formats(self) -> None:
        self.braid("plan", "export", "two-level", "--partitions", "3,1,2", "-o", "a b.xml")
        self.braid("plan", "export", "a b.xml", "-o", "trace.et", says="wrote trace.0.et to trace.5.et")
        self.assertEqual(ElementTree.parse(self.file("a b.xml")).getroot().get("ngpus"), "6")
        for name in ("a b.xml", "trace", "trace.et", "trace.4.et"):
            self.assertIn("two-level: alltoall among 6 ranks", self.braid("plan", "check", name))
        report = json.loads(self.braid("plan", "check", "trace", "--json"))
        self.assertEqual((report["ok"], report["ranks"], report["collective"]), (True, 6, "alltoall"))

    def test_a_fault_is_named_and_fails(self) -> None:
        xml = self.braid("plan", "export", "direct", "--ranks", "2")
        self.file("bad.xml").write_text(xml.replace('"s" srcbuf="i" srcoff="1"', '"s" srcbuf="i" srcoff="0"'))
        self.braid("plan", "check", "bad.xml", status=1, says="rank 0, block 1, step 0 (send input 0 to rank 1)")
        self.assertFalse(json.loads(self.braid("plan", "check", "bad.xml", "--json", status=1))["ok"])
        self.braid("bench", "--schedule", "bad.xml", status=2, says="bad.xml: rank 1")

    def test_bad_arguments_say_how_to_mend_them(self) -> None:
        self.braid("plan", "check", "missing.xml", status=1, says="give an MSCCL XML file")
        self.braid("plan", "check", "direct", status=1, says="give --ranks")
        self.braid("plan", "check", "direct", "--ranks", "60000", status=1, says="over 5000000 steps")
        self.braid("plan", "show", "direct", "--ranks", "2", "--rank", "2", status=2, says="the ranks are 0 to 1")
        self.braid("plan", "export", "direct", "--ranks", "2", "--format", "chakra", status=2, says="give -o PREFIX")
        with self.file("huge.xml").open("wb") as file:
            file.truncate(3 << 30)
        self.braid("plan", "check", "huge.xml", status=1, says="over the limit of 1024 MiB")

    def test_export_loses_no_file(self) -> None:
        self.file("mine.xml").write_text("mine")
        self.braid("plan", "export", "direct", "--ranks", "3", "-o", "mine.xml")
        self.assertEqual(self.file("mine.xml.old").read_text(), "mine")
        self.braid("plan", "export", "direct", "--ranks", "3", "-o", "t.et")
        self.braid("plan", "export", "direct", "--ranks", "2", "-o", "t.et", status=2, says="t.2.et would be read")

    def test_show_draws_the_rounds_and_a_name_stays_text(self) -> None:
        shown = self.braid("plan", "show", "two-level", "--ranks", "4", "--rank", "1", BRAID_PARTITION_SIZE="2")
        self.assertRegex(shown, r"(?s)Round 0.* -> 0.*Round 1.*scratch 2-3 -> 3, output 2-3 <- 3")
        xml = self.braid("plan", "export", "grouped:2", "--ranks", "5")
        self.file("odd.xml").write_text(xml.replace("grouped:2", "&lt;script&gt;&#27;[2J"))
        self.assertIn("<script>\\x1b[2J", self.braid("plan", "show", "odd.xml"))
        self.braid("plan", "show", "odd.xml", "-o", "odd.svg")
        words = "".join(ElementTree.parse(self.file("odd.svg")).getroot().itertext())
        self.assertRegex(words, r"(?s)<script>.*Round 0.*Round 1")

    def test_traffic_is_called_traffic(self) -> None:
        self.write_traffic()
        self.assertIn("fixed sizes and names no chunks", self.braid("plan", "check", "fixed.0.et"))
        question = ("explain", "--op", "alltoall", "--ranks", "2", "--bytes", "8")
        self.braid(*question, status=2, says="only braid bench --schedule", BRAID_SCHEDULES="fixed")

    def test_explain_gives_the_librarys_choice(self) -> None:
        self.file("p.toml").write_text(PROFILE)
        question = ("explain", "--op", "alltoall", "--ranks", "4", "--partition-size", "2", "--profile", "p.toml")
        for size, winner in (("512", "two-level"), ("1M", "nccl")):
            self.assertEqual(json.loads(self.braid(*question, "--bytes", size, "--json"))["library"]["winner"], winner)
        below = json.loads(self.braid(*question, "--bytes", "32", "--json"))["library"]
        self.assertEqual(
            (below["winner"], {one["basis"] for one in below["candidates"][:2]}), ("nccl", {"extrapolated"})
        )
        forced = self.braid(*question, "--bytes", "512", BRAID_ALLTOALL="direct")
        self.assertIn("direct, since BRAID_ALLTOALL says so", forced)

    def test_the_shim_is_preloaded_once_and_taken_away_again(self) -> None:
        def preload(*flags: str, before: str = "") -> list[str]:
            script = 'export LD_PRELOAD="$0"; exec "$@"'
            variables = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
            job = self.launch(["sh", "-c", script, before, BRAID, "env", "--format", "sh", *flags], variables)
            return [line for line in self.expect(job, 0).out.splitlines() if "LD_PRELOAD" in line]

        self.assertEqual(preload(), [])
        self.assertEqual(preload("--collectives"), [f"export LD_PRELOAD={SHIM}"])
        self.assertEqual(preload("--collectives", before=f"{SHIM} libm.so.6"), [f"export LD_PRELOAD=libm.so.6:{SHIM}"])
        self.assertEqual(preload("--stock", before=SHIM), ["unset LD_PRELOAD"])


class Bench(ScheduleTest):
    def test_a_file_sets_the_ranks_and_is_checked(self) -> None:
        self.braid("plan", "export", "two-level", "--partitions", "2,1", "-o", "s.xml")
        report = json.loads(self.braid("bench", "--schedule", "s.xml", "--json", *QUICK))
        self.assertEqual((report["schedule"], report["config"]["ranks"], report["wrong_bytes"]), ("two-level", 3, 0))
        self.assertEqual(report["results"][0]["messages_per_iteration"], 2)
        self.braid("bench", "--schedule", "s.xml", "--ranks", "2", status=2, says="it is for 3 ranks, not 2")

    def test_a_wrong_byte_is_seen(self) -> None:
        faulty = str(Path(BRAID).parent / "test/support/libnccl-net-faulty.so")
        flags = ("--plugin", faulty, "--rank-env", "1:FAULT=corrupt", "--schedule", "direct", "--ranks", "2", *QUICK)
        self.braid(
            "bench", *flags, status=1, says="arrived wrong", WRAPPED_PLUGIN=SHIM.replace("braid-shim", "nccl-net-braid")
        )

    def test_traffic_is_replayed_and_said_to_be(self) -> None:
        self.write_traffic()
        report = self.braid("bench", "--schedule", "fixed", *QUICK)
        self.assertRegex(report, r"(?s)fixed sizes and names no chunks.*\n +100 .*: 0 OK")


if __name__ == "__main__":
    main(sys.argv[2:])

"""Files that users stored with a release must open, whole, in every later one. Never edit the samples.

stored_files.py BRAID [TEST...]
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from support.rigs.command import CommandTest, main

BRAID = sys.argv[1]
SAMPLES = Path(__file__).parent / "0.1.0"
TABLE = re.compile(r"\[\[table]]\n(.*?)\n(?:\n|\Z)", re.DOTALL)
ASK_ENV_PLUGIN = """
import sys
from ctypes import CDLL, CFUNCTYPE, c_char_p, c_int, c_void_p
_, init, _, get = (c_void_p * 4).in_dll(CDLL(sys.argv[1]), "ncclEnvPlugin_v1")
CFUNCTYPE(c_int, c_int, c_int, c_int, c_char_p)(init)(2, 28, 9, b"")
print(CFUNCTYPE(c_char_p, c_char_p)(get)(sys.argv[2].encode()).decode())
"""


def tables_of(profile):
    """Their values are all JSON too."""
    for table in TABLE.findall(profile.read_text()):
        yield {key: json.loads(value) for key, value in (line.split(" = ") for line in table.splitlines())}


class Release010(CommandTest):
    def braid(self, *words, **variables):
        return self.expect(self.launch([BRAID, *map(str, words)], variables), 0).out

    def test_every_table_of_both_profiles_gives_its_own_times(self):
        for name, count in (("profile-v1.toml", 45), ("profile-v2.toml", 33)):
            tables = list(tables_of(SAMPLES / name))
            self.assertEqual(len(tables), count)
            for table in tables:
                question = ("--op", table["op"], "--ranks", table["ranks"], "--bytes", table["bytes"][-1])
                report = json.loads(self.braid("explain", "--profile", SAMPLES / name, *question, "--json"))
                candidates = (report["library"] or report)["candidates"]
                method = f"{table['algorithm']}/{table['protocol']}" if "algorithm" in table else "nccl"
                times = {candidate["name"]: candidate["us"] for candidate in candidates}
                self.assertAlmostEqual(times[table.get("schedule", method)], table["us"][-1], msg=f"{name}: {table}")

    def test_a_profile_keeps_its_variables(self):
        profile = {"BRAID_PROFILE": str(SAMPLES / "profile-v2.toml")}
        plugin = str(Path(BRAID).with_name("libnccl-env-braid.so"))
        job = self.launch([sys.executable, "-c", ASK_ENV_PLUGIN, plugin, "NCCL_P2P_NET_CHUNKSIZE"], profile)
        self.assertEqual(self.expect(job, 0).out, "524288\n")

    def test_traces_keep_every_message(self):
        summary = self.braid("trace", SAMPLES / "traces", "-o", "merged.json")
        self.assertRegex(summary, r"(?s)2 processes, 160 sends and receives.*80 sends, 5.24MB")
        self.assertRegex(summary, r"waited 156ms in all for these peers:\n +50.0%  rank 1 on h2")
        self.assertGreater(len(json.loads(Path(self.directory, "merged.json").read_text())["traceEvents"]), 160)

    def test_a_frame_of_top_keeps_every_field(self):
        def assert_holds(now, stored, place):
            if isinstance(stored, dict):
                for key, value in stored.items():
                    assert_holds(now[key], value, f"{place}.{key}")
            elif isinstance(stored, list):
                for index, (one, other) in enumerate(zip(now, stored, strict=True)):
                    assert_holds(one, other, f"{place}[{index}]")
            else:
                self.assertEqual(now, stored, place)

        frame = SAMPLES / "top-v1.json"
        joined = json.loads(self.braid("top", "--join", frame, "--json"))
        assert_holds(joined["processes"], json.loads(frame.read_text())["processes"], "processes")
        self.assertIn("rank 0 on h1 cannot reach rank 2 on h3", self.braid("top", "--join", frame, "--once"))

    def test_exported_schedules_are_proved_and_keep_their_messages(self):
        def sends(xml):
            gpus = ElementTree.fromstring(xml)
            return Counter(
                (gpu.get("id"), block.get("send"), step.get("cnt"))
                for gpu in gpus
                for block in gpu
                for step in block
                if step.get("type") == "s"
            )

        stored = sends((SAMPLES / "two-level.xml").read_text())
        self.assertEqual(stored.total(), 8)
        for name in ("two-level.xml", "two-level.0.et"):
            report = json.loads(self.braid("plan", "check", SAMPLES / name, "--json"))
            self.assertEqual([report[key] for key in ("ok", "collective", "ranks")], [True, "alltoall", 4])
            self.assertEqual(sends(self.braid("plan", "export", SAMPLES / name)), stored)


if __name__ == "__main__":
    main(sys.argv[2:])

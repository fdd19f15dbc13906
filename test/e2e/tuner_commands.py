"""Runs `braid explain` and `braid tune` as a user would. Usage: tuner_commands.py BRAID FAKE_NCCL [TEST...]"""

import json
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from support.rigs.command import CommandTest, Job, main

BRAID, FAKE_NCCL = sys.argv[1:3]


class TunerTest(CommandTest):
    def explain(self, flags: str, **variables: str) -> Job:
        return self.launch([BRAID, "explain", *flags.split()], variables)

    def explanation(self, flags: str, **variables: str) -> dict[str, Any]:
        explanation: dict[str, Any] = json.loads(self.expect(self.explain(f"{flags} --json", **variables), 0).out)
        return explanation


class Explain(TunerTest):
    def test_prints_class_model_costs_and_winner_with_no_profile(self) -> None:
        out = self.expect(self.explain("--ranks 144 --partition-size 72 --op allreduce --bytes 64M"), 0).out
        self.assertRegex(out, r"Class +144 ranks across 2 whole partitions")
        self.assertRegex(out, r"Model +S-curve, from h100, which Braid has not measured")
        self.assertRegex(out, r"ring +267\.9 ")
        self.assertRegex(out, r"Winner +NCCL's own choice: no profile is set")

    def test_reads_nccl_conf_and_shows_only_the_channels_that_nccl_gets(self) -> None:
        rules = "".join(f"{op},0,1073741824,ring,simple,16,2,-1\n" for op in ("allgather", "allreduce"))
        Path(self.directory, "rules.csv").write_text(rules)
        Path(self.directory, "nccl.conf").write_text("NCCL_TUNER_CONFIG_FILE=rules.csv\n")
        gather, reduce = (
            self.explanation(f"--ranks 16 --nodes 2 --op {op} --bytes 64M", NCCL_CONF_FILE="nccl.conf")
            for op in ("allgather", "allreduce")
        )
        self.assertEqual((gather["winner"]["channels"], reduce["winner"]["channels"]), (0, 16))
        self.assertIn("16 channels is not passed on", gather["reason"])

    def test_prices_all_to_all_by_the_profile_in_the_environment(self) -> None:
        explanation = self.explanation("--ranks 16 --op AllToAll --bytes 64M", BRAID_PROFILE="h100")
        self.assertEqual([round(candidate["us"]) for candidate in explanation["candidates"]], [1856])
        self.assertEqual((explanation["class"], explanation["winner"]), ("whole", None))

    def test_one_rank_for_each_host_crosses_parts(self) -> None:
        self.assertEqual(
            self.explanation("--ranks 4 --nodes 4 --op reduce --bytes 1K --profile b200")["class"], "parts"
        )

    def test_the_built_in_tcp_profile_chooses(self) -> None:
        explanation = self.explanation("--ranks 8 --op allreduce --bytes 64K --profile tcp")
        self.assertEqual((explanation["measured"], explanation["candidates"][0]["basis"]), (True, "measured"))
        self.assertEqual(explanation["winner"]["algorithm"], explanation["candidates"][0]["algorithm"])

    def test_says_why_the_choice_is_left_to_nccl(self) -> None:
        for flags, reason in {
            "--ranks 8 --op alltoall --profile tcp": "never asks a tuner",
            "--ranks 1 --op allreduce --profile tcp": "one rank has nothing to choose",
            "--ranks 8 --op allreduce --profile h100": "nothing on such a communicator",
            "--ranks 16 --op allreduce --profile h100": "has not measured any algorithm",
            "--ranks 64 --nodes 2 --op allreduce --profile tcp": "narrower partitions",
        }.items():
            with self.subTest(flags):
                self.assertIn(reason, self.explanation(f"{flags} --bytes 1M")["reason"])

    def test_a_rule_wins_and_is_named(self) -> None:
        Path(self.directory, "r.csv").write_text(
            "allgather,0,9999,tree,ll,1,-1,-1\nallgather,0,9999,pat,simple,2,-1,8\n"
        )
        explanation = self.explanation("--ranks 8 --op all_gather --bytes 4K --rules r.csv")
        self.assertEqual(explanation["winner"], {"algorithm": "pat", "protocol": "simple", "channels": 0})
        self.assertIn("line 2 of r.csv", explanation["reason"])

    def test_mistakes_are_named(self) -> None:
        Path(self.directory, "bad.toml").write_text("version = 1\nsorce = 'x'\n")
        self.expect(self.explain("--ranks 8 --op sum --bytes 1K"), 2, "'sum' is not a collective", "allreduce")
        self.expect(self.explain("--ranks 2 --nodes 3 --op reduce --bytes 1K"), 2, "--nodes is more than --ranks")
        self.expect(self.explain("--ranks 8 --op reduce --bytes 1K --profile bad.toml"), 2, "bad.toml:2:", "sorce")


class Tune(TunerTest):
    def ranks(self, count: int, *flags: str, nccl: str = FAKE_NCCL, **variables: str) -> list[Job]:
        """As torchrun starts them on one host, where they meet on a local socket."""
        command = [BRAID, "tune", "--nccl", nccl, "-e", "1M", "-f", "4", "--rounds", "2", *flags]
        variables |= {"LD_LIBRARY_PATH": str(Path(FAKE_NCCL).parent), "TORCHELASTIC_RUN_ID": self.directory}
        variables |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
        return [self.launch(command, variables | {"RANK": str(rank)}) for rank in range(count)]

    def finish(self, ranks: list[Job], status: int, *messages: str) -> Job:
        self.expect(ranks[0], status, *messages)
        for other in ranks[1:]:
            self.expect(other, status)
        return ranks[0]

    def test_writes_a_profile_that_steers_and_passes_its_check(self) -> None:
        Path(self.directory, "p.toml").write_text("earlier")
        job = self.finish(self.ranks(4, "-o", "p.toml", BRAID_PROFILE="gone.toml"), 0, "communicator 2 of 2, 2 ranks")
        self.assertEqual(
            job.out,
            f"BRAID_PROFILE={Path(self.directory).resolve()}/p.toml\nNCCL_TUNER_PLUGIN=braid\nNCCL_ENV_PLUGIN=braid\n",
        )
        self.assertIn("the collective library is not measured: rank 0 on ", job.err)  # this stand-in cannot run it
        self.assertEqual(Path(self.directory, "p.toml.old").read_text(), "earlier")
        self.assertIn("NCCL_P2P_NET_CHUNKSIZE = 524288", Path(self.directory, "p.toml").read_text())
        self.assertIn(
            "allreduce, 4 ranks on 4", "".join(ElementTree.parse(Path(self.directory, "p.svg")).getroot().itertext())
        )

        self.assertIn("allreduce: up to 7.46 times as fast at 16 KiB to 1 MiB\n", job.err)
        self.assertRegex(job.err, r"alltoall: up to 1\.9\d times as fast at 1 KiB to 256 KiB\n")
        self.assertIn("reduce", "".join(ElementTree.parse(Path(self.directory, "p-gain.svg")).getroot().itertext()))

        explanation = self.explanation("--ranks 4 --op allreduce --bytes 64K --profile p.toml")
        costs = [(candidate["name"], round(candidate["us"])) for candidate in explanation["candidates"]]
        self.assertEqual(costs, [("tree/simple", 144), ("ring/simple", 224), ("ring/ll", 552)])

        report = json.loads(self.finish(self.ranks(3, "--check", "p.toml", "--json", "-b", "3K"), 0).out)
        self.assertEqual(len(report["ops"]), 5)
        self.assertLess(report["model_error"], 0.2)
        self.assertEqual(
            (report["ops"]["allreduce"]["profile_over_best"], report["ops"]["allreduce"]["slower"]), (1, 0)
        )
        self.assertGreater(report["ops"]["allreduce"]["nccl_over_best"], 2)

    def test_a_check_prints_a_table(self) -> None:
        out = self.finish(self.ranks(2, "--check", "h100", "--op", "allgather"), 0).out
        self.assertRegex(out, r"65536 +532\.0 ring/ll +532\.0 ring/ll +144\.0 ring/simple\n")

    def test_a_rank_that_fails_or_hangs_is_named_and_nothing_is_left(self) -> None:
        for fault, cause in (("fail", "a cable was pulled"), ("crash", "its worker died: Killed"), ("hang", "hangs")):
            with self.subTest(fault):
                ranks = self.ranks(3, "--op", "allgather", "--timeout", "5", FAKE_FAULT=fault)
                self.finish(ranks, 1, "rank 1 on", "running allgather of 1024 bytes", cause)
                self.assertEqual(list(Path(self.directory).iterdir()), [])

    def test_mistakes_are_named_before_measuring(self) -> None:
        self.expect(self.launch([BRAID, "tune"], {}), 2, "start it with mpirun")
        self.expect(self.ranks(2, "-o", "missing/p.toml")[0], 2, "cannot write missing/p.toml")

    def test_a_missing_nccl_is_named(self) -> None:
        self.finish(self.ranks(2, nccl="/nowhere/libnccl.so.2"), 1, "cannot load /nowhere/libnccl.so.2", "give --nccl")


if __name__ == "__main__":
    main(sys.argv[3:])

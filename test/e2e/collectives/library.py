"""libbraid.so and the shim, with ranks as threads, stand-ins for CUDA and NCCL, and the real net plugin.

library.py BUILD [TEST...]
"""

import json
import os
import sys
from pathlib import Path

from support.rigs.command import CommandTest, main

BUILD = Path(sys.argv[1])
SANITIZED = "SANITIZED" in os.environ  # and so, far slower, and with a runtime that must be loaded first
PLUGIN = BUILD / "libnccl-net-braid.so"
LINKED_CALLER = BUILD / "test/e2e/collectives/liblinked-caller.so"
ROUTING = {"JOB_ROUTING": "1"}
PRELOADED = ROUTING if SANITIZED else {"LD_PRELOAD": str(BUILD / "libbraid-shim.so")}
OFFLOAD = {"BRAID_ALLTOALL": "offload"}
TWO_LEVEL = {"BRAID_ALLTOALL": "two-level", "BRAID_PARTITION_SIZE": "2"}


def tables(ranks, partitions, name, times="50, 50, 900"):
    """NCCL takes 100 us for 4 B, 2 KiB and 256 KiB to each peer."""
    table = f'[[table]]\nclass = "whole"\nranks = {ranks}\npartitions = {partitions}\nop = "alltoall"\n'
    table += f"bytes = {[each * ranks for each in (4, 2048, 1 << 18)]}\n"
    return f'{table}us = [100, 100, 100]\n{table}schedule = "{name}"\nus = [{times}]\n'


SMALL_OFFLOADS = "".join(tables(ranks, ranks, "offload") for ranks in (2, 3, 4))


def report_of(job):
    return json.loads(job.out.removeprefix("report: "))


class LibraryTest(CommandTest):
    def job(self, ranks, *words, status=0, plugin=PLUGIN, **variables):
        for stale in Path(self.directory).glob("id-*"):
            stale.unlink()
        usual = {
            "JOB_FAKE": str(BUILD / "fakecuda/libthreaded-nccl.so"),
            "JOB_LIBRARIES": f"{LINKED_CALLER}:{plugin}",
            "JOB_THREADS": str(ranks),
            "JOB_FOLDER": self.directory,
            "NCCL_DEBUG": "INFO",
            "BRAID_OFFLOAD_SLOT_KB": "96",
            "BRAID_PARTITION_SIZE": "1",
        }
        return self.expect(self.launch([str(BUILD / "collective-job"), *words], usual | variables), status)

    def profile(self, content, name="p.toml"):
        Path(self.directory, name).write_text(f"version = 2\n{content}")
        return {"BRAID_PROFILE": name}


class Api(LibraryTest):
    def test_every_schedule_gives_the_right_bytes(self):
        job = self.job(6, "check", **TWO_LEVEL, BRAID_SCRATCH_KB="600")
        self.assertEqual(list(report_of(job)), ["2", "3", "4", "6", "non-blocking"])
        self.assertIn("uneven all-to-all of 42006 bytes on 6 ranks: two-level", job.err)
        self.assertIn("uneven all-to-all on 6 ranks: nccl", job.err)

    def test_so_does_the_offload_engine(self):
        log = self.job(3, "check", BRAID_ALLTOALL="Offload", BRAID_OFFLOAD_WORKERS="2").err
        self.assertIn("uneven all-to-all on 3 ranks: offload", log)
        self.assertIn("offload engine on 3 ranks: 2 workers, slots of 96 KiB in pinned memory", log)
        self.assertNotIn("WARN", log)

    def test_scratch_is_bounded_and_a_full_gpu_sends_all_ranks_to_nccl(self):
        job = self.job(4, "scratch", **TWO_LEVEL, BRAID_SCRATCH_KB="256")
        self.assertEqual(report_of(job)["bytes"], 256 << 10)
        self.assertEqual(job.err.count("goes without Braid's schedules"), 4)
        self.assertRegex(job.err, "(?s)800000 bytes on 4 ranks: two-level.*4 ranks: nccl, since the ranks lack")
        self.assertEqual(report_of(self.job(4, "scratch"))["bytes"], 0)

    def test_a_profile_chooses(self):
        log = self.job(4, "meet", **self.profile(tables(4, 2, "two-level")), BRAID_PARTITION_SIZE="2").err
        self.assertIn("all-to-all of 512 bytes on 4 ranks: two-level, since the profile has it fastest", log)

    def test_a_profile_chooses_the_engine_only_if_it_can_run(self):
        profile = self.profile(tables(4, 4, "offload"))
        self.assertIn("4 ranks: offload, since the profile", self.job(4, "meet", **profile).err)
        self.assertIn("4 ranks: nccl", self.job(4, "meet", **profile, plugin="").err)
        self.assertNotIn("offload", self.job(4, "meet").err)
        self.assertNotIn("offload engine", self.job(2, "meet", **profile).err)
        log = self.job(4, "meet", **profile, BRAID_LANES="many").err
        self.assertRegex(log, "(?s)goes without the offload engine.*4 ranks: nccl")
        out = self.job(2, "meet", **OFFLOAD, plugin="").out
        self.assertEqual(out.count("which rank 0 lacks; set NCCL_NET_PLUGIN=braid"), 2)

    def test_a_bad_setting_fails_every_rank(self):
        self.assertEqual(self.job(2, "meet", BRAID_ALLTOALL="best").out.count("'best' is no all-to-all"), 2)
        self.assertEqual(self.job(2, "meet", BRAID_SCHEDULES="missing.xml").out.count("missing.xml: No such"), 2)

    def test_ranks_load_one_schedule_or_none(self):
        for name in ("direct", "two-level"):
            export = [str(BUILD / "braid"), "plan", "export", name, "--ranks", "2", "-o", f"{name}.xml"]
            self.expect(self.launch(export, {}), 0)
        self.assertIn("2 ranks: direct#2, since it was loaded", self.job(2, "meet", "direct.xml", "direct.xml").err)
        job = self.job(2, "meet", "direct.xml", "two-level.xml")
        self.assertEqual(job.out.count("ranks 0 and 1 have different schedules"), 2)
        self.assertIn("2 ranks: nccl", job.err)
        out = self.job(2, "meet", "direct.xml", "missing.xml").out
        self.assertIn("rank 0: braidScheduleLoad: rank 1 failed", out)
        self.assertIn("rank 1: braidScheduleLoad: missing.xml: No such file", out)

    def test_ranks_whose_files_differ_all_stay_with_nccl(self):
        # Each thread reads another file under one name, as hosts with no shared folder do.
        for rank in (0, 1):
            Path(self.directory, f"rank-{rank}").mkdir()
            self.profile(tables(4, 2, "two-level", f"50, 50, 90{rank}"), f"rank-{rank}/p.toml")
        log = self.job(2, "meet", BRAID_PROFILE="p.toml", BRAID_ALLTOALL="direct").err
        self.assertIn("WARN COLL/Braid: ranks 0 and 1 differ", log)
        self.assertIn("2 ranks: nccl, since the ranks' settings differ", log)


class Routing(LibraryTest):
    def test_the_shim_and_the_library_both_reach_the_engine(self):
        for way in (PRELOADED, ROUTING):
            log = self.job(4, "shim", **way, **self.profile(SMALL_OFFLOADS)).err
            for ranks in (3, 4):
                self.assertIn(f"messages of 1001 bytes on {ranks} ranks: offload, since the profile has it", log)
            self.assertNotIn("WARN", log)

    def test_messages_of_any_size_can_be_forced_to_it(self):
        self.assertIn("4194304 bytes on 4 ranks: offload", self.job(4, "shim", **PRELOADED, **OFFLOAD).err)

    def test_graphs_get_no_event_nodes_where_nccl_adds_none(self):
        settings = {"NCCL_GRAPH_MIXING_SUPPORT": "0", "FAKE_NO_EVENT_NODES": "1"}
        self.assertIn("ranks: offload", self.job(2, "shim", **PRELOADED, **OFFLOAD, **settings).err)

    def test_a_program_without_nccl_finds_none(self):
        script = "import ctypes; print(hasattr(ctypes.CDLL(None), 'ncclSend'))"
        self.assertEqual(self.expect(self.launch([sys.executable, "-c", script], PRELOADED), 0).out, "False\n")

    def test_with_nothing_to_choose_it_adds_nothing(self):
        for settings, reason in (
            ({}, "there is no profile"),
            (self.profile(tables(4, 4, "offload", "99, 99, 99"), "level.toml"), "nothing is clearly faster"),
            (self.profile(tables(4, 4, "two-level"), "schedule.toml"), "nothing is clearly faster"),
            (TWO_LEVEL, "the schedule of BRAID_ALLTOALL is only for the C API"),
        ):
            job = self.job(4, "shim", **PRELOADED, **settings)
            self.assertEqual([report_of(job)[key] for key in ("added_operations", "added_allocations")], [0, 0])
            self.assertIn(f"sends and receives on 4 ranks: nccl, since {reason}", job.err)

    def test_an_engine_that_cannot_start_leaves_the_job_to_nccl(self):
        log = self.job(4, "shim", **PRELOADED, **self.profile(SMALL_OFFLOADS), BRAID_LANES="many").err
        self.assertIn("goes without the offload engine", log)

    def test_a_bad_setting_fails_the_new_communicator(self):
        self.assertIn("'best' is no all-to-all", self.job(2, "shim", **PRELOADED, BRAID_ALLTOALL="best", status=1).err)

    def test_one_thread_may_have_several_gpus(self):
        log = self.job(1, "one-thread", **PRELOADED, **self.profile(SMALL_OFFLOADS)).err
        self.assertRegex(log, "(?s)100 bytes on 3 ranks: offload.*100000 bytes on 3 ranks: nccl")


class Failures(LibraryTest):
    def test_a_waiting_call_ends_as_one_of_nccls_does(self):
        for how in ("abort", "revoke", "shrink", "death"):
            for words, way in (((), PRELOADED), (("api",), {})):
                with self.subTest(how=how, api=bool(words)):
                    log = self.job(3, "fail", how, *words, **way, **OFFLOAD).err
                    self.assertIn("3 ranks: offload", log)

    def test_ranks_may_make_communicators_in_any_order_within_a_group(self):
        self.assertEqual(self.job(2, "several", "made", **PRELOADED, **OFFLOAD).err.count("offload engine on 2"), 2)

    def test_an_abort_ends_the_calls_of_all_that_share_resources(self):
        log = self.job(2, "several", "aborted", **PRELOADED, **OFFLOAD, NCCL_COMM_SPLIT_SHARE_RESOURCES="1").err
        self.assertIn("2 ranks: offload", log)

    def test_a_failed_communicator_leaves_the_others_in_its_group_their_work(self):
        self.assertIn("ncclSend: ", self.job(2, "several", "failed", **PRELOADED, **OFFLOAD).err)

    def test_ending_the_parent_ends_the_wait_for_a_childs_lost_peer(self):
        for call in ("split", "shrink"):
            for how, settings in (("abort", OFFLOAD), ("revoke", self.profile(SMALL_OFFLOADS))):
                with self.subTest(call=call, how=how):
                    log = self.job(2, "lost-child", call, how, **PRELOADED, **settings).err
                    self.assertIn("the parent was aborted or revoked", log)

    def test_a_late_peer_is_named_and_waited_for(self):
        log = self.job(2, "fail", "late", **PRELOADED, **OFFLOAD, BRAID_OFFLOAD_TIMEOUT_MS="100").err
        self.assertRegex(log, "of rank 0 has waited 0.1 s for rank 1 to send 1000 bytes")


class OneSided(LibraryTest):
    def test_windows_signals_streams_and_abort(self):
        job = self.job(3, "one-sided", BRAID_OFFLOAD_WORKERS="2")
        self.assertGreater(report_of(job)["puts"], 0)
        self.assertNotIn("WARN", job.err)

    def test_a_wait_for_a_signal_times_out_and_says_why(self):
        log = self.job(2, "absent", BRAID_OFFLOAD_TIMEOUT_MS="300").err
        self.assertIn("rank 1 has failed: signal 3 of rank 0 is still 0 after 0.3 s, not 1", log)


class RandomPrograms(LibraryTest):
    COUNT = str((4 if SANITIZED else 45) * int(os.environ.get("SEEDS_FACTOR", "1")))

    def test_every_algorithm_gives_what_nccl_gives(self):
        profile = self.profile(SMALL_OFFLOADS) | {"BRAID_OFFLOAD_WORKERS": "2"}
        passes = {"BRAID_SCRATCH_KB": "2048"}
        stock = report_of(self.job(4, "random", "1", self.COUNT))
        for words, settings, choice in (
            ((), PRELOADED | profile, "offload"),
            ((), ROUTING | OFFLOAD, "offload"),
            (("api",), profile, "offload"),
            (("api",), PRELOADED | OFFLOAD, "offload"),
            (("api",), PRELOADED | TWO_LEVEL | passes, "two-level"),
            (("api",), {"BRAID_ALLTOALL": "grouped:1"} | passes, "grouped:1"),
        ):
            with self.subTest(settings=settings, api=bool(words)):
                job = self.job(4, "random", "1", self.COUNT, *words, **settings)
                self.assertEqual(report_of(job), stock)
                self.assertIn(f"ranks: {choice}, since", job.err)

    def test_so_does_the_api_on_a_non_blocking_communicator(self):
        for settings in (TWO_LEVEL, self.profile(SMALL_OFFLOADS)):
            job = self.job(4, "random", "1001", self.COUNT, "api", **settings, JOB_NON_BLOCKING="1")
            self.assertEqual(report_of(job)["programs"], int(self.COUNT))


if __name__ == "__main__":
    main(sys.argv[2:])

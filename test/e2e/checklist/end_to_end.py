"""Runs tools/first-run on test hosts, with the real braid bench and a stand-in for nccl-tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.rigs import command
from support.rigs.session import RIGS, ROOT

BUILD = Path(sys.argv[1])
FIRST_RUN = ROOT / "tools" / "first-run"


class FirstRun(command.CommandTest):
    def setUp(self) -> None:
        super().setUp()
        if not shutil.which("mpirun") or subprocess.run([RIGS / "hosts", "1", "max", "true"], check=False).returncode:
            self.skipTest("needs Open MPI and the test hosts")
        for name in ("alltoall_perf", "all_reduce_perf"):
            Path(self.directory, name).symlink_to(Path(__file__).resolve().with_name("stand-in"))

    def check(
        self, status: int, cluster: str, flags: str, *, hosts: int = 2, mpirun: str = "$MPIRUN", **variables: str
    ) -> str:
        script = f'"$0" --nccl-tests . --build "$1" {flags} -- {mpirun}'
        rig = [str(RIGS / "hosts"), str(hosts), "max", "bash", "-c", script, str(FIRST_RUN), str(BUILD)]
        job = self.launch(rig, {"NCCL_SOCKET_IFNAME": "rail", "NCCL_STAND_IN": cluster} | variables)
        self.assertEqual(job.finish(), status, job.out + job.err)
        left = {"alltoall_perf", "all_reduce_perf", "braid-first-run"}
        self.assertEqual((set(os.listdir(self.directory)), job.alive()), (left, []))
        return job.out

    def outcomes(self, printed: str, status: str) -> list[str]:
        return re.findall(rf"^{status} +(\S+)", printed, re.MULTILINE)

    def test_a_good_cluster_passes_and_the_user_is_told_when_to_act(self) -> None:
        printed = self.check(0, "gpudirect ll128 down back", "--failover 2")
        self.assertEqual(self.outcomes(printed, "skipped"), ["pxn"])
        self.assertRegex(printed, r"plugin +tcp on rail0, .*\npass +bench +0 wrong bytes; .* rail0 100%")
        self.assertRegex(printed, r"no-gpudirect +0 wrong .* without GPUDirect")
        self.assertRegex(printed, r">>> NOW.* take down .*\n>>> NOW bring .*\npass +failover")
        self.assertIn("14 passed, 0 failed, 1 skipped", Path(self.directory, "braid-first-run/summary.txt").read_text())

    def test_what_was_not_exercised_does_not_pass(self) -> None:
        printed = self.check(0, "", "--step ll128 --step gpudirect --step registered --step failover --failover 2")
        self.assertEqual(self.outcomes(printed, "skipped"), ["ll128", "gpudirect", "registered", "failover"])
        self.assertNotIn("NCCL_PROTO=LL128", Path(self.directory, "braid-first-run/runs.log").read_text())

    def test_each_fault_fails_its_own_step(self) -> None:
        steps = ["ll", "gpudirect", "alltoall-speed", "failover"]
        flags = "--failover 2" + "".join(f" --step {step}" for step in steps)
        printed = self.check(1, "wrong-ll stock-gpudirect slow down", flags)
        self.assertEqual(self.outcomes(printed, "FAIL"), steps)
        self.assertRegex(printed, r"7 wrong at 512 B\n +Send us the report")

    def test_right_values_on_the_wrong_path_fail(self) -> None:
        for cluster, cause in (("fallback", "nothing through Braid"), ("tcp", "TCP on eth0"), ("flaky", "is down")):
            self.assertRegex(self.check(1, cluster, "--step alltoall"), f"FAIL +alltoall .*{cause}")

    def test_a_hang_is_ended(self) -> None:
        self.assertRegex(self.check(1, "hang", "--step alltoall --timeout 15"), "FAIL +alltoall +still running")

    def test_one_host_or_no_rdma_stops_the_rest(self) -> None:
        self.assertRegex(self.check(1, "", "", hosts=1), r"at least two(.*\n)+0 passed, 1 failed, 14 skipped")
        printed = self.check(1, "", "", BRAID_TRANSPORT="auto", NCCL_IB_DISABLE="1")
        self.assertRegex(printed, r"FAIL +plugin +a rank has no RDMA(.*\n)+1 passed, 1 failed, 13 skipped")

    def test_pxn_with_two_ranks_a_host(self) -> None:
        printed = self.check(0, "pxn", "--step pxn", mpirun="${MPIRUN/-np 2 -H /-np 4 -H $HOSTS,}")
        self.assertRegex(printed, r"4 ranks on 2 hosts(.*\n)+pass +pxn +0 wrong with 2 ranks a host")


if __name__ == "__main__":
    command.main(sys.argv[2:])

"""Runs `braid bench --hosts` under `test/support/rigs/hosts 4 max`.

bench_on_hosts.py BRAID PLUGIN FAULTY_PLUGIN [TEST...]
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from support.rigs.command import CommandTest, Job, main, state_and_session

BRAID, PLUGIN, FAULTY_PLUGIN = sys.argv[1:4]
LAUNCHERS = Path(__file__).parents[1] / "support/launchers"
SHELL = str(LAUNCHERS / "remote-shell")
SMALL = ["-b", "256K", "-e", "256K", "-n", "3", "-w", "1"]
ENDLESS = ["-b", "64K", "-e", "64K", "--duration", "50"]
FAULTY = ["--plugin", FAULTY_PLUGIN, "-x", f"WRAPPED_PLUGIN={PLUGIN}"]


def run(command: str) -> str:
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def processes(host: int, flag: str = "") -> list[int]:
    """Those on a test host that have `flag` on their command line."""
    found = []
    for pid in run(f"ip netns pids h{host}").split():
        try:
            if flag.encode() in Path("/proc", pid, "cmdline").read_bytes() and state_and_session(pid)[0] != "Z":
                found.append(int(pid))
        except OSError:
            continue
    return found


def leftovers() -> list[int]:
    return [pid for host in range(1, 5) for pid in processes(host)]


class HostsTest(CommandTest):
    def start(self, hosts: str, *flags: str, launcher: str = SHELL, **variables: str) -> Job:
        command = [BRAID, "bench", "--hosts", hosts, "--launcher", launcher, "--idle-sleep", "200", *flags]
        return self.launch(command, {"NCCL_SOCKET_IFNAME": "rail"} | variables)

    def report(self, job: Job, status: int = 0, *messages: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.expect(job, status, *messages).out)
        self.assertEqual(report["ok"], status == 0)
        self.until(lambda: not leftovers())
        return report

    def under_way(self, job: Job) -> Job:
        """Waits for a --duration to begin, which is when the command starts to catch SIGUSR1."""
        status = Path(f"/proc/{job.process.pid}/status")
        self.until(lambda: int(status.read_text().split("SigCgt:")[1].split()[0], 16) >> (signal.SIGUSR1 - 1) & 1)
        return job


class Launchers(HostsTest):
    def test_shell_carries_variables_and_paths_as_text(self) -> None:
        odd = "a b'\";$(touch x)`touch x`\n\\ : -x \udcff"
        braid = Path(self.directory, "it's $(touch x)")
        braid.symlink_to(BRAID)
        variables = {"NCCL_ODD": odd, "LD_LIBRARY_PATH": "/no where", "NAMED": odd, "OTHER": "1"}
        flags = ["--json", "--braid-path", str(braid), "-x", "NAMED", "--rank-env", f"1:OWN={odd}", "--job", odd]
        job = self.under_way(self.start("h3:2,h1", *ENDLESS, *flags, **variables))
        seen = []
        for pid in processes(3, "--as-rank"):
            self.assertEqual(os.readlink(f"/proc/{pid}/cwd"), os.path.realpath(self.directory))
            entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")[:-1]
            own = dict(entry.split("=", 1) for entry in entries)
            seen.append([own.get(name, "") for name in (*variables, "BRAID_TRANSPORT", "OWN")])
        self.assertEqual(sorted(seen), [[odd, "/no where", odd, "", "tcp", own] for own in ("", odd)])
        job.process.send_signal(signal.SIGUSR1)
        report = self.report(job)
        self.assertEqual([rank["host"] for rank in report["ranks"]], ["h3", "h3", "h1"])
        self.assertEqual(report["config"]["hosts"], [{"name": "h3", "ranks": 2}, {"name": "h1", "ranks": 1}])
        self.assertEqual(sorted(os.listdir(self.directory)), ["braid-bench.svg", braid.name])

    def test_srun_is_chosen_in_an_allocation(self) -> None:
        slurm = {"SLURM_JOB_ID": "1", "PATH": f"{LAUNCHERS}:{os.environ['PATH']}"}
        flags = [*SMALL, "--json", "--no-plot", "--ranks-per-host", "2"]
        report = self.report(self.start("h4:1,h[1-2]", *flags, launcher=" ", **slurm))
        self.assertEqual(report["config"]["launcher"], "srun")
        self.assertEqual([rank["host"] for rank in report["ranks"]], ["h4", "h1", "h1", "h2", "h2"])
        self.assertEqual(os.listdir(self.directory), [])
        error = self.report(self.start("h1,h9,h2", *flags, launcher="srun", **slurm), 1)["error"]
        self.assertRegex(error, "^host h9 did not start: srun exited with status 1.*$")

    def test_a_host_whose_launcher_fails_once_by_chance_is_not_named(self) -> None:
        srun = Path(self.directory, "srun")
        unlucky = 'case "$*" in *"--nodelist=h2 "*) mkdir failed 2>/dev/null && exit 1 ;; esac'
        srun.write_text(f'#!/bin/sh\n{unlucky}\nexec {LAUNCHERS}/srun "$@"\n')
        srun.chmod(0o700)
        error = self.report(self.start("h1,h9,h2", *SMALL, "--json", launcher=str(srun)), 1)["error"]
        self.assertRegex(error, "^host h9 did not start.*$")
        self.assertTrue(Path(self.directory, "failed").exists())

    def test_a_slow_host_is_named_in_the_table_and_the_plot(self) -> None:
        """Its link alone takes 300 ms for an iteration. Every rank waits that long, but only for that host."""
        run("tc -n h3 qdisc add dev rail0 root tbf rate 20mbit burst 32kb latency 500ms")
        self.addCleanup(run, "tc -n h3 qdisc del dev rail0 root")
        out = self.expect(self.start("h[1-4]", "-b", "1M", "-e", "1M", "-n", "3", "-w", "1"), 0).out
        self.assertEqual([len(line.split()) for line in out.splitlines() if not line.startswith("#")], [9])
        (row,) = re.findall(r"min +median +p90 +p99 +max +slowest\n# +1048576 +(.*) rank 2 on h3\n", out)
        times = [float(word) for word in row.split()]
        self.assertEqual(times, sorted(times))
        self.assertGreater(times[-1], (256 - 32) * 1024 * 8 / 20)  # microseconds that the shaper holds a block
        words = list(ElementTree.parse(Path(self.directory, "braid-bench.svg")).getroot().itertext())
        self.assertEqual(next(word for word in words if re.fullmatch(r"h\d", word)), "h3")

    def test_bad_flags_start_nothing(self) -> None:
        for hosts, flags, message in [
            ("h1,-oProxyCommand=x", [], "is not a host"),
            ("h1,h2", ["--ranks", "2"], "excludes"),
            ("h1,h2", ["-x", "UNSET"], "export it"),
            ("h1,h2", ["--plot", "absent/plot.svg"], "cannot write absent/plot.svg"),
            ("h1,h2", ["--rank-env", "2:A=b"], "the ranks are 0 to 1"),
        ]:
            self.expect(self.start(hosts, *flags), 2, message)
        self.expect(self.start("h1,h2", launcher="absent"), 2, "cannot find 'absent'")
        self.expect(self.start("h1,h2", OMPI_COMM_WORLD_SIZE="2"), 2, "leave out --hosts")


class Faults(HostsTest):
    def test_hosts_that_do_not_start(self) -> None:
        error = self.report(self.start("h1,h9,h2", "--json"), 1)["error"]
        self.assertRegex(error, "^host h9 did not start.*$")
        error = self.report(self.start("h1,silent", "--json", "--timeout", "1"), 1)["error"]
        self.assertIn("host silent did not join in 1 s", error)
        job = self.start("h1:2", "--json", "--rendezvous", "127.0.0.1:29600")
        self.report(job, 1, "host h1 cannot reach 127.0.0.1 port 29600 (Connection refused)")

    def test_dying_rank(self) -> None:
        job = self.start("h1,h2:2", *SMALL, *FAULTY, "--json", "--rank-env", "2:FAULT=die")
        self.assertRegex(self.report(job, 1)["error"], "^rank 2 on h2 was killed by signal 9")

    def test_host_whose_every_process_is_stopped(self) -> None:
        job = self.under_way(self.start("h1,h2", *ENDLESS, "--json", "--timeout", "3"))
        for pid in processes(2):
            os.kill(pid, signal.SIGSTOP)
        self.assertRegex(self.report(job, 1)["error"], r"^nothing moved .*\nrank 1 on h2 hangs.*$")

    def test_killed_agent(self) -> None:
        job = self.under_way(self.start("h1,h2", *ENDLESS, "--json"))
        os.kill(processes(2, "--as-agent")[0], signal.SIGKILL)
        self.assertRegex(self.report(job, 1)["error"], "^rank 1 on h2 was lost")

    def test_host_that_is_cut_off_ends_its_own_stopped_rank(self) -> None:
        job = self.under_way(self.start("h1,h2", *ENDLESS, "--json", "--timeout", "2"))
        os.kill(processes(2, "--as-rank")[0], signal.SIGSTOP)
        run("ip link set h2m down")  # off the bridge, it would still deliver if the bridge had taken its address
        self.addCleanup(run, "ip link set h2m up")
        self.report(job, 1, "rank 1 on h2 hangs", "host h2 does not answer")

    def test_interrupted_or_killed_command_leaves_not_even_a_stopped_rank(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            job = self.under_way(self.start("h1,h2", *ENDLESS, "--json"))
            for pid in processes(2):
                os.kill(pid, signal.SIGSTOP)
            job.process.send_signal(number)
            if number == signal.SIGTERM:
                self.assertIn("interrupted by signal 15", self.report(job, -number)["error"])
            else:
                self.expect(job, -number)
            self.until(lambda: not leftovers())


class OpenMpi(HostsTest):
    def setUp(self) -> None:
        super().setUp()
        if shutil.which("mpirun") is None:
            self.skipTest("needs Open MPI's mpirun")
        self.mpirun = re.sub(r" (-np|-H|--bind-to) \S+", "", os.environ["MPIRUN"])
        self.folders = {name: value for name, value in os.environ.items() if name.endswith("_tmpdir_base")}

    def test_ranks_go_where_they_are_listed(self) -> None:
        report = self.report(
            self.start("10.77.0.3:2,10.77.0.1", *SMALL, "--json", launcher=self.mpirun, **self.folders)
        )
        self.assertEqual(report["config"]["launcher"], "mpirun")
        self.assertEqual([rank["host"] for rank in report["ranks"]], ["h3", "h3", "h1"])

    def test_only_the_bad_host_is_named(self) -> None:
        job = self.start("10.77.0.1,10.77.0.9,10.77.0.2", "--json", launcher=self.mpirun, **self.folders)
        self.assertRegex(self.report(job, 1)["error"], "^host 10.77.0.9 did not start.*$")

    def test_killed_command_leaves_no_daemon(self) -> None:
        job = self.under_way(self.start("10.77.0.1,10.77.0.2", *ENDLESS, launcher=self.mpirun, **self.folders))
        os.kill(processes(2, "--as-rank")[0], signal.SIGSTOP)
        job.process.kill()
        self.expect(job, -signal.SIGKILL)
        self.until(lambda: not leftovers())


if __name__ == "__main__":
    main(sys.argv[4:])

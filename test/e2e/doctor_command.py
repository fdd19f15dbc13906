"""Runs `braid doctor` as a user would. Usage: doctor_command.py BRAID [TEST...]"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from support.rigs.command import CommandTest, Job, main

BRAID = sys.argv[1]
BUILD = Path(BRAID).parent
# These depend on the machine that runs the tests.
MACHINES = "locked-memory,descriptors,shared-memory"
Report = dict[str, Any]


class DoctorTest(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.sysfs = Path(self.directory, "sys")
        self.nccl = self.write("libnccl.so.2", "\0NCCL version 2.30.4+cuda13\0")
        self.variables = {
            "BRAID_SYSFS_ROOT": str(self.sysfs),
            "LD_LIBRARY_PATH": str(BUILD),
            "NCCL_CONF_FILE": str(self.write("nccl.conf", "")),
            "NCCL_NET_PLUGIN": "braid",
            "NCCL_NET": "Braid",
        }

    def write(self, name: str | Path, content: str) -> Path:
        path = Path(self.directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def simulated(self, ports: str, **more: str) -> dict[str, str]:
        return {
            "BRAID_TRANSPORT": "",
            "BRAID_VERBS_LIBRARY": str(BUILD / "sim/libibverbs.so.1"),
            "SIMVERBS_PORTS": ports,
            "SIMVERBS_FABRIC": f"{self.directory}/fabric",
            "SIMVERBS_QUIET": "1",
        } | more

    def start(self, *flags: str, launcher: str = "", ignored: str = MACHINES, **variables: str) -> Job:
        command = [*launcher.split(), BRAID, "doctor", "--nccl", str(self.nccl), "--ignore", ignored, *flags]
        return self.launch(command, self.variables | variables)

    def report(self, job: Job, status: int) -> Report:
        job.finish()
        self.assertEqual(job.process.returncode, status, job.out + job.err)
        self.until(lambda: not job.alive())
        report: Report = json.loads(job.out)
        self.assertEqual(report["exit_status"], status)
        self.assertTrue(all(finding["what"] and finding["fix"] for finding in report["findings"]))
        return report

    def expect_findings(self, report: Report, expected: dict[str, str]) -> None:
        """`expected` has each finding's code, and a pattern for its line."""
        lines = [
            "{code} {where}: {what}; {fix}".format(
                where=", ".join(f"{place['host']}/{place['part'] or ''}" for place in finding["places"]), **finding
            )
            for finding in report["findings"]
        ]
        self.assertCountEqual([line.split()[0] for line in lines], expected, lines)
        for line in lines:
            self.assertRegex(line, expected[line.split()[0]])


class OneHost(DoctorTest):
    def check(self, status: int, expected: dict[str, str], *flags: str, **variables: str) -> Report:
        report = self.report(self.start("--json", *flags, **variables), status)
        self.expect_findings(report, expected)
        return report

    def test_a_sound_host_has_no_finding(self) -> None:
        (host,) = self.check(0, {}, "--strict", **self.simulated("max,max"))["hosts"]
        self.assertEqual([rail["name"] for rail in host["rails"]], ["sim0:1", "sim1:1", "lo"])
        self.assertEqual([nccl["version"] for nccl in host["nccl"]], ["2.30.4"])
        self.assertEqual(host["plugin"]["path"], str((BUILD / "libnccl-net-braid.so").resolve()))
        text = self.expect(self.start(**self.simulated("max")), 0).out
        self.assertRegex(text, r"(?s)\n  sim0:1 +infiniband +100 Gbit/s +4096 .*\n0 errors, 0 warnings, 0 notes\n$")

    def test_every_bad_setting_is_found_in_one_run(self) -> None:
        self.write("nccl.conf", "# ours\r\nNCCL_IB_TC=many\r\nexport NCCL_DEBUG=INFO\r\n")
        expected = {
            "setting-bad": "BRAID_LANES='99'.*from 1 to 8",
            "setting-unknown": "BRAID_TRANSPROT .*write BRAID_TRANSPORT",
            "setting-ignored": "NCCL_IB_TC",
            "conf-file": "nccl.conf, line 3;",
        }
        self.check(1, expected, BRAID_LANES="99", BRAID_TRANSPROT="tcp")

    def test_roce_ports_that_are_set_up_badly(self) -> None:
        ports = self.simulated("max,max", SIMVERBS_LINK="roce", SIMVERBS_MTU="4096,1024", NCCL_IB_TC="26")
        expected = {"mtu": "sim1:1: .*1024", "traffic-class": "set NCCL_IB_TC=106", "too-few-rails": "finds 2 rails"}
        self.check(1, expected, "--rails", "3", **ports)
        ports = self.simulated("max", SIMVERBS_LINK="roce", NCCL_IB_TC="106", NCCL_IB_GID_INDEX="0")
        self.check(0, {"gid": "sim0:1: GID 0 is link-local.*unset NCCL_IB_GID_INDEX"}, **ports)

    def test_a_narrow_link_and_a_gpu_on_the_other_node(self) -> None:
        def device(path: str, link: str, **files: str) -> None:
            files |= {"max_link_width": "16", "max_link_speed": "16.0 GT/s", "current_link_speed": "16.0 GT/s"}
            for name, content in files.items():
                self.write(self.sysfs / "devices" / path / name.strip("_"), content)
            (self.sysfs / link).parent.mkdir(parents=True)
            (self.sysfs / link).symlink_to(self.sysfs / "devices" / path)

        nic, gpu = "pci0000:00/0000:00:01.0/0000:01:00.0", "pci0000:80/0000:80:01.0/0000:81:00.0"
        device(nic, "class/infiniband/sim0/device", class_="0x020700", numa_node="0", current_link_width="4")
        device(gpu, "bus/pci/devices/gpu", class_="0x030200", vendor="0x10de", numa_node="1", current_link_width="16")
        expected = {
            "pcie-link": "sim0:1: its PCIe link is x4 at 16 GT/s .*x16.* 63 Gbit/s of the port's 100",
            "gpu-distance": "GPU 0000:81:00.0: every rail is on another NUMA node",
            "gpudirect": "sim0:1: .*modprobe nvidia-peermem",
        }
        (host,) = self.check(0, expected, **self.simulated("max"))["hosts"]
        self.assertEqual([(gpu["distance"], gpu["nearest_rails"]) for gpu in host["gpus"]], [("SYS", ["sim0:1"])])
        self.check(1, expected, "--strict", **self.simulated("max"))

    def test_limits(self) -> None:
        limited = "prlimit --memlock=65536 --nofile=1024"
        job = self.start("--json", launcher=limited, ignored="shared-memory", **self.simulated("max"))
        expected = {"locked-memory": "64 KiB.*ulimit -l", "descriptors": "only 1024.*ulimit -Hn"}
        self.expect_findings(self.report(job, 0), expected)

    def test_nccl_and_the_plugin(self) -> None:
        self.check(0, {"plugin-unused": "NCCL_NET=IB.*braid run"}, NCCL_NET="IB")
        self.check(1, {"plugin-load": "/absent/libnccl-net-braid.so"}, NCCL_NET_PLUGIN="/absent/libnccl-net-braid.so")
        self.write(self.nccl, "NCCL version 2.28.9+cuda13")
        self.check(0, {"nccl-forgets": "NCCL_NET_PLUGIN_REF_COUNT=1"})
        self.check(0, {}, NCCL_NET_PLUGIN_REF_COUNT="1")
        self.write(self.nccl, "NCCL version 2.19.3+cuda12")
        self.check(1, {"nccl-version": "2.19.3 .*too old"})

    def test_one_sided_traffic_that_would_bypass_braid(self) -> None:
        self.write(self.nccl, "NCCL version 2.30.7+cuda13")
        self.check(0, {}, BRAID_ONE_SIDED="on", NCCL_GIN_TYPE="2")
        self.check(0, {"one-sided-unused": "bypass Braid.*NCCL_GIN_TYPE=2"}, BRAID_ONE_SIDED="on")
        self.write(self.nccl, "NCCL version 2.30.4+cuda13")
        self.check(0, {"one-sided-unused": "2.30.4 .*2.30.7 or later"}, BRAID_ONE_SIDED="on", NCCL_GIN_TYPE="2")

    def test_a_file_that_never_answers_costs_only_the_timeout(self) -> None:
        (self.sysfs / "bus/pci/devices/stuck").mkdir(parents=True)
        os.mkfifo(self.sysfs / "bus/pci/devices/stuck/class")
        self.check(1, {"check-failed": "rails failed: it did not answer in time"}, "--timeout", "5")

    def test_misuse(self) -> None:
        self.expect(self.start(ignored="mtu,typo"), 2, "no finding is called 'typo'")
        self.expect(self.start("--patience", "0"), 2, "number of seconds from 0.01")

    def test_the_manual_has_every_code(self) -> None:
        codes = self.expect(self.start(ignored="?"), 2).err.split("they are ")[1].strip().split(", ")
        page = Path(__file__).parents[2] / "docs/reference/doctor.md"
        manual = page.read_text().split("## Findings")[1].split("\n## ")[0]
        cells = [row.split("|")[1] for row in manual.splitlines() if row.startswith("| `")]
        self.assertCountEqual(re.findall(r"`(.+?)`", "".join(cells)), codes)


class SimulatedCluster(DoctorTest):
    def ranks(self, count: int, started: list[dict[str, str]], *flags: str) -> list[Job]:
        (reserved,) = self.reserve_ports(1)
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        flags = (*flags, "--json", "--rendezvous", place, "--job", self.directory, "--slow-below", "0")
        return [
            self.start(*flags, "--name", f"n{rank}", RANK=str(rank), WORLD_SIZE=str(count), **variables)
            for rank, variables in enumerate(started)
        ]

    def test_a_port_that_drops_everything_and_a_setting_that_differs(self) -> None:
        sound = self.simulated("200mbit,200mbit")
        hosts = [sound, sound | {"SIMVERBS_DROP": "sim1"}, sound | {"NCCL_PROTO": "LL"}]
        first, *others = self.ranks(3, hosts, "--patience", "2", "--duration", "0.1")
        report = self.report(first, 1)
        expected = {
            "rail-dead": "^rail-dead n1/sim1:1: dead with all 2 peers",
            "setting-differs": "^setting-differs n2/: NCCL_PROTO is unset on n0, n1; 'LL' on n2",
            "below-nominal": "infiniband ports of 100 Gbit/s",
        }
        self.expect_findings(report, expected)
        self.assertCountEqual([link["state"] for link in report["links"]], ["ok"] * 7 + ["dead"] * 2)
        self.assertEqual([self.expect(job, 1).out for job in others], ["", ""])

    def test_a_rank_that_never_comes_is_no_verdict_on_the_others(self) -> None:
        (first,) = self.ranks(2, [{}], "--timeout", "1")
        self.expect_findings(self.report(first, 3), {"check-failed": "rank 1 did not join"})


class OnHosts(DoctorTest):
    """Under `test/support/rigs/hosts 4` with three rails of 20 Mbit/s, so slow that the shapers alone set the rates."""

    def test_one_rail_is_slowed_and_another_is_cut(self) -> None:
        for command in (
            "tc qdisc replace dev h2r1 root tbf rate 2mbit burst 32kb latency 200ms",
            "ip link set h3r2 nomaster",
        ):
            subprocess.run(command.split(), check=True)
        job = self.start(
            "--json", "--patience", "2", "--slow-below", "25", launcher="on-each-host", NCCL_SOCKET_IFNAME="rail"
        )
        expected = {"rail-dead": "^rail-dead h3/rail2: dead", "rail-slow": "^rail-slow h2/rail1: slow when receiving"}
        self.expect_findings(self.report(job, 1), expected)


if __name__ == "__main__":
    main(sys.argv[2:])

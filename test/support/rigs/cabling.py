"""For tests that cable hosts of their own, inside the private network that `test/support/rigs/hosts` has made."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass

from support.rigs.command import CommandTest, Job


@dataclass
class Bench:
    """What a checked all-to-all has shown."""

    connect_s: float
    shares: dict[str, float]
    log: str

    @property
    def warnings(self) -> list[str]:
        return [line for line in self.log.splitlines() if " WARN " in line]


class CablingTest(CommandTest):
    """Hosts `a` and `b`, with no interface but loopback."""

    braid = ""

    def setUp(self) -> None:
        super().setUp()
        assert "HOSTS" in os.environ, "run this under test/support/rigs/hosts, never on a real network"
        for name in ("a", "b", "switches"):
            self.add_host(name)

    def add_host(self, name: str) -> None:
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.addCleanup(subprocess.run, ["ip", "netns", "del", name], check=True)
        self.on(name, "ip link set lo up", "sysctl -qw net.ipv6.conf.default.accept_dad=0")

    def on(self, host: str, *commands: str) -> str:
        whole = ["ip", "netns", "exec", host, "sh", "-ec", "\n".join(commands)]
        return subprocess.run(whole, check=True, text=True, stdout=subprocess.PIPE).stdout

    def plug(self, host: str, interface: str, switch: str, address: str, rate: str = "100mbit") -> None:
        port = f"{host}-{interface}"
        self.on(
            "switches",
            f"[ -e /sys/class/net/{switch} ] || ip link add name {switch} up type bridge",
            f"ip link add name {port} type veth peer name {interface} netns {host}",
            f"ip link set dev {port} master {switch} up",
        )
        self.on(
            host,
            f"ip addr add {address} dev {interface}",
            f"ip link set dev {interface} up",
            f"tc qdisc add dev {interface} root tbf rate {rate} burst 64kb latency 10ms",
        )
        self.await_link(host, interface)

    def await_link(self, host: str, interface: str) -> None:
        self.until(lambda: "state UP" in self.on(host, f"ip link show dev {interface}"))

    def plug_both(self, interface: str, switch: str, pattern: str, rate: str = "100mbit") -> None:
        """`pattern` has {} for the host's number."""
        for number, host in enumerate("ab", 1):
            self.plug(host, interface, switch, pattern.format(number), rate)

    def set_cable(self, host: str, interface: str, state: str) -> None:
        self.on("switches", f"ip link set dev {host}-{interface} {state}")

    def firewall(self, host: str, rules: str) -> None:
        if not shutil.which("nft") or subprocess.run(["nft", "list", "ruleset"], capture_output=True).returncode:
            self.skipTest("needs nftables")
        self.on(host, "nft flush ruleset", f"nft {shlex.quote(rules)}")

    def sent_by(self, host: str, interface: str) -> int:
        return int(self.on(host, f"cat /sys/class/net/{interface}/statistics/tx_bytes"))

    def start_ranks(self, arguments: list[str], variables: dict[str, str]) -> list[Job]:
        variables = {"NCCL_SOCKET_IFNAME": "", "NCCL_DEBUG": "INFO", "WORLD_SIZE": "2"} | variables
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']
        return [
            self.launch(
                ["ip", "netns", "exec", host, *named, host, self.braid, *arguments], variables | {"RANK": str(rank)}
            )
            for rank, host in enumerate("ab")
        ]

    def start_bench(self, meet_at: str, flags: str = "-n 5", **variables: str) -> list[Job]:
        arguments = f"bench --rendezvous {meet_at}:29400 --json --idle-sleep 100 -b 2M -e 2M -w 1 {flags}"
        return self.start_ranks(arguments.split(), variables)

    def finish_bench(self, ranks: list[Job]) -> Bench:
        statuses = [rank.finish() for rank in ranks]
        log = "".join(rank.err for rank in ranks)
        self.assertEqual(statuses, [0, 0], log)
        report = json.loads(ranks[0].out)
        shares = {rail["name"]: rail["share"] for rail in report["rails"]}
        return Bench(max(rank["connect_us"] for rank in report["ranks"]) / 1e6, shares, log)

    def bench(self, meet_at: str, flags: str = "-n 5", **variables: str) -> Bench:
        return self.finish_bench(self.start_bench(meet_at, flags, **variables))

    def doctor(self, meet_at: str, **variables: str) -> list[dict[str, str]]:
        ranks = self.start_ranks(["doctor", "--json", "--rendezvous", f"{meet_at}:29410"], variables)
        for rank in ranks:
            rank.finish()
        findings: list[dict[str, str]] = json.loads(ranks[0].out)["findings"]
        return findings

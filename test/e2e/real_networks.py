"""Runs `braid bench` on networks as people really set them up, under `test/support/rigs/hosts`.

real_networks.py BRAID [TEST...]
"""

import re
import signal
import sys
import time

from support.rigs.cabling import CablingTest
from support.rigs.command import main

CablingTest.braid = sys.argv[1]
# Far below any timeout that a connection could have waited for, and far above what a busy machine needs.
AT_ONCE_S = 0.9
ENDLESS = "--duration 100"
ECHO = """
import socket, sys
at = (sys.argv[2], 29999)
if sys.argv[1] == "serve":
    server = socket.create_server(at)
    while True:
        server.accept()[0].send(b"x")
sys.exit(socket.create_connection(at, 2).recv(1) != b"x")
"""


class NetworkTest(CablingTest):
    def expect_quiet_start(self, bench):
        self.assertLess(bench.connect_s, AT_ONCE_S, bench.log)
        self.assertEqual(bench.warnings, [])

    def await_traffic(self, interface):
        before = self.sent_by("a", interface)
        self.until(lambda: self.sent_by("a", interface) > before + 1_000_000)

    def await_share(self, late, other):
        self.until(lambda: all(3 * self.sent_by(host, late) > self.sent_by(host, other) for host in "ab"))

    def end_bench(self, ranks, interface):
        """For a job that is ENDLESS, once it has gone on for an iteration past its warm-up."""
        for _ in range(2):
            self.await_traffic(interface)
        ranks[0].process.send_signal(signal.SIGUSR1)
        return self.finish_bench(ranks)


class OneSubnet(NetworkTest):
    def cable(self, nics, pattern="10.20.{}.{{}}/16", **sysctls):
        for host in "ab":
            self.on(host, *(f"sysctl -qw net.ipv4.conf.all.{name}={value}" for name, value in sysctls.items()))
        for nic in range(1, nics + 1):
            self.plug_both(f"eno{nic}", "sw", pattern.format(nic))

    def follow_doctor(self):
        findings = [one for one in self.doctor("10.20.1.1") if one["code"] == "shared-subnet"]
        self.assertTrue(findings)
        for host in "ab":
            self.on(host, re.findall("`(.+?)`", findings[0]["fix"])[0])
        self.assertEqual([one for one in self.doctor("10.20.1.1") if one["code"] == "shared-subnet"], [])

    def expect_neighbour_undisturbed(self, nics, **sysctls):
        self.cable(nics, **sysctls)
        address = f"10.20.{nics}.1"
        self.launch(["ip", "netns", "exec", "a", sys.executable, "-c", ECHO, "serve", address], {})
        self.until(lambda: "29999" in self.on("a", "ss -ltn"))
        ask = ["ip", "netns", "exec", "b", sys.executable, "-c", ECHO, "ask", address]
        self.expect(self.launch(ask, {}), 0)
        entry = self.on("b", f"ip neigh show {address} dev eno1").split()[2]

        bench = self.bench("10.20.1.1", f"-n 5 --channels {nics}")
        self.assertLess(bench.connect_s, AT_ONCE_S)
        self.assertIn(f"eno{nics} ({address}) is left out", bench.log)
        self.assertEqual(self.on("b", f"ip neigh show {address} dev eno1").split()[2], entry)
        self.assertEqual(self.on("a", f"ip -4 neigh show dev eno{nics} nud reachable nud incomplete nud failed"), "")
        self.expect(self.launch(ask, {}), 0)

    def test_a_strict_filter_freezes_no_other_program(self):
        self.expect_neighbour_undisturbed(2, rp_filter=1)

    def test_nor_with_four_nics_and_only_part_of_the_settings(self):
        self.expect_neighbour_undisturbed(4, rp_filter=1, arp_announce=2)

    def test_doctors_advice_brings_in_the_other_nics_and_either_may_lose_its_cable(self):
        self.cable(3, rp_filter=1)
        self.follow_doctor()
        bench = self.bench("10.20.1.1", "-n 10")
        self.expect_quiet_start(bench)
        self.assertGreater(min(bench.shares.values()), 0.15, bench.shares)

        self.plug_both("mgmt", "mgmt", "10.30.0.{}/24")
        ranks = self.start_bench("10.30.0.1", ENDLESS, NCCL_SOCKET_IFNAME="eno", BRAID_ROUTE_TIMEOUT_MS="5000")
        self.await_traffic("eno3")
        self.set_cable("b", "eno1", "down")
        self.assertIn("NCCL's bootstrap has only this way", self.end_bench(ranks, "eno3").log)

    def test_a_job_starts_though_both_hosts_first_nics_are_dead(self):
        self.cable(2, arp_ignore=1, arp_announce=2)
        self.plug_both("mgmt", "mgmt", "10.30.0.{}/24")
        for host in "ab":
            self.on("switches", f"ip link set dev {host}-eno1 nomaster")
        bench = self.bench("10.30.0.1", NCCL_SOCKET_IFNAME="eno")
        self.assertLess(bench.connect_s, AT_ONCE_S, bench.log)
        self.assertEqual(bench.shares["eno2"], 1)

    def test_routing_by_source_needs_no_other_setting(self):
        self.cable(2, arp_filter=1, rp_filter=1)
        for number, host in enumerate("ab", 1):
            self.on(host, f"ip rule add from 10.20.2.{number} table 2", "ip route add 10.20.0.0/16 dev eno2 table 2")
        bench = self.bench("10.20.1.1", "-n 10")
        self.expect_quiet_start(bench)
        self.assertGreater(bench.shares["eno2"], 0.25)

    def test_ipv6_needs_none_either_and_survives_a_lost_cable(self):
        self.cable(2, "fd20::{}:{{}}/64")
        self.plug_both("mgmt", "mgmt", "10.30.0.{}/24")
        ranks = self.start_bench("10.30.0.1", ENDLESS, NCCL_SOCKET_IFNAME="eno", BRAID_ROUTE_TIMEOUT_MS="5000")
        self.await_traffic("eno2")
        self.set_cable("a", "eno1", "down")
        self.assertLess(self.end_bench(ranks, "eno2").connect_s, AT_ONCE_S)


class UselessInterfaces(NetworkTest):
    def add_bridge(self, host, name, address, with_container=True):
        self.on(host, f"ip link add name {name} up type bridge", f"ip addr add {address} dev {name}")
        self.on(host, f"ip link add name {name}-v up master {name} type veth peer name {name}-c")
        if with_container:
            self.on(host, f"ip link set dev {name}-c up")
            self.await_link(host, name)

    def test_the_hosts_address_is_on_an_interface_that_leads_nowhere(self):
        self.add_host("r")
        self.on("r", "sysctl -qw net.ipv4.ip_forward=1")
        for n, host in enumerate("ab", 1):
            self.on(host, "ip link add name host0 up arp off type veth peer name sink0", "ip link set dev sink0 up")
            self.on(host, f"ip addr add 10.9.0.{n}/32 dev host0")
            for link in (0, 1):
                self.plug(host, f"up{link}", f"s{host}{link}", f"10.{n}.{link}.1/31")
                self.plug("r", f"to{host}{link}", f"s{host}{link}", f"10.{n}.{link}.0/31")
            self.on(host, f"ip route add default nexthop via 10.{n}.0.0 nexthop via 10.{n}.1.0")
            self.on("r", f"ip route add 10.9.0.{n} nexthop via 10.{n}.0.1 nexthop via 10.{n}.1.1")
        self.expect_quiet_start(self.bench("10.9.0.1", NCCL_SOCKET_IFNAME="host0"))
        self.expect_quiet_start(self.bench("10.9.0.1"))

    def test_container_bridges_with_one_address_or_several_and_with_or_without_containers(self):
        for number, host in enumerate("ab", 1):
            self.add_bridge(host, "br-0a", "172.18.0.1/16")
            self.add_bridge(host, "br-0b", "172.19.0.1/16", with_container=False)
            self.add_bridge(host, "cni0", f"10.244.{number}.1/24")
            self.add_bridge(host, "docker0", "172.17.0.1/16")
        self.plug_both("eno1", "sw", "10.20.0.{}/24")
        bench = self.bench("10.20.0.1", "-n 5 --channels 3")
        self.expect_quiet_start(bench)
        self.assertEqual(bench.shares["eno1"], 1)
        for name in ("br-0a", "br-0b", "cni0", "docker0"):
            self.assertRegex(bench.log, f"left out: .*{name}|{name} .* is left out")

    def test_doctor_sends_nobody_to_check_the_cable_of_a_bridge(self):
        self.plug_both("eno1", "sw", "10.20.0.{}/24")
        for host in "ab":
            self.add_bridge(host, "br-0a", "172.18.0.1/16")
        self.assertEqual([one for one in self.doctor("10.20.0.1") if "cable" in one["fix"]], [])

    def test_cables_to_other_hosts_in_one_subnet(self):
        self.plug_both("eno1", "sw", "10.20.0.{}/24")
        for cable in range(6):
            for number, host in enumerate("ab", 1):
                self.plug(host, f"p2p{cable}", f"s{host}{cable}", f"10.5{cable}.0.{number}/24")
        self.expect_quiet_start(self.bench("10.20.0.1", "-n 15 --channels 1"))
        self.assertLess(self.bench("10.20.0.1", "-n 2 --channels 7").connect_s, AT_ONCE_S)

    def test_a_fast_cable_with_self_assigned_addresses_carries_data(self):
        self.plug_both("lan", "sw", "10.20.0.{}/24", "20mbit")
        self.plug_both("fast0", "direct", "169.254.4{}.7/16", "400mbit")
        bench = self.bench("10.20.0.1", "-n 10")
        self.expect_quiet_start(bench)
        self.assertGreater(bench.shares["fast0"], 0.5)


class FaultsAtTheStart(NetworkTest):
    def setUp(self):
        super().setUp()
        self.plug_both("mgmt", "mgmt", "10.77.0.{}/24")
        for rail in (0, 1):
            self.plug_both(f"rail{rail}", f"s{rail}", f"10.77.{rail + 1}.{{}}/24")

    def start(self, flags):
        return self.start_bench("10.77.0.1", flags, NCCL_SOCKET_IFNAME="rail")

    def test_a_rail_may_die_anywhere_in_the_handshake(self):
        for quota in range(0, 6000, 500):
            with self.subTest(bytes=quota):
                self.firewall(
                    "b",
                    f"""add table inet f; add quota inet f q {{ over {quota + 1} bytes }}
                    add chain inet f i {{ type filter hook prerouting priority 0; }}
                    add chain inet f o {{ type filter hook postrouting priority 0; }}
                    add rule inet f i iifname rail0 meta l4proto tcp quota name q drop
                    add rule inet f o oifname rail0 meta l4proto tcp quota name q drop""",
                )
                self.assertLess(self.finish_bench(self.start("-n 1 --channels 1")).connect_s, 5)

    def test_a_rail_that_is_silent_at_first_joins_later(self):
        self.on("switches", "ip link set dev b-rail0 nomaster")
        ranks = self.start(ENDLESS)
        self.await_traffic("rail1")
        time.sleep(1.2)
        self.on("switches", "ip link set dev b-rail0 master s0")
        self.await_share("rail0", "rail1")
        bench = self.end_bench(ranks, "rail0")
        self.assertLess(bench.connect_s, AT_ONCE_S)
        self.assertGreater(bench.shares["rail0"], 0.1)

    def test_so_does_one_that_has_no_link(self):
        self.on("a", "ip link set dev rail1 down")
        ranks = self.start(ENDLESS)
        self.await_traffic("rail0")
        self.on("a", "ip link set dev rail1 up")
        self.await_share("rail1", "rail0")
        bench = self.end_bench(ranks, "rail1")
        self.assertLess(bench.connect_s, AT_ONCE_S)
        self.assertGreater(bench.shares["rail1"], 0.1)

    def expect_flap_is_no_exit(self, ranks):
        self.await_traffic("rail0")
        self.set_cable("b", "rail0", "down")
        time.sleep(3)
        self.set_cable("b", "rail0", "up")
        self.assertNotIn("exited", self.end_bench(ranks, "rail0").log)

    def reset_rail1(self):
        self.firewall(
            "b",
            """add table inet f; add chain inet f i { type filter hook input priority 0; }
            add rule inet f i iifname rail1 meta l4proto tcp reject with tcp reset""",
        )

    def test_a_firewalls_reset_on_one_rail_does_not_make_a_flap_of_the_other_an_exit(self):
        self.reset_rail1()
        self.expect_flap_is_no_exit(self.start(ENDLESS))

    def test_nor_if_that_rail_has_worked_before(self):
        ranks = self.start(ENDLESS)
        self.await_traffic("rail1")
        self.reset_rail1()
        time.sleep(1.5)
        self.expect_flap_is_no_exit(ranks)

    def test_a_firewall_may_turn_all_calls_away_for_a_moment(self):
        self.firewall(
            "b",
            """add table inet f; add chain inet f i { type filter hook input priority 0; }
            add quota inet f q { until 400 bytes }
            add rule inet f i iifname != mgmt meta l4proto tcp quota name q reject with tcp reset""",
        )
        self.finish_bench(self.start("-n 1 --channels 1"))


if __name__ == "__main__":
    main(sys.argv[2:])

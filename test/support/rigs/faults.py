"""Breaks and repairs the rails of any rig. A device's name says which: rail1, sim1, or rxe1 for Soft-RoCE."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from support.rigs.session import Failed

Commands = list[str]  # each is split at spaces

_ONE_WAY = {"lose-in": "flood off", "lose-out": "locked on"}  # on a switch port that has forgotten its host


@dataclass(frozen=True)
class Fault:
    """Written as `SECONDS HOST DEVICE ACTION`. docs/contributing/testing.md lists the actions."""

    seconds: float
    host: int  # from 1
    device: str
    action: str

    def __str__(self) -> str:
        return f"{self.seconds:.3f} {self.host} {self.device} {self.action}"


def parse(text: str) -> list[Fault]:
    """Reads faults with commas between them, and puts them in order of time."""
    entries = (entry.split() for entry in text.split(",") if entry.strip())
    faults = [Fault(float(seconds), int(host), device, action) for seconds, host, device, action in entries]
    return sorted(faults, key=lambda fault: fault.seconds)


def outage(start: float, end: float, host: int, devices: Sequence[str], action: str) -> list[Fault]:
    return [Fault(at, host, device, what) for at, what in ((start, action), (end, "restore")) for device in devices]


def _run(command: Sequence[str | Path]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        raise Failed(f"{' '.join(map(str, command))}: {done.stdout.strip()}")
    return done.stdout


def _shaper(device: str) -> dict[str, int] | None:
    qdiscs = json.loads(_run(["tc", "-json", "-raw", "qdisc", "show", "dev", device]))
    return next((qdisc["options"] for qdisc in qdiscs if qdisc["kind"] == "tbf"), None)


def _shape(device: str, shaper: Mapping[str, int], tc: str = "tc") -> str:
    return f"{tc} qdisc replace dev {device} root " + "tbf rate {rate}bps burst {burst} limit {limit}".format(**shaper)


def _pause(device: str) -> tuple[Commands, Commands]:
    """Slows the shaper to a trickle, behind a deep queue."""
    shaper = _shaper(device)
    repair = _shape(device, shaper) if shaper else f"tc qdisc del dev {device} root"
    return [f"tc qdisc replace dev {device} root tbf rate 8kbit burst 10k limit 16m"], [repair]


def _slow(host: int, device: str, port: str) -> tuple[Commands, Commands]:
    sound = _shaper(port)
    if not sound:
        raise Failed(f"{device} has no rate to take a fifth of")
    slow, repair = (
        [_shape(port, shaper), _shape(device, shaper, f"tc -n h{host}")]
        for shaper in (sound | {"rate": sound["rate"] // 5}, sound)
    )
    return slow, repair


def _link(device: str, ip: str = "ip") -> tuple[Commands, Commands]:
    return [f"{ip} link set {device} down"], [f"{ip} link set {device} up"]


def _test_hosts(host: int, device: str, action: str) -> tuple[Commands, Commands]:
    """The commands that cause the fault, and those that repair it."""
    if not os.environ.get("HOSTS", "").startswith("10.77.0.1"):
        raise Failed(f"{device} exists only inside hosts")
    rail = device.removeprefix("rail")
    port, switch = (f"h{host}m", "mgmt") if device == "mgmt" else (f"h{host}r{rail}", f"switch{rail}")
    if action == "down":
        return _link(device, f"ip -n h{host}")
    if action == "unplug":
        return _link(port)
    if action == "lose":
        return [f"ip link set {port} nomaster"], [f"ip link set {port} master {switch}"]
    if action in _ONE_WAY:
        flags = f"ip link set {port} type bridge_slave"
        repair = f"{flags} learning on {'flood on' if action == 'lose-in' else 'locked off'}"
        return [f"{flags} learning off {_ONE_WAY[action]}", f"{flags} fdb_flush"], [repair]
    if action == "pause":
        return _pause(port)
    if action == "slow":
        return _slow(host, device, port)
    raise Failed(f"the test hosts have no fault {action!r}")


def _soft_roce(host: int, device: str, action: str) -> tuple[Commands, Commands]:
    """Host 1 has the ends a0, a1 and so on, and host 2 has b0, b1."""
    if "braid_test_vm" not in Path("/proc/cmdline").read_text().split():
        raise Failed(f"{device} exists only inside run-in-vm")
    rail = device.removeprefix("rxe")
    own, far = (f"a{rail}", f"b{rail}") if host == 1 else (f"b{rail}", f"a{rail}")
    if action in ("down", "unplug"):
        return _link(own if action == "down" else far)
    if action in ("lose", "lose-in", "lose-out"):
        # Dropped on arrival. Swapping netem for the sender's shaper drops locally, which fails an rxe queue pair aloud.
        ends = {"lose": (own, far), "lose-in": (own,), "lose-out": (far,)}[action]
        cause = [f"tc qdisc add dev {end} ingress" for end in ends]
        cause += [f"tc filter add dev {end} ingress matchall action drop" for end in ends]
        return cause, [f"tc qdisc del dev {end} ingress" for end in ends]
    if action == "pause":
        return _pause(own)
    if action == "move-gid":
        # The decoy takes the freed slot, and the address comes back only after the port has.
        address, decoy = f"10.0.{rail}.{host}/24 dev {own}", f"10.9.{rail}.{host}/32 dev {own}"
        move = [f"ip addr del {address}", f"ip link set {own} up", f"ip addr add {decoy}", f"ip addr add {address}"]
        return move, [f"ip addr del {decoy}"]
    raise Failed(f"Soft-RoCE has no fault {action!r}")


class Rails:
    """Remembers what is broken, so that `restore` can undo it."""

    def __init__(self, build: Path, fabric: Path | None) -> None:
        self._simulator: list[str | Path] = [build / "sim" / "simverbs-fault", "--fabric", fabric] if fabric else []
        self._repairs: dict[tuple[int, str], Commands] = {}

    def apply(self, host: int, device: str, action: str) -> None:
        if re.fullmatch(r"sim\d*", device):
            self._simulate(host, device, action)
            return
        if action == "restore":
            commands = self._repairs.pop((host, device), [])
        elif re.fullmatch(r"mgmt|(rail|rxe)\d+", device):
            commands, repairs = (_soft_roce if device.startswith("rxe") else _test_hosts)(host, device, action)
            self._repairs[host, device] = repairs + self._repairs.get((host, device), [])
        else:
            raise Failed(f"no rig has a device {device!r}")
        for command in commands:
            _run(command.split())

    def warm_up(self, plan: Sequence[Fault]) -> None:
        """The guest loads kernel modules for its first silent loss, which would make that late."""
        for fault in [one for one in plan if one.device.startswith("rxe") and one.action.startswith("lose")][:1]:
            self.apply(fault.host, fault.device, fault.action)
            self.restore_links()

    def restore_links(self) -> None:
        for host, device in list(self._repairs):
            self.apply(host, device, "restore")

    def _simulate(self, host: int, device: str, action: str) -> None:
        """Host 0 is every host, and `sim` is every port. The ranks' SIMVERBS_HOST must be h1, h2 and so on."""
        if not self._simulator:
            raise Failed(f"{device} needs the simulator's fabric")
        action = {"unplug": "down", "move-gid": "move-gid=5"}.get(action, action)
        _run([*self._simulator, f"h{host}" if host else "all", "all" if device == "sim" else device, action])

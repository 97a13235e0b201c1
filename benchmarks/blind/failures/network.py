"""Guests that are cut off from their network or lose its packets, and look-alikes."""

import random
import subprocess
import sys
from pathlib import Path

from benchmarks.blind.draws import ANY_SHAPE, BEFORE, NBD, NET, ON_OR_OFF, STEP, Case, Draw, Staged
from benchmarks.blind.failures import connections
from benchmarks.blind.failures.clients import (
    BRIDGE,
    FLOOD_BYTES,
    PEER_MAC,
    TAKES_PER_TICK,
    UPLINK,
    Client,
    Network,
)
from tests.support.core import Lab, end

SUBJECT = 101
CONNTRACK_ROOM = 12_000  # What the guests' own connections need until the fault.
_FLOODS = ("flooded-uplink", "flooded-tap", "flooded-limit")
_AT_THE_SUBJECT = ("flooded-tap", "flooded-limit", "neighbours-traffic")


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._lab, self._draw, fault = lab, draw, draw.fault
        self._chance, self._started = random.Random(draw.seed), list[subprocess.Popen[bytes]]()
        self._network = network = Network(lab, has_uplink=fault != "host-only-bridge")
        self.host, self.prefix = network.host, network.host.prefix
        self._is_proxmox, self._variant = (self._chance.random() < 0.5 for _ in range(2))
        self._level, self._number = 0.0, SUBJECT + 1
        self.subject = self._client(draw.subject.name, SUBJECT, 1000 // draw.subject.think_ms)
        options = {
            "works": fault == "duplicate-ip",
            "floods": self.subject.mac if fault in _AT_THE_SUBJECT else PEER_MAC,
        }
        if fault == "duplicate-ip":
            options["other_address"] = self.subject.address
        self.others = [self._client(work.name, **options) for work in draw.others]
        bystanders = [self._client(w.name, hz=1000 // max(w.think_ms, 10)) for w in draw.bystanders]
        self.workers = [self.subject, *bystanders, *self.others * (fault == "duplicate-ip")]
        for client in (self.subject, *self.others, *bystanders):
            if fault == "routed-tap" and client is self.subject:
                self.host.ip(f"link set {client.tap} up")
                network.answer_on(self.host, client.tap, f" peer {client.address}")
            else:
                client.plug(has_firewall=self._is_proxmox and self._chance.random() < 0.6)
            client.guest.wait_until_running()
        self._prepare()

    def _client(self, name: str, number: int | None = None, hz: int = 100, **options) -> Client:
        if number is None:
            number, self._number = self._number, self._number + 1
        tap = None if self._is_proxmox else f"vnet{number}"
        return Client(self._network, name, number, hz, tap, **options)

    def _tc(self, command: str) -> None:
        self.host.run("tc", *command.split())

    def _prepare(self) -> None:
        rate = f"rate {self._draw.capacity_per_s * FLOOD_BYTES}bps"
        shaper = f"root handle 1: tbf {rate} burst 16k limit 64k"
        match self._draw.fault:
            case "flooded-uplink" | "busy-uplink" | "flooded-limit":
                link = self.subject.tap if self._draw.fault == "flooded-limit" else UPLINK
                self._tc(f"qdisc add dev {link} {shaper}")
                self._tc(f"qdisc add dev {link} parent 1:1 pfifo limit 50")
            case "own-class":
                self._tc(f"qdisc add dev {UPLINK} root handle 1: htb default 1")
                for number in (1, 2):
                    self._tc(f"class add dev {UPLINK} parent 1: classid 1:{number} htb {rate}")
                match = f"match ether src {self.others[0].mac}"
                self._tc(f"filter add dev {UPLINK} parent 1: u32 {match} flowid 1:2")
            case "address-failover":
                self.others[0].set_load(uses_other_address=True)
            case "conntrack-full" | "conntrack-busy":
                settings = "net.bridge.bridge-nf-call-iptables=1"
                self.host.run("sysctl", settings, "net.netfilter.nf_conntrack_icmp_timeout=1")
                self.host.run("iptables", "-A", "FORWARD", "-m", "conntrack", "--ctstate", "NEW")
                limit = int(self.host.run("sysctl", "-n", "net.netfilter.nf_conntrack_max"))
                self._filler = sys.executable, "-S", Path(connections.__file__)
                self._filler += (limit - CONNTRACK_ROOM,)
                self.host.run(*self._filler)

    def culprits(self) -> list[str]:
        return [self.others[0].name] * (self._draw.fault in _FLOODS)

    def turn(self, level: float) -> None:
        if level == self._level:
            return
        draw, subject, other, self._level = self._draw, self.subject, self.others[0], level
        state, overload = "down" if level else "up", level * (1.5 + 2 * draw.strength)
        match draw.fault:
            case "tap-down":
                self.host.ip(f"link set {subject.port if self._variant else subject.tap} {state}")
            case "tap-left":
                self.host.ip(
                    f"link set {subject.port} {'nomaster' if level else 'master ' + BRIDGE}"
                )
            case "uplink-down" | "host-only-bridge":
                host, link = (self._network.far, "port") if self._variant else (self.host, UPLINK)
                host.ip(f"link set {link} {state}")
            case "lossy-qdisc":
                link = UPLINK if self._variant else subject.tap
                self._tc(f"qdisc {'add' if level else 'del'} dev {link} root pfifo limit 0")
            case "flooded-uplink" | "flooded-limit" | "own-class":
                other.set_load(draw.capacity_per_s * overload)
            case "flooded-tap":
                other.set_load(subject.hz * TAKES_PER_TICK * overload)
            case "busy-uplink":
                other.set_load(draw.capacity_per_s * level * 0.6)
            case "neighbours-traffic":
                other.set_load(subject.hz * TAKES_PER_TICK * level * 0.4)
            case "duplicate-ip":
                other.set_load(uses_other_address=bool(level))
            case "address-failover":
                for client, holds in zip(self.others, (not level, bool(level)), strict=True):
                    client.set_load(uses_other_address=holds)
            case "link-set-down":
                other.guest.qmp("set_link", name="net0", up=not level)
            case "paused-and-unplugged":
                other.guest.qmp("stop" if level else "cont")
                self.host.ip(f"link set {other.tap} {state}")
            case "conntrack-full" | "nic-churn":
                self._restart(level)

    def _restart(self, level: float) -> None:
        while self._started:
            end(self._started.pop())
        if level and self._draw.fault == "conntrack-full":
            self._started.append(self._lab.spawn(*self.prefix, *self._filler, "more"))
        elif level:  # Its tap is attached only once it has booted.
            client = self._client(f"{self.others[0].name}-new")
            self._started.append(client.guest.wait_until_running().process)
            client.plug(self._is_proxmox)


def _case(layer: str | None, shapes: tuple[str, ...] = ON_OR_OFF) -> Case:
    return Case(Host, layer, shapes, stores=(NBD,))  # The guests use no store.


_FAULTS = ("tap-down", "tap-left", "uplink-down", "lossy-qdisc", "duplicate-ip", "conntrack-full")
_HEALTHY = ("routed-tap", "host-only-bridge", "link-set-down", "nic-churn")
_HEALTHY += ("busy-uplink", "own-class", "neighbours-traffic", "conntrack-busy")
CASES = {
    **dict.fromkeys(_FAULTS, _case(NET)),
    **dict.fromkeys(_FLOODS, _case(NET, ANY_SHAPE)),
    **dict.fromkeys(_HEALTHY, _case(None)),
    **dict.fromkeys(("address-failover", "paused-and-unplugged"), _case(None, (STEP, BEFORE))),
}

"""A synthetic network whose samples are diagnosed, one second at a time."""

from collections import Counter

from msgspec.structs import replace

from tests.support.samples import monitors, process, sample
from vmtop.collectors.net.links import with_former_masters
from vmtop.diagnosis import findings
from vmtop.model.frame import Model
from vmtop.model.history import History
from vmtop.sample.core import OK
from vmtop.sample.host import CpuTimes, Host
from vmtop.sample.monitor import Monitor
from vmtop.sample.net import Link, LinkCounters, Links, Qdiscs, Routes, Traffic
from vmtop.sample.vms import Nic, Processes, Vm, Vms

PACKET_BYTES = 1000
_UPTIME_S = 5000


class SteppedNetwork:
    """It has the bridge br0 and its uplink eth0. Rates are in packets, as the host counts."""

    def __init__(self):
        self.tick, self.vms, self.states = 0, {}, {}
        self.links, self.rates, self.totals, self.qdiscs, self.ingress = {}, {}, {}, {}, {}
        self.sources = {"routes": Routes((), ())}  # Data, or functions of the tick.
        self._reported, self._model, self._history = {}, Model(), History()
        self._indexes = {}
        self.link("br0", "bridge")
        self.link("eth0", master="br0")

    def index(self, name):
        return name and self._indexes.setdefault(name, len(self._indexes) + 1)

    def link(self, name, kind=None, packets=1000, **settings):
        self.links[name], self.totals[name] = (
            Link(name, kind, "up"),
            Counter(rx=packets, tx=packets),
        )
        self.set(name, **settings)

    def set(self, name, **settings):
        named = {k: self.index(v) for k, v in settings.items() if k in ("master", "lower", "peer")}
        self.links[name] = replace(self.links[name], **settings | named)

    def veth(self, one, master, other, other_master):
        self.link(one, "veth", master=master, peer=other)
        self.link(other, "veth", master=other_master, peer=one)

    def vm(self, name, tap, master="br0", sends=10, receives=10, age_s=1000, manager=None, **nic):
        number, started_ms = len(self.vms) + 1, (_UPTIME_S + self.tick - age_s) * 1000
        mac = f"52:54:00:00:00:{number:02x}"
        self.vms[name] = Vm(
            number,
            name,
            nics={tap: Nic(mac, **nic)},
            macs=(mac,),
            manager=manager,
            started_ms=started_ms,
        )
        self.link(tap, "tun", master=master)
        self.rates[tap] = {"rx": sends, "tx": receives}
        return mac

    def behind_firewall(self, name, number, bridge="br0", **options):
        self.link(own := f"fwbr{number}i0", "bridge")
        self.veth(f"fwln{number}i0", own, f"fwpr{number}p0", bridge)
        self.vm(name, f"tap{number}i0", own, **options)

    def step(self):
        self.tick += 1
        return sample(self.tick, **self._read())

    def run(self, seconds=5):
        """Returns the findings of the last frame, which is kept in `frame`."""
        for _ in range(seconds):
            self.frame = self._model.advance(each := self.step())
            self._history = findings.advance(self._history, each.wall_ns // 1000, self.frame)
        return self.frame.findings

    def _read(self):
        for name, rates in self.rates.items():
            self.totals[name].update(rates)
        links = {self.index(name): link for name, link in self.links.items()}
        self._reported, tick = with_former_masters(self._reported, links), self.tick
        states = {name: Monitor(OK, "", self.states.get(name, "running")) for name in self.vms}
        queues = (
            {self.index(n): replace(q, drops=self.totals[n]["queue"]) for n, q in each.items()}
            for each in (self.qdiscs, self.ingress)
        )
        host = Host(
            8, CpuTimes(0, 0, tick * 8000, 0, 0, tick * 8000), 1 << 36, 1 << 35, 0, 0, {}, 0, True
        )
        return {
            "host": replace(host, uptime_ms=(_UPTIME_S + tick) * 1000),
            "vms": Vms(dict(self.vms)),
            "threads": Processes({name: process(tick / 10) for name in self.vms}),
            "qmp": monitors(tick, **states),
            "links": Links(self._reported),
            "netdev": Traffic({"": {name: self._counters(name) for name in self.links}}),
            "qdiscs": Qdiscs(*queues),
        } | {name: each(tick) if callable(each) else each for name, each in self.sources.items()}

    def _counters(self, name):
        rx, tx, drops = (self.totals[name][each] for each in ("rx", "tx", "drops"))
        received, sent = (rx * PACKET_BYTES, rx, 0, 0), (tx * PACKET_BYTES, tx, 0, drops)
        return LinkCounters(self.index(name), *received, *sent)


def said(rows):
    return [(row.kind, row.severity, *row.victims) for row in rows]

"""A host in a network namespace, the peer behind its uplink, and guests that ping that peer."""

import os
import socket
import struct
from pathlib import Path

from tests.support import guests, overlay
from tests.support.core import Lab, run

PEER, PEER_MAC = "10.7.0.1", "02:00:00:00:07:01"
BRIDGE, UPLINK = "vmbr0", "eno1"
FLOOD_BYTES, TAKES_PER_TICK = 1014, 16  # As in client.asm.
_SLOT, _HEADER, _OTHER_ADDRESS = 1024, 10, 0x80
_EVERYONE = "ff:ff:ff:ff:ff:ff"


def _raw(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _ip(source: str, destination: str, protocol: int, payload: bytes) -> bytes:
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    header = struct.pack("!BxH4xBBH", 0x45, 20 + len(payload), 64, protocol, 0) + addresses
    checksum = -sum(struct.unpack("!10H", header)) % 0xFFFF
    return b"\x08\0" + header[:10] + checksum.to_bytes(2) + addresses + payload


def _frames(mac: str, addresses: tuple[str, str], floods: str) -> bytes:
    frames = []
    for address in addresses:
        echo = struct.pack("!BxHHH", 8, 0xF7FF, 0, 0xFFFF)
        asking = _raw(mac) + socket.inet_aton(address) + bytes(6) + socket.inet_aton(PEER)
        frames.append((PEER_MAC, _ip(address, PEER, 1, echo)))
        frames.append((_EVERYONE, b"\x08\x06\0\1\x08\0\6\4\0\1" + asking))
    frames.append((floods, b"\x88\xb5"))  # An EtherType for experiments, which nobody answers.
    whole = (bytes(_HEADER) + _raw(to) + _raw(mac) + rest for to, rest in frames)
    return b"".join(frame.ljust(_SLOT, b"\0") for frame in whole)


def mac_of(number: int) -> str:
    return f"52:54:00:07:00:{number:02x}"


def boot_disk(
    lab: Lab,
    number: int,
    hz: int,
    works: bool = True,
    other_address: str = "10.7.0.250",
    floods: str = PEER_MAC,
    load: int = 0,
    arps: int = 4,
) -> Path:
    frames = lab.path(".frames")
    frames.write_bytes(_frames(mac_of(number), (f"10.7.0.{number}", other_address), floods))
    defines = [f"HZ={hz}", f"LOAD={load}", f"ARPS={arps}", f'FRAMES="{frames}"']
    defines += ["WORKS"] * works
    return guests.assemble(lab, Path(__file__).with_name("client.asm"), *defines)


class Network:
    """Without an uplink, the bridge itself is the peer."""

    def __init__(self, lab: Lab, has_uplink: bool = True, kinds: tuple[str, ...] = ()) -> None:
        self.lab, self.host = lab, overlay.Host(lab, kinds=kinds)
        self.far = overlay.Host(lab, "peer")
        pair = f"link add {UPLINK} up type veth peer name port netns {self.far.pid}"
        run("nsenter", f"--target={self.host.pid}", "--net", "ip", *pair.split())
        self.far.ip("link set port up")
        self.host.ip(f"link add {BRIDGE} up type bridge")
        if has_uplink:
            self.host.ip(f"link set {UPLINK} master {BRIDGE}")
        self.answer_on(*((self.far, "port") if has_uplink else (self.host, BRIDGE)))

    def answer_on(self, host: overlay.Host, link: str, network: str = "/24") -> None:
        """The guests answer no ARP request, so the peer believes theirs and never asks."""
        host.ip(f"link set {link} address {PEER_MAC}", f"address add {PEER}{network} dev {link}")
        host.ip(f"ntable change name arp_cache dev {link} locktime 0 delay_probe 600000")


class Client:
    def __init__(
        self, network: Network, name: str, number: int, hz: int, tap: str | None, **work
    ) -> None:
        """`work` goes to `boot_disk`."""
        lab, self._host, self.name, self.hz = network.lab, network.host, name, hz
        self.mac, self.address = mac_of(number), f"10.7.0.{number}"
        self.tap = self.port = tap or f"tap{number}i0"  # `port` is its link in the shared bridge.
        self._number, self._serial = number, lab.path(".serial")
        boot = boot_disk(lab, number, hz, **work)
        os.mkfifo(f"{self._serial}.in"), os.mkfifo(f"{self._serial}.out")
        device = f"virtio-net-pci,id=net0,netdev=n,mac={self.mac},addr=9"
        self._host.ip(f"tuntap add {self.tap} mode tap", f"link set {self.tap} txqueuelen 100")
        self.guest = guests.start_guest(
            lab,
            name,
            *("-drive", f"file={boot},format=raw,if=ide", "-serial", f"pipe:{self._serial}"),
            *("-netdev", f"tap,id=n,ifname={self.tap},script=no,downscript=no"),
            *("-device", f"{device},disable-modern=on,vectors=0,romfile="),
            accel="tcg",
            prefix=self._host.prefix,
            wait=False,
        )

    def plug(self, has_firewall: bool = False) -> "Client":
        """A firewall bridge is laid out as Proxmox does it."""
        bridge = f"fwbr{self._number}i0" if has_firewall else BRIDGE
        if has_firewall:
            self.port = f"fwpr{self._number}p0"
            self._host.ip(
                f"link add {bridge} up type bridge",
                f"link add fwln{self._number}i0 up master {bridge} type veth peer name {self.port}",
                f"link set {self.port} master {BRIDGE} up",
            )
        self._host.ip(f"link set {self.tap} master {bridge} up")
        return self

    def set_load(self, flood_per_s: float = 0, uses_other_address: bool = False) -> None:
        load = min(round(flood_per_s / self.hz), 127) | _OTHER_ADDRESS * uses_other_address
        Path(f"{self._serial}.in").write_bytes(bytes([load]))

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size

"""Replaces the names in samples with aliases. sample/names.py annotates each string's kind."""

import functools
import ipaddress
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from vmtop.recording.identifiers import SHAPES, looks_like_mac, normal_ip, normal_mac
from vmtop.recording.spellings import LUN, Spellings
from vmtop.sample import names
from vmtop.sample.core import Reading, Sample
from vmtop.sample.wire.tree import SOURCES, Flattener, Tree

Rewrite = Callable[[Any], Any]

# Default names from the kernel, QEMU and libvirt, which reveal nothing about the owner.
_GENERIC = {
    names.LINK: re.compile(
        r"lo|(eth|en[ops]|bond|br|virbr|vmbr|tap|vnet|macvtap|vxlan|vlan|tun)\d+([.a-z]\d+)*"
        r"|fw(br|ln|pr)\d+[iop]\d+"
    ),
    names.DEVICE: re.compile(
        r"(sd|vd|xvd|hd|dasd)[a-z]{1,3}\d*|(nvme|dm-|md|loop|nbd|rbd|drbd|z?ram|sr|mmcblk|zd"
        r"|pmem|bcache)\d+([cnp]\d+)*"
    ),
    names.PROGRAM: re.compile(
        r"\(\w+\)|kworker|kswapd\d+|ksmd|khugepaged|kcompactd\d+|(ksoftirqd|migration)/\d+|worker"
        r"|CPU \d+/(KVM|TCG)|qemu-(kvm|system-\w+)|call_rcu|vhost-\d+|main loop|vCPU \d+|iothread"
        r"|kvm"  # Proxmox's QEMU.
        # Programs that carry I/O, which findings recognize by name.
        r"|qemu-storage-da|qemu-nbd|nbdkit|rbd-nbd|glusterfsd?|ceph-(osd|fuse)|md\d+_raid\d+"
        r"|kworker/u?\d+:\d+[-+](kcryptd|loop\d+|btrfs)|dmcrypt_write|z_(wr|rd)_(iss|int)"
    ),
    names.FILESYSTEM: re.compile(
        r"ext[234]|(x|btr|f2|j|reiser|bcache|z|tmp|ram|hugetlb|root|devtmp|squash|ero|ecrypt)fs"
        r"|nilfs2|vfat|exfat|ntfs3?|iso9660|overlay|[og]c?fs2|nfs4?|ceph(fs)?|cifs|smb3|9p"
        r"|lustre|gpfs|beegfs|virtiofs|fuse(blk)?"
        r"|(fuse\.)?(glusterfs|sshfs|ceph-fuse|mfs|juicefs|s3fs|rclone|mergerfs|fuse-overlayfs)"
    ),
    names.DRIVE: re.compile(
        r"(sd|vd|hd)[a-z]{1,2}|(drive-)?(virtio|ide|scsi|sata|floppy)(-disk)?\d+(-(hd|cd)?\d+)*"
    ),
}
_SUFFIXES = (".qcow2", ".raw", ".img", ".iso", ".vmdk", ".sock", ".qmp")
_SHARED: tuple[str, ...] = ("0.0.0.0", "::", "127.0.0.1", "::1", "migration")
_SHARED += ("00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff")
_EMBEDDED = re.compile(r"[0-9a-f]{6}|\..*\.")  # A part of a MAC, or an IPv4 address.
# A network disk keeps its protocol, which tells it from a file.
_PROTOCOL = re.compile(
    r"(rbd|nbd|iscsi|iser|gluster|nfs|ssh|sheepdog|https?|ftps?|nvme|pbs|vhost-user|vdpa|vfio"
    r"|null-co|null-aio|fat)(?=(\+\w+)?:)"
)
_NORMAL = {names.MAC: normal_mac, names.IP: normal_ip}


class Anonymizer:
    """Numbers aliases in order of first appearance, so an alias reveals nothing of its name."""

    def __init__(self) -> None:
        self._aliases: dict[str, dict[str, str]] = {}
        self._spellings = Spellings()
        self._flatten = Flattener()
        self._envelope = self._compile(inspect.type_info(Sample))
        self._reading = self._compile(inspect.type_info(Reading))
        self._data = {s.name: self._compile(inspect.type_info(s.data_type)) for s in SOURCES}
        self._last: dict[str, tuple[object, object]] = {}

    def tree(self, sample: Sample) -> Tree:
        """Sources and fields that this version does not know are left out."""
        known = {name: r for name, r in sample.sources.items() if name in self._data}
        tree = self._flatten(msgspec.structs.replace(sample, sources=known))
        data = {name: self._rewrite_data(name, r["data"]) for name, r in tree["sources"].items()}
        envelope: Tree = self._envelope(tree | {"sources": {}})
        return envelope | {
            "sources": {
                name: self._reading(reading | {"data": None}) | {"data": data[name]}
                for name, reading in tree["sources"].items()
            }
        }

    def _rewrite_data(self, name: str, flat: object) -> object:
        if name not in self._last or self._last[name][0] is not flat:
            self._last[name] = flat, None if flat is None else self._data[name](flat)
        return self._last[name][1]

    def _compile(self, kind: inspect.Type) -> Rewrite:
        match kind:
            case inspect.Metadata(extra={names.KIND: str(what)}):
                return functools.partial(self.alias, what)
            case inspect.Metadata():
                return self._compile(kind.type)
            case inspect.StrType():
                raise TypeError("a string in the schema does not say what it names")
            case inspect.UnionType():
                (inner,) = (self._compile(t) for t in kind.types if type(t) is not inspect.NoneType)
                return lambda value: None if value is None else inner(value)
            case inspect.DictType():
                key, item = self._compile(kind.key_type), self._compile(kind.value_type)
                return lambda value: {key(k): item(v) for k, v in value.items()}
            case inspect.CollectionType():
                item = self._compile(kind.item_type)
                return lambda value: [item(each) for each in value]
            case inspect.StructType():
                fields = {field.name: self._compile(field.type) for field in kind.fields}
                return lambda value: {name: fields[name](v) for name, v in value.items()}
            case inspect.IntType() | inspect.FloatType() | inspect.BoolType() | inspect.AnyType():
                return lambda value: value
        raise TypeError(f"the anonymizer does not know {kind}")

    def alias(self, what: str, name: str) -> str:
        if what == names.TEXT:
            return self.text(name)
        if what == names.POOL:  # The namespaces of a pool stay in it.
            return "/".join(self.alias(names.PATH, part) for part in name.split("/"))
        if what in _NORMAL:
            name = _NORMAL[what](name) or name
        if what == names.PLAIN or not name or name in _SHARED:
            return name
        if what == names.PATH and LUN.fullmatch(name):
            return name
        generic = what in _GENERIC and _GENERIC[what].fullmatch(name)
        if generic and not (what == names.LINK and _EMBEDDED.search(name)):
            return name
        known = self._aliases.setdefault(what, {})
        if name not in known:
            known[name] = _make_alias(what, name, len(known) + 1)
            if not (what in _NORMAL and _NORMAL[what](name)):  # An address is found by its shape.
                self._spellings.add(what, name, known[name])
        return known[name]

    def text(self, text: str) -> str:
        """Replace every name seen so far, and anything that looks like an address or a path."""
        if not text:
            return text
        pieces, position = list[str](), 0
        known, shape = self._spellings.search(text, 0), SHAPES.search(text)
        while known or shape:
            start = min(known.start if known else len(text), shape.start() if shape else len(text))
            end, new = known[1:] if known and known.start == start else (start + 1, None)
            # If a name and an address both start here, such as db and db:01:…, the longer wins.
            is_shape = shape and shape.start() == start and (new is None or shape.end() > end)
            if shape and is_shape and (alias := self._alias_of_match(shape)):
                end, new = shape.end(), alias
            pieces += text[position:start], new or text[start]
            position = end
            if known and known.start < position:
                known = self._spellings.search(text, position)
            if shape and shape.start() < position:
                shape = SHAPES.search(text, position)
        return "".join(pieces) + text[position:]

    def _alias_of_match(self, shape: re.Match[str]) -> str | None:
        """Return None for a match that is no identifier after all, such as a time of day."""
        word, what = shape[0], (shape.lastgroup or "").partition("_")[0]
        if shape.lastgroup == "mac_doubtful" and not looks_like_mac(shape):
            return self._aliases.get(names.MAC, {}).get(normal_mac(word) or "")
        if what == names.IP and not normal_ip(word):
            address, _, port = word.rpartition(":")
            if normal_ip(address):
                return f"{self.alias(names.IP, address)}:{port}"
            is_part = "ff:fe" in word.lower() or word.count(":") > 4  # Such as a MAC's EUI-64.
            return self.alias(names.ID, word.lower()) if is_part else None
        if word.startswith(("/proc/", "/sys/")):
            return "/".join(map(self.text, word.split("/")))
        return self.alias(what, word.lower() if what == names.ID else word)


def _make_alias(what: str, name: str, number: int) -> str:
    """Addresses keep their family, and whether they are multicast."""
    if what == names.MAC:
        group = name[1:2] in "13579bdf"
        return bytes([2 | group, *number.to_bytes(5)]).hex(":")
    if what == names.IP:
        if ":" in name:
            base = "ff05::db8:0:0" if name.startswith("ff") else "2001:db8::"
        else:
            base = "233.252.0.0" if re.match(r"2(2[4-9]|3\d)\.", name) else "198.18.0.0"
        return str(ipaddress.ip_address(base) + number)
    if what == names.PATH:
        suffix = next((each for each in _SUFFIXES if name.endswith(each)), "")
        if protocol := _PROTOCOL.match(name):
            return f"{protocol[0]}:anon/file{number}{suffix}"
        return f"{'/anon/' if '/' in name else 'anon-'}file{number}{suffix}"
    return f"anon-{what}{number}"

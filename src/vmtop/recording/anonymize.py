"""Replaces the names in samples. The schema says what each string is; see sample/names.py."""

import functools
import ipaddress
import os
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from vmtop.sample import names
from vmtop.sample.core import Reading, Sample
from vmtop.sample.tree import SOURCES, Flattener, Tree

Rewrite = Callable[[Any], Any]

# Names that the kernel, QEMU and libvirt give, which say nothing of the owner.
_GENERIC = {
    names.LINK: re.compile(
        r"lo|(eth|en[ops]|bond|br|virbr|vmbr|tap|vnet|macvtap|vxlan|vlan|tun)\d+([.a-z]\d+)*"
    ),
    names.DEVICE: re.compile(
        r"(sd|vd|xvd|hd|dasd)[a-z]{1,3}\d*|(nvme|dm-|md|loop|nbd|rbd|drbd|z?ram|sr|mmcblk|zd"
        r"|pmem|bcache)\d+([cnp]\d+)*"
    ),
    names.PROGRAM: re.compile(
        r"\(\w+\)|kworker|kswapd\d+|ksmd|khugepaged|kcompactd\d+|(ksoftirqd|migration)/\d+|worker"
        r"|CPU \d+/(KVM|TCG)|qemu-(kvm|system-\w+)|call_rcu|vhost-\d+|main loop|vCPU \d+|iothread"
        # Those that carry I/O, which a finding knows by name.
        r"|qemu-storage-da|qemu-nbd|nbdkit|rbd-nbd|glusterfsd?|ceph-(osd|fuse)|md\d+_raid\d+"
        r"|kworker/u?\d+:\d+[-+](kcryptd|loop\d+|btrfs)|dmcrypt_write|z_(wr|rd)_(iss|int)"
    ),
    names.DRIVE: re.compile(
        r"(sd|vd|hd)[a-z]{1,2}|(drive-)?(virtio|ide|scsi|sata|floppy)(-disk)?\d+(-(hd|cd)?\d+)*"
    ),
}
_SUFFIXES = (".qcow2", ".raw", ".img", ".iso", ".vmdk", ".sock", ".qmp")
_SHARED: tuple[str, ...] = ("0.0.0.0", "::", "127.0.0.1", "::1", "migration")
_SHARED += ("00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff")
_SHAPES = (
    r"(?P<mac>\b[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}\b)"
    r"|(?P<ip>\b\d{1,3}(?:\.\d{1,3}){3}\b|(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?![\w:]))"
    r"|(?P<id>\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b)"
    r"|(?P<path>(?<![\w/])/[^\s'\",;:]+)"
)


class Anonymizer:
    """Aliases are numbered in the order in which names are met, so they hold no trace of them."""

    def __init__(self) -> None:
        self._aliases: dict[str, dict[str, str]] = {}
        self._pattern: re.Pattern[str] | None = None
        self._spelled: dict[str, str] = {}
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
        if what == names.PLAIN or not name or name in _SHARED:
            return name
        if what in _GENERIC and _GENERIC[what].fullmatch(name):
            return name
        known = self._aliases.setdefault(what, {})
        if name not in known:
            known[name], self._pattern = _make_alias(what, name, len(known) + 1), None
        return known[name]

    def text(self, text: str) -> str:
        """In free text: every name met so far, and whatever looks like an address or a path."""
        return (self._pattern or self._learn()).sub(self._replace, text) if text else text

    def _learn(self) -> re.Pattern[str]:
        self._spelled = {}
        for what in sorted(self._aliases, key=lambda what: what == names.VM):
            for name, alias in (
                self._aliases[what].items() if what not in (names.MAC, names.IP) else ()
            ):
                short = name.partition(".")[0] if what == names.HOST else os.path.basename(name)
                self._spelled |= {short.lower() or name.lower(): alias, name.lower(): alias}
        words = "|".join(map(re.escape, sorted(self._spelled, key=len, reverse=True)))
        known = rf"(?P<known>(?<![^\W_])(?:{words})(?![^\W_]))|" if words else ""
        self._pattern = re.compile(known + _SHAPES, re.IGNORECASE)
        return self._pattern

    def _replace(self, match: re.Match[str]) -> str:
        word = match[0]
        if match.lastgroup == "known":
            return self._spelled.get(word.lower(), "anon")
        if match.lastgroup == names.MAC:
            return self.alias(names.MAC, word.lower().replace("-", ":"))
        if match.lastgroup == names.IP:
            try:
                word = str(ipaddress.ip_address(word))
            except ValueError:  # A time of day.
                return word
        if word.startswith(("/proc/", "/sys/")):
            return word
        return self.alias(match.lastgroup or names.ID, word)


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
        return f"{'/anon/' if '/' in name else 'anon-'}file{number}{suffix}"
    return f"anon-{what}{number}"

"""What a VM is called on screen. Names need not be unique: two tenants may each have a "web"."""

from collections.abc import Mapping, Sequence
from typing import Self

from vmtop.sample.vms import Vm


class VmLabel(str):
    """Text that no other VM of the host has: its name, with a suffix if another has that too.

    It carries the VM's key, so whatever names a VM can tell it from a program of the same name.
    """

    __slots__ = ("key", "name")
    key: str
    name: str

    def __new__(cls, text: str, key: str, name: str) -> Self:
        label = super().__new__(cls, text)
        label.key, label.name = key, name
        return label

    def __getnewargs__(self) -> tuple[str, str, str]:  # type: ignore[override]
        return str(self), self.key, self.name


def key_of(text: str | None) -> str | None:
    """The VM's key, or None if the text is not a VM's label."""
    return text.key if isinstance(text, VmLabel) else None


def name_of(text: str) -> str:
    """The name without a label's suffix."""
    return text.name if isinstance(text, VmLabel) else text


def identity(text: str) -> str:
    """The key of a VM, or the name of a program."""
    return key_of(text) or text


def label_vms(vms: Mapping[str, Vm]) -> dict[str, VmLabel]:
    """Labels by key: web if the name is unique, else the first unique one of web@PROJECT, web@ID
    and web@pid123."""
    by_name: dict[str, list[str]] = {}
    for key, vm in vms.items():
        by_name.setdefault(vm.name, []).append(key)
    taken, labels = set(by_name), dict[str, VmLabel]()
    for name, keys in by_name.items():
        texts = [name] if len(keys) == 1 else _told_apart(name, [vms[key] for key in keys], taken)
        taken.update(texts)
        labels |= {key: VmLabel(text, key, name) for key, text in zip(keys, texts, strict=True)}
    return labels


def _told_apart(name: str, namesakes: Sequence[Vm], taken: set[str]) -> list[str]:
    for suffixes in ([vm.project for vm in namesakes], [vm.id for vm in namesakes]):
        texts = [f"{name}@{suffix}" for suffix in suffixes if suffix]
        if len(set(texts) - taken) == len(namesakes):
            return texts
    texts = [f"{name}@pid{vm.pid}" for vm in namesakes]
    while not taken.isdisjoint(texts):  # Another VM has exactly that name.
        texts = [f"{text}+" for text in texts]
    return texts

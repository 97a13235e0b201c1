"""Makes recordings for the benchmarks. The baseline writes them, so that both can read them."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import baseline, hosts
from tests.support.core import VMTOP, Lab, run
from vmtop.recording.codec import Encoder
from vmtop.recording.files import FileRecording
from vmtop.recording.format import FILE_HEAD
from vmtop.recording.reader import Reader
from vmtop.sample.wire import patch
from vmtop.sample.wire.tree import Tree

WARM_UP_SAMPLES, SAMPLES = 15, 45  # BPF has been compiled after the former.


@functools.cache
def of_busy_host(files: Lab) -> dict[str, list[Tree]]:
    """The samples that this version and the baseline take of 100 QEMUs, 20 of them busy."""
    paths = {name: files.path(".vmtop") for name in ("vmtop", baseline.COMMIT)}
    with Lab() as lab:
        host = hosts.empty_host(lab)
        hosts.add_idle_guests(lab, host, 80)
        hosts.add_busy_guests(lab, host, 20, flood=False)
        for command, path in zip((VMTOP, baseline.vmtop()), paths.values(), strict=True):
            run(*host.prefix, *command, "record", path, "-n", WARM_UP_SAMPLES + SAMPLES)
    return {name: list(_trees(path))[-SAMPLES:] for name, path in paths.items()}


def _trees(path: Path) -> Iterator[Tree]:
    for entry in Reader(FileRecording(str(path))).read():
        yield {name: value for name, value in entry.tree.items() if name != "diagnosis"}


def continued(trees: list[Tree]) -> Iterator[Tree]:
    """The samples, and then ever more: each counter rises by its steps from before, in a cycle."""
    steps = [_rises(old, new) for old, new in itertools.pairwise(trees)]
    counters = _counters(trees)
    yield from trees
    tree = trees[-1]
    for step in itertools.cycle([_only(each, counters) for each in steps]):
        yield (tree := patch.apply(tree, step))


def _rises(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        before = old if isinstance(old, dict) else {}
        return {key: _rises(before.get(key), value) for key, value in new.items()}
    return new - old if type(old) is int and type(new) is int else 0


def _counters(values: list[Any]) -> Any:
    """Which numbers of the last tree have never fallen, and never been unknown once known."""
    if isinstance(values[-1], dict):
        nodes = [each for each in values if isinstance(each, dict)]
        return {key: _counters([n[key] for n in nodes if key in n]) for key in values[-1]}
    return all(type(each) is int for each in values) and values == sorted(values)


def _only(step: Any, counters: Any) -> Any:
    if isinstance(step, dict) and isinstance(counters, dict):
        found = ((key, _only(value, counters.get(key))) for key, value in step.items())
        return {key: value for key, value in found if value}
    return step if counters is True and type(step) is int else 0


def write(path: Path, trees: Iterable[Tree]) -> Path:
    encoder = Encoder()
    with open(path, "wb") as file:
        file.write(FILE_HEAD)
        file.writelines(encoder.encode(tree).pack() for tree in trees)
    return path


def with_churn(trees: list[Tree]) -> Iterator[Tree]:
    """A host of 10 VMs, one of which is replaced in each sample by one with a name of its own."""
    sources = trees[-1]["sources"]
    key, vm = next(iter(sources["vms"]["data"]["vms"].items()))
    process, running = sources["threads"]["data"]["vms"][key], dict[str, Tree]()
    for number, tree in enumerate(continued(trees)):
        name = f"runner-{number * 2654435761 % 2**32:08x}"
        drives = {"virtio0": {"file": f"/var/lib/libvirt/images/{name}.qcow2"}}
        new = {"pid": 1000 + number, "name": name, "drives": drives, "nics": {}, "images": {}}
        running = dict(list(running.items())[-9:]) | {f"{1000 + number}@{number}": vm | new}
        own = {name: tree["sources"][name] for name in ("host", "vms", "threads")}
        own["vms"] = own["vms"] | {"data": {"vms": running}}
        own["threads"] = own["threads"] | {"data": {"vms": dict.fromkeys(running, process)}}
        yield tree | {"sources": own}

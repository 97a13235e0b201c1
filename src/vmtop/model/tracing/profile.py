"""The tables of a profile."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from vmtop.sample.profile import Profile, Stack


class SymbolRow(Struct, gc=False):
    key: tuple[str, str]
    symbol: str
    side: str
    samples: int
    share_pct: float
    cumulative_pct: float
    inclusive_pct: float
    owner: str


class StackRow(Struct, gc=False):
    key: int
    stack: str
    samples: int


class LockRow(Struct, gc=False):
    key: tuple[str, str]
    site: str
    lock: str
    count: int
    mean_ms: float
    max_ms: float
    total_ms: float


class CallRow(Struct, gc=False):
    key: tuple[int, str]
    vm: str
    thread: str
    tid: int
    call: str
    count: int
    mean_ms: float
    max_ms: float
    total_ms: float


@dataclass
class Flame:
    name: str
    kernel: bool = False
    samples: int = 0
    children: dict[str, "Flame"] = field(default_factory=dict)


@dataclass
class ProfileTables:
    symbols: list[SymbolRow] = field(default_factory=list)
    stacks: list[StackRow] = field(default_factory=list)
    locks: list[LockRow] = field(default_factory=list)
    calls: list[CallRow] = field(default_factory=list)
    flame: Flame = field(default_factory=lambda: Flame("all"))


def _heads(stack: Stack) -> tuple[str, ...]:
    return (stack.program,) if stack.vm is None else (stack.vm, stack.program)


def _folded(stack: Stack) -> str:
    """The stack in flamegraph.pl's folded format, in which a kernel function ends in _[k]."""
    names = (*_heads(stack), *stack.user, *(f"{name}_[k]" for name in stack.kernel))
    return ";".join(name.replace(";", ":") for name in names)


def _symbols(stacks: tuple[Stack, ...]) -> list[SymbolRow]:
    own, inclusive = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    owners: dict[tuple[str, str], Counter[str]] = {}
    for stack in stacks:
        frames = [(name, "user") for name in stack.user] + [
            (name, "kernel") for name in stack.kernel
        ]
        frames = frames or [(stack.program, "none")]
        own[frames[-1]] += stack.samples
        owners.setdefault(frames[-1], Counter())[stack.vm or stack.program] += stack.samples
        inclusive.update(dict.fromkeys(frames, stack.samples))
    rows, seen, percent = [], 0, 100 / max(own.total(), 1)
    for key, samples in own.most_common():
        seen += samples
        shares = (samples * percent, seen * percent, inclusive[key] * percent)
        rows.append(SymbolRow(key, *key, samples, *shares, owners[key].most_common(1)[0][0]))
    return rows


def _flame(stacks: tuple[Stack, ...]) -> Flame:
    """Builds the flame graph, with the widest child first."""
    root = Flame("all")
    nodes = [root]
    for stack in stacks:
        node, names = root, (*_heads(stack), *stack.user, *stack.kernel)
        root.samples += stack.samples
        for depth, name in enumerate(names):
            if name not in node.children:
                node.children[name] = Flame(name, depth >= len(names) - len(stack.kernel))
                nodes.append(node.children[name])
            node = node.children[name]
            node.samples += stack.samples
    for node in nodes:
        node.children = dict(sorted(node.children.items(), key=lambda item: -item[1].samples))
    return root


def derive_profile(profile: Profile | None) -> ProfileTables:
    if profile is None:
        return ProfileTables()

    def times(count: int, total_ns: int, max_ns: int) -> tuple[int, float, float, float]:
        return count, total_ns / count / 1e6, max_ns / 1e6, total_ns / 1e6

    return ProfileTables(
        _symbols(profile.stacks),
        [StackRow(n, _folded(stack), stack.samples) for n, stack in enumerate(profile.stacks)],
        [
            LockRow((w.site, w.lock), w.site, w.lock, *times(w.count, w.total_ns, w.max_ns))
            for w in profile.locks or ()
        ],
        [
            CallRow(
                (c.tid, c.call),
                c.vm,
                c.thread,
                c.tid,
                c.call,
                *times(c.count, c.total_ns, c.max_ns),
            )
            for c in profile.calls
        ],
        _flame(profile.stacks),
    )

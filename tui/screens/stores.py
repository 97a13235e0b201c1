"""The Stores view: every store, and the health, VMs and members of the selected one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vmtop.fields.field import Row
from vmtop.fields.nfs import NFS_OPERATIONS
from vmtop.fields.stores import STORE_MEMBERS, STORE_USERS, STORES
from vmtop.fields.text import printable
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY
from vmtop.model.stores.topology import DiskKey
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES
from vmtop.tui.widgets.fact_list import Fact, fact_list, phrase
from vmtop.tui.widgets.lines import Block, Line, allocate, beside, fit, joined, shorten_middle
from vmtop.tui.widgets.table import CHROME, Pane

_FOR_SCRIPTS = ("measured_ios_per_s", "measured_bytes_per_s", "unmeasured_disks", "group", "key")
PANE = Pane("stores", "Stores", "disk", STORES, without=(*_FOR_SCRIPTS, "images", "detail"))
USERS_PANE = Pane("store-users", "VMs on it", "accent", STORE_USERS, without=("store", "store_key"))
MEMBERS_PANE = Pane(
    "store-members",
    "Members",
    "net",
    STORE_MEMBERS,
    without=("store", "store_key", "device", "address", "works"),
)
OPERATIONS_PANE = Pane("nfs", "NFS operations", "net", NFS_OPERATIONS, without=("store",))
_CHARTS = (("IOPS", "ios_per_s", "disk"), ("await", "await_ms", "disk"))
_TALL, _WIDE = 28, 150  # From these sizes, the facts get a box, and panes stand side by side.
_FACTS_HEIGHT, _MAX_SUMMARY = 7, 12
_RATE_OF = {
    "await_ms": "ios_per_s",
    "own_await_ms": "own_ios_per_s",
    "flush_await_ms": "flushes_per_s",
}


def health_of(store: StoreRow) -> Line:
    role = LEVEL_ROLES[STORES["health"].level(store)] or ("ok" if store.health else "")
    return [(printable(store.health or "health unknown"), f"{role} bold")]


def path_of(context: DrawContext, disk: DiskKey) -> Line:
    """The stores under a VM's disk, from the top down."""
    line: Line = []
    for store in context.frame.store_tables.under(disk):
        line += [
            (" → " * bool(line), "dim"),
            (printable(f"{store.kind} ") * (store.kind not in store.name), "dim"),
            (printable(store.name), "bold"),
        ]
        if store.health != HEALTHY:
            line += [(" ", ""), *health_of(store)]
    return line


def _known(store: StoreRow, *parts: tuple[str, str]) -> list[Line]:
    return [phrase(STORES, store, part) for part in parts if getattr(store, part[1]) is not None]


def _state(store: StoreRow) -> Line:
    return [*health_of(store), (printable(f": {store.detail}") if store.detail else "", "")]


def _activity(store: StoreRow) -> Line:
    parts = (("{}", "activity"), (" {}% done", "rebuilt_pct"), (" at {}/s", "rebuild_bytes_per_s"))
    return phrase(STORES, store, *parts) if store.activity else []


def _space(store: StoreRow) -> list[Line]:
    used = phrase(STORES, store, ("{}% used", "used_pct"), (" of {}", "size_bytes"))
    return [
        *([used] if store.used_pct is not None else _known(store, ("{}", "size_bytes"))),
        *_known(store, ("metadata {}%", "metadata_used_pct")),
        *filter(None, [_activity(store)]),
    ]


def _below(store: StoreRow, template: str) -> list[Line]:
    return _known(store, (template, "below"))


def _facts(store: StoreRow, width: int) -> list[Fact]:
    known = partial(_known, store)
    own = known(
        ("{} IOPS", "own_ios_per_s"),
        ("{}/s", "own_bytes_per_s"),
        ("await {}", "own_await_ms"),
        ("{} in flight", "in_flight"),
    )
    network = known(
        ("round trip {}", "rtt_ms"),
        ("queued {}", "queue_ms"),
        ("{} retransmits/s", "retransmits_per_s"),
        ("{} errors/s", "errors_per_s"),
    )
    parts = {
        "Space": _space(store),
        "All users": own,
        "Network": network,
        "On": _below(store, "{}"),
    }
    rest = [(label, joined(each, width - 12, ", ")) for label, each in parts.items() if each]
    return [("Health", _state(store)), *rest]


def _summary(context: DrawContext, store: StoreRow, width: int, height: int) -> Block:
    """One line on a short screen, and otherwise a box, with charts if there is room."""
    if height < _FACTS_HEIGHT:
        name = shorten_middle(printable(store.name), 24)
        state = [(f"  {name} ", "disk bold"), *_state(store)]
        return [fit(joined([state, *_space(store), *_below(store, "on {}")], width, ", "), width)]
    own = width // 2 if width >= _WIDE else width
    kind = printable(f" {store.kind} {store.layout or ''}".rstrip())
    title = [(printable(store.name), "disk bold"), (kind, "dim")]
    facts = fact_list(_facts(store, own - 2), own - 2)
    if own < width:
        charts = context.charts(STORES, store, _CHARTS, width - own, height)
        return beside(box(facts, own, height, title), charts)
    spare = height - len(facts) - 2
    charts = context.charts(STORES, store, _CHARTS, width, spare) if spare >= 5 else []
    return box(facts, width, height - len(charts), title) + charts


def _without_empty(pane: Pane, rows: Sequence[Row]) -> Pane:
    """Each kind has its own figures. A mean stays while the rate that it belongs to is known."""
    names = (field.id for field in pane.table.fields if field.priority)
    empty = [n for n in names if all(getattr(row, _RATE_OF.get(n, n)) is None for row in rows)]
    return replace(pane, without=(*pane.without, *empty))


def _parts(context: DrawContext, store: StoreRow) -> tuple[Pane, list[Row]]:
    """An NFS export has one server, and its operations say more."""
    if operations := [row for row in context.frame.nfs_operations if row.store_key == store.key]:
        return OPERATIONS_PANE, context.rows(OPERATIONS_PANE, operations, filtered=False)
    members = context.frame.store_tables.members_of(store)
    return _without_empty(MEMBERS_PANE, members), context.rows(MEMBERS_PANE, members, False)


def _urgency(store: StoreRow) -> tuple[int, float, int]:
    return -STORES["health"].level(store), -(store.measured_ios_per_s or 0), -store.vm_count


def draw(context: DrawContext, width: int, height: int) -> Block:
    """Stores that are not healthy come first, because one that has stalled does no I/O."""
    tables, minimum = context.frame.store_tables, CHROME + 1
    first = tuple(row.key for row in sorted(tables.rows, key=_urgency))
    rows, pane = context.ordered(PANE, tables.rows, first=first), _without_empty(PANE, tables.rows)
    store = context.pinned(PANE, rows)
    if store is None or height < 2 * minimum + 1:
        return context.table(pane, rows, width, height, ["No VM has a disk that is known."])
    users = context.rows(USERS_PANE, tables.users_of(store), filtered=False)
    parts_pane, members = _parts(context, store)
    side_by_side = bool(members) and width >= _WIDE
    stacked = bool(members) and not side_by_side
    longest = max(len(users), len(members) * side_by_side, 1)
    wanted = [CHROME + longest, CHROME + len(rows), (CHROME + len(members)) * stacked]
    between = min(max(height - sum(wanted), _FACTS_HEIGHT), _MAX_SUMMARY) if height >= _TALL else 1
    room = height - between
    middle, top, bottom = allocate(room, [minimum, minimum, minimum if stacked else room], wanted)
    left = width // 2 if side_by_side else width
    note = f"{store.unmeasured_disks} unmeasured, so no shares" * bool(store.unmeasured_disks)
    block = [*context.table(pane, rows, width, top, ()), *_summary(context, store, width, between)]
    vms = context.table(USERS_PANE, users, left, middle, ["No VM has a disk on it."], note)
    if side_by_side:
        return block + beside(vms, context.table(parts_pane, members, width - left, middle, ()))
    return block + vms + context.table(parts_pane, members, width, bottom, ())

"""The Stores view: every store, and the health, VMs and members of the selected one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from textual.app import ComposeResult

from vmtop.fields.field import Row
from vmtop.fields.nfs import NFS_OPERATIONS
from vmtop.fields.stores import STORE_MEMBERS, STORE_USERS, STORES
from vmtop.fields.text import printable
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY
from vmtop.model.stores.topology import DiskKey
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.charts import LEVEL_ROLES
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.fact_list import Fact, fact_list, phrase
from vmtop.tui.drawing.lines import Block, Line, beside, fit, joined, shorten_middle
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane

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
_WIDE = 150  # From this width, the charts stand beside the facts.
_FACTS_HEIGHT = 6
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


def _summary_height(context: DrawContext, _: int) -> int | None:
    return None if context.selected(PANE) else 0


def _summary(context: DrawContext, width: int, height: int) -> Block:
    """One line on a short screen, and otherwise a box, with charts if there is room."""
    if (store := context.selected(PANE)) is None:
        return []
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


def _urgency(store: StoreRow) -> tuple[int, float, int]:
    return -STORES["health"].level(store), -(store.measured_ios_per_s or 0), -store.vm_count


def compose() -> ComposeResult:
    yield TablePane(PANE, _stores, "fit")
    yield Picture(_summary, _summary_height, "store-summary")
    yield TablePane(USERS_PANE, _users, "fit")
    yield TablePane(MEMBERS_PANE, _members, "fit optional")
    yield TablePane(OPERATIONS_PANE, _operations, "fit optional")


def _stores(context: DrawContext) -> Listing:
    """Stores that are not healthy come first, because one that has stalled does no I/O."""
    stores = context.frame.stores
    rows = context.ordered(
        PANE, stores, first=tuple(row.key for row in sorted(stores, key=_urgency))
    )
    return Listing(rows, ["No VM has a disk that is known."], pane=_without_empty(PANE, stores))


def _users(context: DrawContext) -> Listing:
    if (store := context.pinned(PANE)) is None:
        return Listing(())
    rows = context.rows(USERS_PANE, context.frame.store_tables.users_of(store), filtered=False)
    note = f"{store.unmeasured_disks} unmeasured, so no shares" * bool(store.unmeasured_disks)
    return Listing(rows, ["No VM has a disk on it."], note)


def _operations(context: DrawContext) -> Listing:
    store = context.selected(PANE)
    rows = [row for row in context.frame.nfs_operations if store and row.store_key == store.key]
    return Listing(context.rows(OPERATIONS_PANE, rows, filtered=False))


def _members(context: DrawContext) -> Listing:
    """An NFS export has one server, and its operations say more."""
    if (store := context.selected(PANE)) is None or _operations(context).rows:
        return Listing(())
    rows = context.rows(MEMBERS_PANE, context.frame.store_tables.members_of(store), filtered=False)
    return Listing(rows, pane=_without_empty(MEMBERS_PANE, rows))

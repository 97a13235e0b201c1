"""Events for links, bonds, addresses, routes and the fdb between two samples."""

from collections.abc import Iterator

from vmtop.model.events import INFO, ROUTINE, WARNING, EventRow, changed, pairs
from vmtop.model.net.fdb import is_own_address
from vmtop.model.net.index import LinkIndex
from vmtop.model.net.routes import route_row
from vmtop.sample.core import Sample
from vmtop.sample.net import BONDS, FDB, FLOOD, LINKS, ROUTES, VSWITCHD, Bond, FdbEntry, Route

MAX_EACH = 10  # More events of one kind in an interval are summarized.


def net_events(old: Sample, new: Sample) -> Iterator[EventRow]:
    if bonds := changed(BONDS, old, new):
        yield from _bonds(bonds[0].bonds, bonds[1].bonds)
    if vswitchd := changed(VSWITCHD, old, new):
        yield from _bonds(vswitchd[0].bonds, vswitchd[1].bonds)
    links, routes, fdb = changed(LINKS, old, new), changed(ROUTES, old, new), changed(FDB, old, new)
    if not (links or routes or fdb):
        return
    known = (data.links for sample in (old, new) if (data := sample.reading(LINKS).data))
    index = LinkIndex({number: link for each in known for number, link in each.items()})
    for _, was, now in pairs(links[0].links, links[1].links) if links else ():
        if was and not now:
            yield EventRow("link", f"Link {was.name} was removed")
        elif now and not was:
            yield EventRow("link", f"Link {now.name} was added")
        elif was and now and was != now:
            if was.state != now.state:
                text = f"Link {now.name} went from {was.state} to {now.state}"
                yield EventRow("link", text, WARNING if was.state == "up" else INFO)
            if was.mtu != now.mtu:
                yield EventRow("link", f"Link {now.name} went from MTU {was.mtu} to {now.mtu}")
            if was.master != now.master:
                text = (
                    f"{'joined' if now.master else 'left'} {index.name(now.master or was.master)}"
                )
                yield EventRow("link", f"Link {now.name} {text}")
    if routes:
        for verb, severity, a, b in (("removed", WARNING, *routes), ("added", INFO, *routes[::-1])):
            kept = set(b.addresses)
            texts = [
                f"Address {each.address}/{each.length} on {index.name(each.link)} was {verb}"
                for each in a.addresses
                if each not in kept
            ]
            yield from _some("address", texts, f"addresses were {verb}", severity)
            if a.routes is not None and b.routes is not None:
                others = set(b.routes)
                texts = [f"{_route(r, index)} was {verb}" for r in a.routes if r not in others]
                yield from _some("route", texts, f"routes were {verb}", severity)
    if fdb:
        yield from _fdb(fdb[0].entries, fdb[1].entries, index)


def _bonds(old: dict[str, Bond], new: dict[str, Bond]) -> Iterator[EventRow]:
    for name, was, now in pairs(old, new):
        if not (was and now):
            continue
        for slave, before, after in pairs(was.slaves, now.slaves):
            if before and after and before.up != after.up:
                text = f"Slave {slave} of bond {name} {'recovered' if after.up else 'failed'}"
                yield EventRow("link", text, INFO if after.up else WARNING)
        if now.mode == "active-backup" and now.active and now.active != was.active:
            yield EventRow("link", f"Bond {name} switched to {now.active}")


def _some(kind: str, texts: list[str], many: str, severity: str) -> list[EventRow]:
    texts = texts if len(texts) <= MAX_EACH else [f"{len(texts):,} {many}, such as: {texts[0]}"]
    return [EventRow(kind, text, severity) for text in texts]


def _route(route: Route, links: LinkIndex) -> str:
    row = route_row(route, links)
    parts = (
        ("via", row.gateway),
        ("on", row.device),
        ("in table", row.route_table != "main" and row.route_table),
    )
    return " ".join(
        [f"Route {row.destination}", *(f"{word} {what}" for word, what in parts if what)]
    )


def _fdb(
    old: dict[int, FdbEntry], new: dict[int, FdbEntry], links: LinkIndex
) -> Iterator[EventRow]:
    def place(link: int | None, remote: str | None) -> str:
        return f"{remote} on {links.name(link)}" if remote else str(links.name(link))

    def sort_of(entry: FdbEntry) -> tuple[object, ...]:
        return entry.mac, entry.master, entry.vlan, entry.source_vni

    gone = {sort_of(e): e for key, e in old.items() if key not in new and e.mac != FLOOD}
    added, moved = [], []
    for key, now in new.items():
        was = old.get(key) or gone.pop(sort_of(now), None)
        if was is None and not is_own_address(now):
            added.append(f"{now.mac} was added at {place(now.link, now.remote)}")
        elif was and (times := now.moves - was.moves) > 0:
            way = f"from {place(now.last_link, now.last_remote)} to {place(now.link, now.remote)}"
            moved.append(f"{now.mac} moved {f'{times} times, last ' if times > 1 else ''}{way}")
    floods = (e for key, e in old.items() if key not in new and e.mac == FLOOD)
    removed = [
        f"{e.mac} was removed from {place(e.link, e.remote)}"
        for e in (*gone.values(), *floods)
        if not is_own_address(e)
    ]
    yield from _some("fdb-moved", moved, "MACs moved", INFO)
    yield from _some("fdb-added", added, "entries were added", ROUTINE)
    yield from _some("fdb-removed", removed, "entries were removed", ROUTINE)

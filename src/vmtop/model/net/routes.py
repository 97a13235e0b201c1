"""The host's routes."""

from msgspec import Struct

from vmtop.model.net.index import LinkIndex
from vmtop.sample.net import Route, Routes

_TABLES = {253: "default", 254: "main"}


class RouteRow(Struct, gc=False):
    key: Route
    destination: str
    gateway: str | None
    device: str | None
    kind: str
    route_table: str
    metric: int


def route_row(route: Route, links: LinkIndex) -> RouteRow:
    return RouteRow(
        key=route,
        destination=f"{route.prefix}/{route.length}",
        gateway=", ".join(route.gateways) or None,
        device=links.name(route.link),
        kind=route.kind,
        route_table=_TABLES.get(route.table, str(route.table)),
        metric=route.metric,
    )


def derive_routes(routes: Routes | None, links: LinkIndex) -> list[RouteRow]:
    return [route_row(route, links) for route in (routes.routes if routes else None) or ()]

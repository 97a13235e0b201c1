"""A disk's block nodes: filters, then a format, and at the bottom the driver that stores the data.

A node's child is given by its name, as nested options, or as a file name that holds options.
"""

from collections.abc import Iterable, Mapping

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline.locations import PROTOCOL_DRIVERS, Location, locate
from vmtop.collectors.vms.cmdline.options import Option, options_under, parse_count, parse_option
from vmtop.sample.vms import IoLimits

MAX_LAYERS = 16
# Nodes that pass the guest's data on unchanged. alloc-track and zeroinit are Proxmox's.
FILTERS = {"throttle", "copy-on-read", "copy-before-write", "backup-top", "preallocate", "compress"}
FILTERS |= {"mirror_top", "commit_top", "replication", "quorum", "alloc-track", "zeroinit"}
FILTERS |= {"blkdebug", "blkverify", "blkreplay", "blklogwrites"}
_CHILD_KEYS = {
    "blkdebug": "image",
    "blkreplay": "image",
    "blkverify": "test",
    "quorum": "children.0",
}
_LIMITS = {
    f"{prefix}{unit}": (f"{unit}-{side}", f"{unit}{short}")
    for unit in ("iops", "bps")
    for prefix, side, short in (
        ("", "total", ""),
        ("read_", "read", "_rd"),
        ("write_", "write", "_wr"),
    )
}


def _expanded(node: Option) -> Option:
    """Replaces a file name that stands for further nodes with their options."""
    protocol, _, rest = node.get("filename", "").partition(":")
    if protocol == "json" and rest.lstrip().startswith("{"):
        inner = parse_option(rest.lstrip())
    elif protocol in ("blkdebug", "blkverify"):
        inner = {"driver": protocol, _CHILD_KEYS[protocol]: rest.partition(":")[2]}
    elif protocol == "zeroinit":
        inner = {"driver": protocol, "file": rest}
    else:
        return node
    return inner | {key: value for key, value in node.items() if key != "filename"}


def layers_of(top: Option, named: Mapping[str, Option]) -> list[Option]:
    """The nodes through which the guest's writes pass, from the top down."""
    layers = [_expanded(top)]
    while len(layers) < MAX_LAYERS:
        key = _CHILD_KEYS.get(layers[-1].get("driver", ""), "file")
        name, child = layers[-1].get(key), options_under(layers[-1], key)
        if name:
            child = named.get(name) or child | {"filename": name}
        if not child:
            break
        layers.append(_expanded(child))
    return layers


def layers_in(file_name: str) -> list[Option]:
    """For a file name in a QMP reply, which is json:{...} unless a plain name says it all."""
    return layers_of({"filename": file_name}, {})


def locate_image(file_name: str) -> Location:
    return locate(layers_in(file_name)[-1])


def lowest_setting(layers: list[Option], key: str) -> str | None:
    """A nested node inherits its parent's cache flags, and the lowest node acts on them."""
    return next((layer[key] for layer in reversed(layers) if key in layer), None)


def format_of(layers: list[Option]) -> str | None:
    """Returns None if QEMU is left to probe the format."""
    for layer in layers:
        driver = layer.get("format") or layer.get("driver")
        if driver is None and "filename" in layer:
            return None
        if driver and driver not in FILTERS:
            return image_format(driver)
    return None


def image_format(driver: str) -> str:
    """A driver with no format above it, such as file or rbd, holds a raw image."""
    return "raw" if driver in PROTOCOL_DRIVERS else as_text(driver)


def image_node_of(layers: list[Option]) -> str | None:
    """The name of the first node that is no filter. A snapshot or a mirror replaces that node."""
    images = (each for each in layers if (each.get("format") or each.get("driver")) not in FILTERS)
    return next(images, {}).get("node-name")


def throttle_groups_of(layers: list[Option]) -> tuple[str, ...]:
    return tuple(layer["throttle-group"] for layer in layers if "throttle-group" in layer)


def limits_of(option: Option) -> IoLimits:
    """For the options of a -drive or of a throttle group."""
    limits = {}
    for name, (long, short) in _LIMITS.items():
        keys = (f"throttling.{long}", f"limits.{long}", f"x-{long}", short)
        if limit := parse_count(next((option[key] for key in keys if key in option), "")):
            limits[name] = limit
    return limits


def tightest(limits: Iterable[IoLimits]) -> IoLimits:
    """A request passes each of a disk's throttles, so the lowest limit of a kind applies."""
    lowest: IoLimits = {}
    for each in limits:
        lowest |= {kind: min(limit, lowest.get(kind, limit)) for kind, limit in each.items()}
    return lowest

"""Where a disk's data is: a path on the host, or an image that QEMU's own driver reaches.

A command line, libvirt and QMP spell one image in different ways, and all of them get the same
name here. Names are built from chosen parts, so that no credential gets into one.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline.options import Option, options_under
from vmtop.sample.vms import Remote, Server

MAX_SERVERS = 32
FILE_DRIVERS = ("file", "host_device", "host_cdrom", "io_uring", "nvme-io_uring")
_URL_PROTOCOLS = ("http", "https", "ftp", "ftps")
# The drivers that store data themselves, as opposed to formats and filters.
PROTOCOL_DRIVERS = {*FILE_DRIVERS, *_URL_PROTOCOLS, "rbd", "nbd", "iscsi", "iser", "gluster", "nfs"}
PROTOCOL_DRIVERS |= {"ssh", "sheepdog", "vxhs", "pbs", "nvme", "vvfat", "null-co", "null-aio"}
PROTOCOL_DRIVERS |= {"virtio-blk-vhost-user", "virtio-blk-vhost-vdpa", "virtio-blk-vfio-pci"}
_DEFAULT_PORTS = {"nbd": 10809, "iscsi": 3260, "iser": 3260, "gluster": 24007, "ssh": 22}
_DEFAULT_PORTS |= {"http": 80, "https": 443, "ftp": 21, "ftps": 990, "pbs": 8007}
_PROTOCOL = re.compile(r"([a-z][a-z0-9_+-]*):(.*)", re.DOTALL)
_ENDPOINT = re.compile(r"(?:\[([\w:.%-]+)\]|([\w.-]*))(?::([0-9]{0,5}))?")
_URI = re.compile(r"//([^/?#]*)([^?#]*)\??([^#]*).*", re.DOTALL)
_RBD_PART = re.compile(r"(?:\\.|[^\\:])+", re.DOTALL)
_MONITOR = re.compile(r"(?:v[12]:|any:)?(\[[0-9a-fA-F:.]+\](?::\d+)?|[\w.:-]+)(?:/\d+)?")


class Location(NamedTuple):
    file: str | None = None
    remote: Remote | None = None
    is_file: bool = False  # Or a block device of the host.


def server_at(host: str | None, port: str | None = None, socket: str | None = None) -> Server:
    if socket:
        return Server(socket=as_text(socket))
    number = int(port) if port and re.fullmatch(r"[0-9]{1,5}", port) else None
    return Server(as_text((host or "").strip("[]")) or None, number or None)


def _endpoint(text: str) -> Server | None:
    """Parses HOST[:PORT]. Returns None for anything else, which may be a part of a password."""
    if match := _ENDPOINT.fullmatch(text):
        return server_at(match[1] or match[2], match[3])
    return server_at(text) if re.fullmatch(r"[0-9a-fA-F]*(:[0-9a-fA-F.]*){2,7}", text) else None


def locate_remote(
    protocol: str,
    servers: Iterable[Server | None] = (),
    pool: str | None = None,
    image: str | None = None,
) -> Location:
    default = _DEFAULT_PORTS.get(protocol)
    known = [
        Server(each.host, each.port or default) if each.host else each
        for each in servers
        if each and (each.host or each.socket)
    ]
    remote = Remote(
        as_text(protocol),
        tuple(dict.fromkeys(known))[:MAX_SERVERS],
        as_text(pool or "") or None,
        as_text(image or "") or None,
    )
    return Location(_name_of(remote), remote)


def _name_of(remote: Remote) -> str:
    """QEMU's URI for the image, without a default port."""
    path = "/".join(filter(None, (remote.pool, remote.image)))
    if remote.protocol == "nvme":
        return f"nvme://{path}"
    if remote.protocol == "rbd" or not remote.servers:
        return f"{remote.protocol}:{path}"
    first, path = remote.servers[0], path and f"/{path.removeprefix('/')}"
    if remote.protocol == "vhost-user":
        return f"vhost-user:{first.socket}"
    if first.host is None:
        return f"{remote.protocol}+unix://{path}?socket={first.socket}"
    host = f"[{first.host}]" if ":" in first.host else first.host
    port = "" if first.port == _DEFAULT_PORTS.get(remote.protocol) else f":{first.port}"
    return f"{remote.protocol}://{host}{port}{path}"


def locate_path(protocol: str, servers: Iterable[Server | None], path: str) -> Location:
    """For an image that is named by one string, as in a URI or in libvirt's XML."""
    if protocol == "rbd":
        # Old libvirt domains have Ceph's options, and so perhaps a key, after the image's name.
        name, at, snapshot = re.split(r":[\w -]+=", path)[0].partition("@")
        pool, _, image = name.rpartition("/")
        return locate_remote(protocol, servers, pool, image + at + snapshot)
    if protocol in ("iscsi", "iser", "gluster"):
        pool, _, image = path.lstrip("/").partition("/")
        return locate_remote(protocol, servers, pool, image or ("0" * (protocol != "gluster")))
    if protocol in _URL_PROTOCOLS:
        path = re.split(r"[?#;]", path)[0]  # What follows may be a signature or a session.
    if protocol in (*_URL_PROTOCOLS, "nfs", "ssh"):
        path = path and f"/{path.lstrip('/')}"
    return locate_remote(protocol, servers, image=path)


def _locate_uri(protocol: str, text: str) -> Location:
    if protocol in ("iscsi", "iser"):  # libiscsi allows a slash in the password.
        text = "//" + text[2:].partition("?")[0].rpartition("@")[2]
    match = _URI.fullmatch(text)
    server = match and _endpoint(match[1].rpartition("@")[2])
    if match is None or server is None:
        return locate_remote(protocol)
    if socket := protocol in ("nbd", "gluster") and parse_qs(match[3]).get("socket"):
        server = server_at(None, socket=socket[0])
    elif protocol == "gluster" and not server.host:
        server = Server("localhost")
    return locate_path(protocol, [server], unquote(match[2], errors="backslashreplace")[1:])


def _monitors(text: str) -> Iterator[Server | None]:
    """Parses Ceph's mon_host, in which brackets hold an IPv6 address or a monitor's addresses."""
    return (_endpoint(match[1]) for match in _MONITOR.finditer(text))


def _locate_rbd(text: str) -> Location:
    """Parses POOL[/NAMESPACE]/IMAGE[@SNAPSHOT][:KEY=VALUE]..., with backslashes as escapes."""
    path, *pairs = [re.sub(r"\\(.)", r"\1", part) for part in _RBD_PART.findall(text)] or [""]
    settings = {re.sub("[ -]", "_", k): v for k, _, v in (pair.partition("=") for pair in pairs)}
    return locate_path("rbd", _monitors(settings.get("mon_host", "")), path)


def _locate_nbd(text: str) -> Location:
    """Parses HOST:PORT or unix:PATH, with an optional :exportname=NAME."""
    address, _, export = text.partition(":exportname=")
    if address.startswith("unix:"):
        return locate_remote("nbd", [server_at(None, socket=address[5:])], image=export)
    return locate_remote("nbd", [_endpoint(address.partition(",")[0])], image=export)


def _locate_file_name(name: str) -> Location:
    match = _PROTOCOL.fullmatch(name)
    if match is None:
        return Location(as_text(name), is_file=True) if name else Location()
    protocol, rest = match[1].partition("+")[0], match[2]
    if protocol in FILE_DRIVERS:
        return Location(as_text(rest) or None, is_file=True)
    if protocol == "rbd":
        return _locate_rbd(rest)
    if protocol == "nvme":
        device, _, namespace = rest.lstrip("/").partition("/")
        return locate_remote("nvme", (), device, namespace or "1")
    if protocol == "fat":
        return Location(as_text(f"fat:{rest.rpartition(':')[2]}"))
    if protocol.startswith("null-"):
        return Location(f"{protocol}://")
    if rest.startswith("//"):
        return _locate_uri(protocol, rest)
    # An unknown protocol may keep a credential anywhere in the name.
    return _locate_nbd(rest) if protocol == "nbd" else Location(f"{protocol}:")


def _servers(node: Option) -> list[Server]:
    """A driver takes a list of servers, one server, or a host and a port of its own."""
    prefixes = dict.fromkeys(key.rpartition(".")[0] for key in node if key.startswith("server."))
    # QMP gives the keys in any order.
    in_order = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))[:MAX_SERVERS]
    return [
        server_at(each.get("host"), each.get("port"), each.get("path") or each.get("socket"))
        for each in (options_under(node, prefix) for prefix in in_order)
    ] or [server_at(node.get("host"), node.get("port"))]


def _locate_pbs(node: Option) -> Location:
    """A Proxmox backup. Its repository is [[USER@]HOST[:PORT]:]DATASTORE."""
    address, _, datastore = node.get("repository", "").rpartition("@")[2].rpartition(":")
    pool = "/".join(filter(None, (datastore, node.get("namespace"))))
    image = "/".join(filter(None, (node.get("snapshot"), node.get("archive"))))
    return locate_remote("pbs", [_endpoint(address or "localhost")], pool, image)


def locate(node: Option) -> Location:
    """`node` holds the options of the lowest block node of a disk."""
    driver, get = node.get("driver", ""), node.get
    if driver in FILE_DRIVERS:
        path = (get("filename") or get("path", "")).removeprefix(f"{driver}:")
        return Location(as_text(path) or None, is_file=True)
    if name := get("filename") or get("url"):
        return _locate_file_name(name)
    match driver:
        case "rbd":
            image = "@".join(filter(None, (get("image"), get("snapshot"))))
            path = "/".join(filter(None, (get("pool"), get("namespace"), image)))
            return locate_path("rbd", _servers(node), path)
        case "nbd":
            servers = [*_servers(node), server_at(None, socket=get("path"))]
            return locate_remote("nbd", servers, image=get("export"))
        case "iscsi" | "iser":
            protocol = "iser" if get("transport") == "iser" else driver
            portal = _endpoint(get("portal", "").partition(",")[0])
            return locate_remote(protocol, [portal], get("target"), get("lun", "0"))
        case "gluster":
            return locate_remote(driver, _servers(node), get("volume"), get("path", "").lstrip("/"))
        case "nfs" | "ssh":
            return locate_path(driver, _servers(node), get("path", ""))
        case "nvme":
            return locate_remote("nvme", (), get("device"), get("namespace", "1"))
        case "virtio-blk-vhost-user":
            return locate_remote("vhost-user", [server_at(None, socket=get("path"))])
        case "virtio-blk-vhost-vdpa" | "virtio-blk-vfio-pci":
            return locate_remote("vdpa" if "vdpa" in driver else "vfio", (), get("path"))
        case "pbs":
            return _locate_pbs(node)
        case "vvfat":
            return Location(as_text(f"fat:{get('dir', '')}"))
        case "null-co" | "null-aio":
            return Location(f"{driver}://")
        case _ if driver and any(key.startswith("server.") for key in node):
            return locate_remote(driver, _servers(node), image=get("vdi") or get("vdisk-id"))
    return Location()

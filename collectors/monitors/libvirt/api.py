"""The few calls of libvirt.so.0 that vmtop needs. libvirt-python would need a compiler."""

import contextlib
import ctypes
import functools
import urllib.parse
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import Any

STATE, BALLOON, VCPU = 1 << 0, 1 << 2, 1 << 3
BLOCK = 1 << 5  # QEMU looks up the size of each image, and waits for its storage.
ALL_DISKS = ""
_INTERNAL_SNAPSHOTS = 1 << 8
_MAX_DISKS = _MAX_SNAPSHOTS = 256
_BLOCK_COUNTERS = 8
_NOWAIT = 1 << 29  # Do not queue behind another job on the domain.

Stats = dict[str, int | str]


class LibvirtError(Exception):
    pass


class _Value(ctypes.Union):
    _fields_ = (
        ("int", c_int),
        ("uint", c_uint),
        ("llong", ctypes.c_longlong),
        ("ullong", ctypes.c_ulonglong),
        ("string", c_char_p),
    )


class _Parameter(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 80), ("type", c_int), ("value", _Value))


class _Record(ctypes.Structure):
    _fields_ = (("domain", c_void_p), ("parameters", POINTER(_Parameter)), ("count", c_int))


class BlockJob(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("mib_per_s", ctypes.c_ulong),
        ("done", ctypes.c_ulonglong),
        ("end", ctypes.c_ulonglong),
    )


class _DiskError(ctypes.Structure):
    _fields_ = (("disk", c_void_p), ("error", c_int))


_Records = POINTER(POINTER(_Record))
_MEMBERS = {1: "int", 2: "uint", 3: "llong", 4: "ullong", 7: "string"}
SIGNATURES = {
    "virConnectOpenReadOnly": (c_void_p, c_char_p),
    "virConnectIsAlive": (c_int, c_void_p),
    "virConnectClose": (c_int, c_void_p),
    "virDomainLookupByUUIDString": (c_void_p, c_void_p, c_char_p),
    "virDomainFree": (c_int, c_void_p),
    "virDomainBlockStatsFlags": (c_int, c_void_p, c_char_p, c_void_p, c_void_p, c_uint),
    "virDomainGetXMLDesc": (c_void_p, c_void_p, c_uint),
    "virDomainGetBlockJobInfo": (c_int, c_void_p, c_char_p, POINTER(BlockJob), c_uint),
    "virDomainGetDiskErrors": (c_int, c_void_p, POINTER(_DiskError), c_uint, c_uint),
    "virDomainGetJobStats": (c_int, c_void_p, c_void_p, c_void_p, c_void_p, c_uint),
    "virDomainSnapshotListNames": (c_int, c_void_p, POINTER(c_void_p), c_int, c_uint),
    "virTypedParamsFree": (None, c_void_p, c_int),
    "virDomainListGetStats": (c_int, POINTER(c_void_p), c_uint, POINTER(_Records), c_uint),
    "virDomainStatsRecordListFree": (None, _Records),
    "virGetLastErrorMessage": (c_char_p,),
    "free": (None, c_void_p),
}
_IGNORE_ERRORS = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda _data, _error: None)


@functools.cache
def _library() -> ctypes.CDLL:
    """Raises OSError where libvirt is not installed."""
    library = ctypes.CDLL("libvirt.so.0")
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.virInitialize()
    library.virSetErrorFunc(None, _IGNORE_ERRORS)
    return library


def _last_error() -> LibvirtError:
    return LibvirtError(_library().virGetLastErrorMessage().decode(errors="replace"))


def _checked(result: int) -> int:
    if result < 0:
        raise _last_error()
    return result


def _copy_and_free(text: Any) -> bytes:
    try:
        return ctypes.string_at(text)
    finally:
        _library().free(text)


class Domain:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def xml(self) -> bytes:
        text = _library().virDomainGetXMLDesc(self._handle, 0)
        if not text:
            raise _last_error()
        return _copy_and_free(text)

    def block_stats(self, disk: str) -> Stats:
        """Returns only counters. Unlike stats(BLOCK), this call does not access the image."""
        parameters, count = (_Parameter * _BLOCK_COUNTERS)(), c_int(_BLOCK_COUNTERS)
        function = _library().virDomainBlockStatsFlags
        _checked(function(self._handle, disk.encode(), parameters, ctypes.byref(count), 0))
        return dict(_parameters(_Record(None, parameters, count)))

    def job_stats(self) -> Stats:
        kind, parameters, count = c_int(), POINTER(_Parameter)(), c_int()
        outputs = map(ctypes.byref, (kind, parameters, count))
        _checked(_library().virDomainGetJobStats(self._handle, *outputs, 0))
        try:
            return dict(_parameters(_Record(None, parameters, count)))
        finally:
            _library().virTypedParamsFree(parameters, count)

    def block_job(self, disk: str) -> BlockJob | None:
        job = BlockJob()
        found = _library().virDomainGetBlockJobInfo(
            self._handle, disk.encode(), ctypes.byref(job), 0
        )
        return job if _checked(found) else None

    def disk_errors(self) -> dict[str, int]:
        """Waits for the storage of each image."""
        errors = (_DiskError * _MAX_DISKS)()
        count = _checked(_library().virDomainGetDiskErrors(self._handle, errors, _MAX_DISKS, 0))
        return {
            _copy_and_free(each.disk).decode(errors="replace"): each.error
            for each in errors[:count]
        }

    def internal_snapshots(self) -> list[str]:
        names, function = (c_void_p * _MAX_SNAPSHOTS)(), _library().virDomainSnapshotListNames
        count = _checked(function(self._handle, names, _MAX_SNAPSHOTS, _INTERNAL_SNAPSHOTS))
        return sorted(_copy_and_free(name).decode(errors="replace") for name in names[:count])

    def stats(self, groups: int) -> Stats:
        domains, records = (c_void_p * 2)(self._handle, None), _Records()
        count = _library().virDomainListGetStats(domains, groups, ctypes.byref(records), _NOWAIT)
        _checked(count)
        try:
            return dict(_parameters(records[0].contents)) if count else {}
        finally:
            _library().virDomainStatsRecordListFree(records)


def _parameters(record: _Record) -> Iterator[tuple[str, int | str]]:
    for parameter in record.parameters[: record.count]:
        if member := _MEMBERS.get(parameter.type):
            value = getattr(parameter.value, member)
            text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            yield parameter.name.decode(), text


class Connection:
    """Every call blocks, forever if the daemon hangs. Threads may share a connection."""

    def __init__(self, socket_path: str) -> None:
        uri = f"qemu+unix:///system?socket={urllib.parse.quote(socket_path)}"
        self._handle = _library().virConnectOpenReadOnly(uri.encode())
        if not self._handle:
            raise _last_error()
        # Closing talks to the daemon, so it must not delay the agent's exit.
        weakref.finalize(self, _library().virConnectClose, self._handle).atexit = False

    def is_alive(self) -> bool:
        return bool(_library().virConnectIsAlive(self._handle) == 1)

    @contextlib.contextmanager
    def domain(self, uuid: str) -> Iterator[Domain]:
        handle = _library().virDomainLookupByUUIDString(self._handle, uuid.encode())
        if not handle:
            raise _last_error()
        try:
            yield Domain(handle)
        finally:
            _library().virDomainFree(handle)

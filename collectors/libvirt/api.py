"""The few calls of libvirt.so.0 that vmtop needs. libvirt-python would need a compiler."""

import contextlib
import ctypes
import functools
import urllib.parse
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p

STATE, VCPU, BLOCK = 1 << 0, 1 << 3, 1 << 5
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


_Records = POINTER(POINTER(_Record))
_MEMBERS = {1: "int", 2: "uint", 3: "llong", 4: "ullong", 7: "string"}
_SIGNATURES = {
    "virConnectOpenReadOnly": (c_void_p, c_char_p),
    "virConnectIsAlive": (c_int, c_void_p),
    "virConnectClose": (c_int, c_void_p),
    "virDomainLookupByUUIDString": (c_void_p, c_void_p, c_char_p),
    "virDomainFree": (c_int, c_void_p),
    "virDomainGetXMLDesc": (c_void_p, c_void_p, c_uint),
    "virDomainListGetStats": (c_int, POINTER(c_void_p), c_uint, POINTER(_Records), c_uint),
    "virDomainStatsRecordListFree": (None, _Records),
    "virGetLastErrorMessage": (c_char_p,),
    "free": (None, c_void_p),
}
_SILENCE = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(lambda _data, _error: None)


@functools.cache
def _library() -> ctypes.CDLL:
    """Raises OSError where libvirt is not installed."""
    library = ctypes.CDLL("libvirt.so.0")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.virInitialize()
    library.virSetErrorFunc(None, _SILENCE)
    return library


def _last_error() -> LibvirtError:
    return LibvirtError(_library().virGetLastErrorMessage().decode(errors="replace"))


class Domain:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def xml(self) -> bytes:
        text = _library().virDomainGetXMLDesc(self._handle, 0)
        if not text:
            raise _last_error()
        try:
            return ctypes.string_at(text)
        finally:
            _library().free(text)

    def stats(self, groups: int) -> Stats:
        domains, records = (c_void_p * 2)(self._handle, None), _Records()
        count = _library().virDomainListGetStats(domains, groups, ctypes.byref(records), _NOWAIT)
        if count < 0:
            raise _last_error()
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
    """Every call blocks, for ever if the daemon hangs. Threads may share a connection."""

    def __init__(self, socket_path: str) -> None:
        uri = f"qemu+unix:///system?socket={urllib.parse.quote(socket_path)}"
        self._handle = _library().virConnectOpenReadOnly(uri.encode())
        if not self._handle:
            raise _last_error()
        # Closing talks to the daemon, so it must not hold up our exit.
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

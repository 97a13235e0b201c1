"""The diagnosis's state as bytes, which recordings store so that a seek need not start over.

A checkpoint is a cache. One that is unreadable, or of another version, is ignored.
"""

import os

import msgspec
from msgspec.structs import replace

from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.frame import Frame

VERSION = 1  # Raise it when the state changes its meaning.


class _Checkpoint(msgspec.Struct):
    version: int
    vm_patterns: bytes
    state: msgspec.Raw


def _joined(vm_patterns: tuple[str, ...]) -> bytes:
    return b"\0".join(map(os.fsencode, vm_patterns))


def encode(frame: Frame) -> bytes:
    """The state before the frame, without its symptoms."""
    state = frame.state_before
    bare = {cause: replace(each, voters=()) for cause, each in state.episodes.items()}
    raw = msgspec.Raw(msgspec.msgpack.encode(replace(state, episodes=bare)))
    return msgspec.msgpack.encode(_Checkpoint(VERSION, _joined(frame.vm_patterns), raw))


def decode(data: object, vm_patterns: tuple[str, ...]) -> DiagnosisState | None:
    """A state that was made with --vm knows only those VMs, and serves only the same patterns."""
    if not isinstance(data, bytes):
        return None
    try:
        checkpoint = msgspec.msgpack.decode(data, type=_Checkpoint)
        if checkpoint.version != VERSION or checkpoint.vm_patterns not in (
            b"",
            _joined(vm_patterns),
        ):
            return None
        return msgspec.msgpack.decode(checkpoint.state, type=DiagnosisState)
    except (ValueError, RecursionError):
        return None


def adopt(own: DiagnosisState, frame: Frame) -> DiagnosisState:
    """Takes over the checkpoint that came with the frame, if any. Playing and seeking both do, so
    they agree even if the recording starts later than the diagnosis did."""
    if (stored := decode(frame.checkpoint, frame.vm_patterns)) is None:
        return own
    known = own.episodes if (own.run, own.seq) == (stored.run, stored.seq) else {}
    merged = {
        cause: replace(each, voters=known[cause].voters if cause in known else ())
        for cause, each in stored.episodes.items()
    }
    # With --vm, a cause may show that the whole host's diagnosis does not have.
    return replace(stored, episodes=(known if frame.vm_patterns else {}) | merged)

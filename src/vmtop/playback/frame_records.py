"""Turns frames into the records that hold their samples and mark their events."""

from vmtop.diagnosis import checkpoints
from vmtop.model.frame import Frame
from vmtop.recording.codec import Encoder
from vmtop.recording.format import CHECKPOINT, LEAD_IN, Record
from vmtop.recording.marks import encode_marks, make_mark
from vmtop.sample.wire.tree import Tree

CHECKPOINT_EVERY = 60  # Samples. Each file also starts with one.
_CHECKPOINT = "diagnosis"


def checkpoint_in(tree: Tree) -> object:
    return tree.get(_CHECKPOINT)


class FrameRecords:
    def __init__(self) -> None:
        self._encoder, self._since_checkpoint = Encoder(), CHECKPOINT_EVERY

    def checkpoint_next(self) -> None:
        self._since_checkpoint = CHECKPOINT_EVERY

    def time_of(self, tree: Tree) -> int:
        return self._encoder.time_of(tree)

    def write(
        self, tree: Tree, frame: Frame, *, key: bool = False, lead_in: bool = False
    ) -> list[Record]:
        flags = LEAD_IN * lead_in
        if frame.diagnosed and (key or self._since_checkpoint >= CHECKPOINT_EVERY):
            tree, self._since_checkpoint = tree | {_CHECKPOINT: checkpoints.encode(frame)}, 0
            flags |= CHECKPOINT
        elif _CHECKPOINT in tree:
            tree = {name: value for name, value in tree.items() if name != _CHECKPOINT}
        self._since_checkpoint += 1
        record = self._encoder.encode(tree, key=key, flags=flags)
        marks = [make_mark(e.kind, e.text, e.severity, e.vm, e.age_s) for e in frame.all_events]
        return [record, encode_marks(record.time_us, marks)] if marks and not lead_in else [record]

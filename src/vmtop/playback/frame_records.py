"""Turns frames into the records that hold their samples and mark their events."""

from vmtop.model.frame import Frame
from vmtop.recording.codec import Encoder
from vmtop.recording.format import LEAD_IN, Record
from vmtop.recording.marks import encode_marks, make_mark
from vmtop.sample.wire.tree import Tree


class FrameRecords:
    def __init__(self) -> None:
        self._encoder = Encoder()

    def time_of(self, tree: Tree) -> int:
        return self._encoder.time_of(tree)

    def write(
        self, tree: Tree, frame: Frame, *, key: bool = False, lead_in: bool = False
    ) -> list[Record]:
        record = self._encoder.encode(tree, key=key, flags=LEAD_IN if lead_in else 0)
        marks = [make_mark(e.kind, e.text, e.severity, e.vm) for e in frame.all_events]
        return [record, encode_marks(record.time_us, marks)] if marks and not lead_in else [record]

"""`vmtop cut`: writes a part of a recording as a new file, optionally anonymized."""

from typing import IO

from msgspec.structs import replace

from vmtop.diagnosis import findings
from vmtop.errors import VmtopError
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.frame import Model
from vmtop.model.memo import Memo
from vmtop.model.net.underlays import Underlays
from vmtop.playback.frame_records import FrameRecords
from vmtop.playback.playback import warm_up_from
from vmtop.playback.replay import Excerpt
from vmtop.recording.anonymize import Anonymizer
from vmtop.recording.format import FILE_HEAD, MARKS, Record
from vmtop.recording.marks import NOTE, decode_marks, encode_marks, make_mark
from vmtop.recording.recording import Cursor
from vmtop.recording.segment import Shifts
from vmtop.sample.core import Sample
from vmtop.sample.net import LINKS, OVSDB
from vmtop.sample.wire.tree import Inflater


class _TunnelBinder:
    """An alias does not lie in the prefix of its address's route, so routes are matched first."""

    def __init__(self) -> None:
        self._binders: dict[str, Memo[object]] = {
            LINKS.name: Memo(Underlays.bind_links),
            OVSDB.name: Memo(Underlays.bind_ports),
        }

    def __call__(self, sample: Sample, underlays: Underlays) -> Sample:
        sources = dict(sample.sources)
        for name, bind in self._binders.items():
            if (reading := sources.get(name)) and reading.data:
                sources[name] = replace(reading, data=bind(underlays, reading.data))
        return replace(sample, sources=sources)


def write_cut(excerpt: Excerpt, output: IO[bytes], anonymize: bool) -> int:
    """Returns the number of samples. Events are derived again, so they have the new names."""
    anonymizer = Anonymizer() if anonymize else None
    frame_records, inflate, model = FrameRecords(), Inflater(), Model()
    count, state, bind_tunnels = 0, DiagnosisState(), _TunnelBinder()
    from_us = warm_up_from(excerpt.recording, warm_up_from(excerpt.recording, excerpt.begin_us))
    times: list[tuple[int, int]] = []  # (new, old) times, wherever their offset changes.
    output.write(FILE_HEAD)
    for entry, frame in excerpt.read():
        if entry.time_us < from_us:  # Keep enough lead-in for rates and early findings.
            continue
        tree = entry.tree
        if anonymizer:
            tree = anonymizer.tree(bind_tunnels(entry.sample, frame.topology.underlays))
            frame = model.advance(inflate(tree))
            state = findings.diagnose(state, entry.time_us, frame)
        try:
            records = frame_records.write(tree, frame, lead_in=entry.lead_in)
        except (OverflowError, RecursionError) as error:
            when = excerpt.format_time(entry.time_us)
            raise VmtopError(f"the sample of {when} cannot be written again: {error}") from error
        output.writelines(map(Record.pack, records))
        if not times or records[0].time_us - times[-1][0] != entry.time_us - times[-1][1]:
            times.append((records[0].time_us, entry.time_us))
        count += not entry.lead_in
    if not count:
        raise VmtopError("no sample lies in that range")
    _copy_notes(excerpt, output, anonymizer, Shifts(times))
    return count


def _copy_notes(
    excerpt: Excerpt, output: IO[bytes], anonymizer: Anonymizer | None, shifts: Shifts
) -> None:
    """Runs last, when every name is known. A note may be stored anywhere after its sample."""
    for record in Cursor(excerpt.recording, excerpt.begin_us).read():
        if not (isinstance(record, Record) and record.kind == MARKS):
            continue
        if excerpt.begin_us <= record.time_us <= excerpt.end_us:
            for text in (mark.text for mark in decode_marks(record) if mark.kind == NOTE):
                note = make_mark(NOTE, anonymizer.text(text) if anonymizer else text)
                output.write(encode_marks(shifts.to_stored(record.time_us), [note]).pack())

"""Record the demo from the lab's real guests: `python -m scripts.make_demo`, as root."""

import signal
import time

from tests.support.core import VMTOP, Lab, run
from tests.support.scenario import start_scenario
from vmtop.cli.recordings import DEMO
from vmtop.recording.files import FileRecording
from vmtop.recording.marks import NOTE, encode_marks, make_mark


def main() -> None:
    notes = []

    def phase(seconds: float, note: str = "") -> None:
        if note:
            notes.append(encode_marks(time.time_ns() // 1000, [make_mark(NOTE, note)]))
        time.sleep(seconds)

    with Lab() as lab:
        scenario, draft = start_scenario(lab), lab.path(".vmtop")
        recorder = lab.spawn(*scenario.host.prefix, *VMTOP, "record", draft)
        phase(40)
        backup = scenario.start_backup()
        phase(8)
        phase(22, "The nightly backup has begun. Enter shows the evidence")
        backup.process.terminate()
        phase(12)
        scenario.vms["legacy"].qmp("cont")
        phase(5)
        phase(15, "View 5 has the exits of legacy")
        scenario.vms["legacy"].qmp("stop")
        phase(10)
        recorder.send_signal(signal.SIGTERM)
        recorder.wait()
        recording = FileRecording(str(draft))
        for note in notes:
            recording.append(note)
        run(*VMTOP, "cut", draft, "-o", DEMO, "--force")
    DEMO.chmod(0o644)


if __name__ == "__main__":
    main()

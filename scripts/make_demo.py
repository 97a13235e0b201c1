"""Record the demo from the lab's real guests: `python -m scripts.make_demo`, as root."""

import signal
import time

from tests.support.core import VMTOP, Lab, run
from tests.support.scenario import start_scenario
from vmtop.cli.recordings import DEMO
from vmtop.recording.files import FileRecording
from vmtop.recording.marks import NOTE, encode_marks, make_mark

# The kernel's log holds whatever happened on this machine before.
_HIDE_KERNEL_LOG = 'mount --bind "$0" /dev/kmsg; exec "$@"'


def main() -> None:
    notes = []

    def phase(seconds: float, note: str = "") -> None:
        if note:
            notes.append(encode_marks(time.time_ns() // 1000, [make_mark(NOTE, note)]))
        time.sleep(seconds)

    with Lab() as lab:
        scenario, draft = start_scenario(lab), lab.path(".vmtop")
        (empty := lab.path(".log")).touch()
        without_log = "unshare", "--mount", "sh", "-ec", _HIDE_KERNEL_LOG, empty
        recorder = lab.spawn(*scenario.host.prefix, *without_log, *VMTOP, "record", draft)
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
        scenario.host.ip("link set tap3 nomaster")
        phase(5)
        phase(10, "The bridge was reconfigured. View 4 has the path of web-2")
        scenario.vms["mail"].process.kill()
        phase(3)
        phase(12, "mail is gone, and stays in the table with its last figures")
        scenario.host.ip("link set tap3 master br0")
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

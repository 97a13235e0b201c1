"""The whole waterfall, which needs a kernel whose kvm_exit fires. Compiling there takes minutes."""

import json
import sys

import pytest

from tests.support.needs import need
from tests.support.nested import guest_initrd, kernel_image, run_nested

pytestmark = pytest.mark.slow

_GUEST = """
mkdir /dev2; mount -t devtmpfs none /dev2; echo READY; read go
while :; do dd if=/dev2/vda of=/dev2/null bs=4k iflag=direct; done
"""
# Starts the guest's load, which would starve the compiler, only once the probes are on.
_WATCHER = """
import json, sys
frames = map(json.loads, sys.stdin)
next(f for f in frames for s in f["sources"] if (s["name"], s["status"]) == ("layers", "ok"))
with open("/dev/shm/keys.in", "w") as keys:
    print("go", file=keys)
waterfalls = ({row["layer"]: row for row in frame["layers"]} for frame in frames)
json.dump(next(w for w in waterfalls if {"switch", "wake", "queue"} <= w.keys()), sys.stdout)
"""


def test_a_linux_guests_requests_show_in_every_layer(lab):
    need("bcc")
    (lab.directory / "watcher.py").write_text(_WATCHER)
    script = f"""
        mkdir -p /dev/shm; mkfifo /dev/shm/keys.in /dev/shm/keys.out
        qemu-system-x86_64 -name db -accel kvm -m 192 -nodefaults -display none -daemonize \\
            -qmp unix:/dev/shm/qmp,server,nowait -serial chardev:keys \\
            -chardev pipe,id=keys,path=/dev/shm/keys,logfile=/dev/shm/console \\
            -kernel {kernel_image()} -initrd {guest_initrd(lab, _GUEST)} \\
            -append 'console=ttyS0 quiet mitigations=off' \\
            -drive file=/dev/vda,format=raw,if=virtio,cache=none
        until grep -q READY /dev/shm/console; do sleep 1; done
        {sys.executable} -m vmtop dump --format json -d 3 -n 150 --layers db --seconds 300 |
            {sys.executable} watcher.py > layers
    """
    run_nested(lab, script)
    layers = json.loads((lab.directory / "layers").read_text())
    assert list(layers)[:5] == ["switch", "wake", "qemu", "queue", "device"]
    assert layers["switch"]["source"] == "kvm tracepoints"
    assert 0 < layers["switch"]["mean_us"] < 5000 <= layers["device"]["mean_us"]  # The lab's delay.
    assert sum(row["share_pct"] for row in layers.values()) == pytest.approx(100, abs=1)

"""A BPF part that fails costs only its own figures."""

from pathlib import Path

from tests.support import devices, guests
from tests.support.needs import need
from tests.support.watch import Watch
from vmtop.collectors.tracing.bpf import module

PROGRAMS = Path(module.__file__).with_name("programs")
FAULTS = {
    # The kernel attaches no program that reads beyond the end of its event.
    "block.c": ("u32 device = event->dev,", "u32 device = ((u32 *)event)[200],"),
    "runq.c": ("#define SLICES", "#pragma clang __debug llvm_fatal_error\n#define SLICES"),
    "locks.c": ("if (!wait || wait->lock", "if (wait->lock"),
}


def test_parts_that_cannot_attach_compile_or_verify_leave_the_fourth_working(lab):
    need("bcc", "kvm", "unshare")
    script = ""
    for name, (old, new) in FAULTS.items():
        (lab.directory / name).write_text((PROGRAMS / name).read_text().replace(old, new))
        script += f"mount --bind {lab.directory / name} {PROGRAMS / name}; "
    device = devices.slow_device(lab, latency_ms=100)
    devices.start_fio(lab, device)
    guests.rom_guest(lab, "storm", "pio")
    watch = Watch(lab, prefix=("unshare", "--mount", "sh", "-ec", script + 'exec "$@"', "sh"))

    def described(frame):
        source = frame.source("bpf")
        block, runq, locks, sampling = [*source["detail"].split("; "), "", "", ""][:4]
        assert source["status"] == "partial"
        assert block == "no block probes: cannot attach (Permission denied), so ftrace stands in"
        assert runq.startswith("no runq probes: bcc crashed with SIGABRT: LLVM ERROR: #pragma")
        assert locks == "no locks probes: the kernel refuses on_lock_taken (Permission denied)"
        assert sampling.startswith("sampling exits")
        assert "sampling exits" not in frame.source("ftrace")["detail"]
        assert frame.rows("exits", vm="storm", port="0x80")
        return frame.row("latencies", name=device.name, source="ftrace")["p50_ms"] > 90

    watch.until(described)

"""Rules for a QEMU that does not answer, or whose migration does not converge."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.kvm.exit_storms import new_pages_per_s
from vmtop.diagnosis.vms.event_loops import BUSY_PCT
from vmtop.diagnosis.wording import pct, size
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK, STALE
from vmtop.sample.monitor import MIGRATION, NO_CLIENT, SILENCES

WORKS_PCT = 0.2
STARTING_S = 300


def unresponsive(frame: Frame) -> Iterator[Symptom]:
    """QEMUs that are stopped or silent, unless the socket is merely busy or libvirtd is at
    fault."""
    for vm in frame.vms:
        if vm.state == "stopped":
            what, advice = (
                "is stopped by a signal or a debugger",
                ("Let it go on.", f"kill -CONT {vm.pid}"),
            )
        elif vm.monitor_status == STALE and vm.monitor_detail in SILENCES:
            if _serves_another_client(vm) or _preallocates(frame, vm):
                continue
            if vm.monitor == "libvirt" and not any(
                (v.monitor, v.monitor_status) == ("libvirt", OK) for v in frame.vms
            ):
                continue
            what, advice = (
                "does not answer",
                ("See where its main loop is.", f"cat /proc/{vm.pid}/stack"),
            )
        else:
            continue
        evidence = (
            f"Process {vm.pid} takes {pct(vm.cpu_pct)} of a core",
            f"Its monitor: {vm.monitor_detail or 'none'}",
        )
        summary = f"{vm.name}'s QEMU {what}."
        yield Symptom(
            "unresponsive",
            f"qemu {vm.key}",
            CRITICAL,
            1,
            (vm.name,),
            None,
            summary,
            evidence,
            *advice,
        )


def _preallocates(frame: Frame, vm: VmRow) -> bool:
    """A QEMU that starts does not answer until it has its memory."""
    is_starting = vm.uptime_s is not None and vm.uptime_s < STARTING_S and not vm.guest_pct
    return vm.accelerator == "kvm" and is_starting and new_pages_per_s(frame, vm.key) > 0


def _serves_another_client(vm: VmRow) -> bool:
    """Clients also queue behind one that keeps the socket. The main loop then works as ever."""
    return vm.monitor_detail == NO_CLIENT and WORKS_PCT <= (vm.main_loop_pct or 0) < BUSY_PCT


def stuck_migrations(frame: Frame) -> Iterator[Symptom]:
    for job in frame.jobs:
        if job.kind == MIGRATION and job.converges is False:
            yield Symptom(
                kind="migration-stuck",
                cause=f"migration {job.key[0]}",
                severity=WARNING,
                harm=0.2,
                victims=(job.vm,),
                culprit=None,
                summary=f"{job.vm}'s migration will not converge: it dirties {size(job.dirtied_bytes_per_s)}/s, "
                f"and {size(job.bytes_per_s)}/s is sent.",
                evidence=(
                    f"In pass {job.passes}, {size(job.remaining_bytes)} of {size(job.total_bytes)} is left",
                ),
                advice="Allow more bandwidth or downtime, or use auto-converge or post-copy.",
                command=wording.virsh(
                    frame.vm_of(job.vm), "migrate-setmaxdowntime", "--downtime 2000"
                )
                or "vmtop dump jobs -n 1",
            )

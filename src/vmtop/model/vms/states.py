"""The reason for a VM's run state."""

from vmtop.sample.monitor import ENDED, MIGRATION, NO_SPACE, Monitor

DEAD_STATES = ("stopped", "io-error", "internal-error", "guest-panicked", "watchdog")
_REASONS = {
    "finish-migrate": "migrating",
    "guest-panicked": "the guest has crashed",
    "inmigrate": "migrating here",
    "internal-error": "KVM or QEMU has failed",
    "postmigrate": "migrated away",
    "prelaunch": "not yet started",
    "shutdown": "the guest has shut down",
    "suspended": "the guest sleeps",
    "watchdog": "its watchdog fired",
}


def is_migrating(monitor: Monitor) -> bool:
    return MIGRATION in monitor.jobs and monitor.jobs[MIGRATION].status not in ENDED


def state_reason(monitor: Monitor) -> str | None:
    if monitor.state == "io-error":
        failures = [
            f"{'no space for' if drive.io_status == NO_SPACE else 'an I/O error on'} {name}"
            for name, drive in monitor.drives.items()
            if drive.io_status not in ("ok", None)
        ]
        return ", ".join(failures) or "an I/O error or a full disk"
    known = _REASONS.get(monitor.state or "")
    return known or ("migrating" if is_migrating(monitor) else monitor.reason)

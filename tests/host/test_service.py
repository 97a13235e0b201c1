"""The flight recorder under a real systemd."""

from tests.support.terminal import Terminal

UNIT, FILES = "vmtop-record", "/var/lib/vmtop"


def state(host):
    return host.sh(f"systemctl show -P ActiveState -P UnitFileState -P Result {UNIT}").split()


def test_it_records_until_it_is_turned_off_and_the_dashboard_finds_its_history(hypervisor, lab):
    hypervisor.sh(f"vmtop service on; systemd-analyze verify {UNIT}.service")
    assert sorted(state(hypervisor)) == ["active", "enabled", "success"]
    hypervisor.until(f"(($(vmtop dump system --from {FILES} | wc -l) > 5))", "some samples")
    hypervisor.sh("vmtop service off")
    assert sorted(state(hypervisor)) == ["disabled", "inactive", "success"]
    assert hypervisor.sh("pgrep -fc '[-]m vmtop' || :; ls /sys/kernel/tracing/instances") == "0\n"
    assert hypervisor.sh(f"stat -c %a {FILES}") == "700\n"

    command = "LANG=C.UTF-8 vmtop --trace-budget 0 -d 3"
    terminal = Terminal(lab, *hypervisor.machine.ssh, "-tt", command)
    terminal.until("b go back in time", timeout_s=300)
    terminal.type("N")
    terminal.until(lambda text: "LIVE" not in text.splitlines()[0], timeout_s=60)

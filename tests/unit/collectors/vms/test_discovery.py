from tests.support.fake_host import KVM_FDS, stat_line
from vmtop.collectors.vms import discovery
from vmtop.collectors.vms.stat import parse_stat


def test_a_stat_line_is_cut_at_its_last_bracket():
    stat = parse_stat(stat_line(7, "a) R 1 (b", state="T", start=55, threads=3))
    assert (stat.comm, stat.state, stat.start_ticks, stat.threads) == (b"a) R 1 (b", "T", 55, 3)


def test_any_program_that_holds_a_kvm_vm_is_one(host, monkeypatch):
    host.process(10, ["/opt/firecracker", "--id", "fc"], KVM_FDS, ["fc_vcpu 0"])
    host.process(20, ["/opt/homemade"], KVM_FDS, ["vcpu0"])
    host.process(30, ["/opt/opens-kvm-only"], {3: "/dev/kvm"})
    tick = host.finder(monkeypatch)
    assert {name: tick.threads(name).roles.vcpus for name in tick()} == {
        "fc": {0: 11},
        "homemade-20": {0: 21},
    }


def test_what_only_looks_like_a_vm_is_not_one(host, monkeypatch):
    host.process(10, ["sudo", "-E", "qemu-system-x86_64", "-accel", "kvm", "-name", "a"])
    host.process(20, ["qemu-system-x86_64", "-machine", "none,accel=kvm:tcg"], KVM_FDS)
    host.process(30, ["qemu-img", "convert", "a", "b"], threads=["a", "b"])
    host.process(40, ["qemu-system-x86_64", "-name", "dead"], state="Z")
    assert host.finder(monkeypatch)() == {}


def test_a_reused_pid_is_another_vm(host, monkeypatch):
    host.qemu(10, "old")
    tick = host.finder(monkeypatch)
    old = tick()["old"]
    host.qemu(10, "new", start=900)
    assert tick.threads("old").process is None
    assert tick()["new"].key != old.key


def test_a_new_process_that_execs_qemu_is_found_at_once(host, monkeypatch):
    monkeypatch.setattr(discovery, "NEW_S", 3600)
    tick = host.finder(monkeypatch)
    tick()
    host.process(10, ["sh", "start-vm"])
    assert tick() == {}
    host.qemu(10, "late")
    assert list(tick()) == ["late"]


def test_an_old_process_that_execs_qemu_is_found_in_the_next_round(host, monkeypatch):
    monkeypatch.setattr(discovery, "ROUND_S", 1e-9)
    host.process(10, ["sh", "start-vm"])
    tick = host.finder(monkeypatch)
    assert tick() == {}
    host.qemu(10, "late")
    assert list(tick()) == ["late"]


def test_a_thread_that_vanishes_in_mid_scan_costs_nothing_else(host, monkeypatch):
    host.qemu(10, "db")
    (host.root / "proc/10/task/99").mkdir()
    process = host.finder(monkeypatch).threads("db").process
    assert (list(process.vcpus), process.rss_bytes, process.swap_bytes) == ([0], 2 << 20, 512 << 10)


def test_without_schedstat_steal_is_unknown(host, monkeypatch):
    host.qemu(10, "db")
    host.write("proc/10/task/12/schedstat", "0 0 0\n")
    assert host.finder(monkeypatch).threads("db").process.vcpus == {}


def test_taps_passed_as_fds_get_their_names_and_macs(host, monkeypatch):
    netdevs = ["-netdev", "tap,id=n,fds=20:21", "-netdev", "tap,id=m,fd=22"]
    devices = ["-device", "virtio-net,netdev=n,mac=52:54:00:AA:00:01", "-device", "e1000,netdev=m"]
    taps = {20: "/dev/net/tun", 21: "/dev/net/tun", 22: "/dev/tap17"}
    host.qemu(10, "db", *netdevs, *devices, fds=taps)
    for fd in (20, 21):
        host.write(f"proc/10/fdinfo/{fd}", "pos:\t0\niff:\tvnet3\n")
    host.write("sys/class/net/macvtap0/ifindex", "17\n")
    nics = host.finder(monkeypatch)()["db"].vm.nics
    assert {name: (nic.mac, nic.macvtap) for name, nic in nics.items()} == {
        "vnet3": ("52:54:00:aa:00:01", False),
        "macvtap0": (None, True),
    }


def test_images_lead_to_devices_and_logs_do_not(host, monkeypatch):
    files = {20: ("/a/disk.img", "02", 1), 21: ("/b/vm.log", "02001", 2), 22: ("/c/x.img", "0", 3)}
    files |= {23: ("/nfs/disk.img", "02", 4)}
    host.qemu(10, "db", fds={fd: path for fd, (path, _, _) in files.items()})
    for fd, (_, flags, mount) in files.items():
        host.write(f"proc/10/fdinfo/{fd}", f"flags:\t{flags}\nmnt_id:\t{mount}\n")
    mounts = ["1 0 8:1 / /a rw - ext4 /dev/sda1 rw", "2 0 8:2 / /b rw - ext4 /dev/sda2 rw"]
    mounts += ["3 0 0:40 / /c rw - btrfs /dev/sdc rw", "4 0 0:41 / /nfs rw - nfs filer:/x rw"]
    host.write("proc/10/mountinfo", "\n".join(mounts))
    host.write("sys/class/block/sdc/dev", "8:32\n")
    assert host.finder(monkeypatch)()["db"].vm.devices == ("8:1", "8:32")


def test_a_nul_in_a_json_path_hides_no_vm(host, monkeypatch):
    node = r'{"driver":"host_device","filename":"/dev/a\u0000b","node-name":"d"}'
    host.qemu(10, "db", "-blockdev", node, "-device", "virtio-blk,drive=d,id=v")
    assert host.finder(monkeypatch)()["db"].vm.drives["v"].file == r"/dev/a\x00b"

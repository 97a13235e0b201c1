"""Made-up hosts for the managers, kernels and hardware that the lab lacks."""

import pytest
from msgspec.structs import replace

from tests.support.fake_host import KVM_FDS, stat_line
from tests.support.samples import last_frame, process, sample, steady_host
from tests.support.watch import Watch
from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.sample.net import Link, Links
from vmtop.sample.vms import Processes, ThreadTimes, Vm, Vms

MONITOR = ("-chardev", "socket,id=charmonitor,fd=28,server=on,wait=off")
NOVA = """<domstatus pid='{pid}'><domain><metadata>
    <nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.0"><nova:name>web</nova:name>
    <nova:owner><nova:project uuid="7">shop</nova:project></nova:owner></nova:instance>
</metadata></domain></domstatus>"""


def seen(lab, host, check=lambda frame: frame["vms"]):
    return Watch(lab, "--root", host.root, interval_s=0.1).until(check)


def test_each_manager_gives_its_real_names(lab, host):
    host.qemu(100, "guest=instance-0000002a,debug-threads=on", *MONITOR)
    host.write("run/libvirt/qemu/instance-0000002a.xml", NOVA.format(pid=100))
    host.qemu(110, "guest=instance-0000002a", *MONITOR)  # An impostor.
    host.process(120, ["/usr/bin/kvm", "-id", "104", "-name", "mail,debug-threads=on"], KVM_FDS)
    host.qemu(130, "guest=team-a_cache,debug-threads=on", *MONITOR)
    host.write("proc/130/cgroup", "0::/kubepods.slice/kubepods-burstable.slice/crio-1.scope\n")
    host.qemu(
        140,
        "git",
        "-readconfig",
        "/run/incus/dev_git/qemu.conf",
        fds={20: "/var/lib/incus/root.img"},
    )
    host.write(
        "run/incus/dev_git/qemu.conf", '[machine]\ntype = "q35"\n\n[memory]\nsize = "1024M"\n'
    )
    host.write("proc/140/fdinfo/20", "flags:\t02\nmnt_id:\t1\n")
    host.write("proc/140/mountinfo", "1 0 8:1 / / rw - xfs /dev/sda1 rw\n")
    host.qemu(
        150, "ldap.example.org", "-pidfile", "/var/run/ganeti/kvm-hypervisor/pid/ldap.example.org"
    )
    host.process(160, ["/firecracker", "--id=fn-7", "--api-sock", "/run/a"], KVM_FDS, ["fc_vcpu 0"])
    hypervisor = [
        "cloud-hypervisor",
        "--api-socket",
        "path=/run/ch/build/api.sock",
        "--cpus",
        "boot=1,max=8",
    ]
    hypervisor += [
        "--memory",
        "size=2G",
        "--disk",
        "path=/a.img,direct=on",
        "path=/b.img",
        "--fs",
        "tag=src,socket=/s",
    ]
    host.process(170, hypervisor, KVM_FDS, ["vcpu0"])
    frame = seen(lab, host)
    assert {v["pid"]: (v["name"], v["manager"], v["id"], v["project"]) for v in frame["vms"]} == {
        100: ("web", "nova", "instance-0000002a", "shop"),
        110: ("instance-0000002a", "libvirt", None, None),
        120: ("mail", "proxmox", "104", None),
        130: ("cache", "kubevirt", "team-a_cache", "team-a"),
        140: ("git", "incus", None, "dev"),
        150: ("ldap.example.org", "ganeti", None, None),
        160: ("fn-7", "firecracker", None, None),
        170: ("build", "cloud-hypervisor", None, None),
    }
    assert [frame.vm(name)["memory_bytes"] for name in ("git", "build")] == [1 << 30, 2 << 30]
    assert frame.row("vm_storage", vm="git", name="root.img", filesystem="xfs")
    assert [row["cache_mode"] for row in frame.rows("vm_storage", vm="build")] == [
        "none",
        "writeback",
    ]
    assert frame.row("vm_setup", vm="build", vcpus=1, max_vcpus=8)
    assert frame.row("vm_services", vm="build", kind="virtiofs", tag="src")


def test_a_pod_has_its_own_tap0(lab, host):
    counters = "Inter-|\n face |\n tap0: {} 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n"
    for pid in (1, 10, 20):
        if pid > 1:
            arguments = (*MONITOR, "-drive", "file=/var/run/kubevirt-private/disk.img")
            host.qemu(pid, f"guest=ns_vm{pid}", *arguments, fds={30: "/dev/net/tun"})
            host.write(f"proc/{pid}/fdinfo/30", "iff:\ttap0\n")
        host.write(f"proc/{pid}/net/dev", counters.format(0))
        (host.root / f"proc/{pid}/ns").mkdir()
        (host.root / f"proc/{pid}/ns/net").symlink_to(f"net:[{pid}]")
    sent = iter(range(1, 10_000))

    def only_one_sends(frame):
        host.write("proc/20/net/dev", counters.format(next(sent)))
        return frame.vm("vm20")["tx_bytes_per_s"] > frame.vm("vm10")["tx_bytes_per_s"] == 0

    frame = seen(lab, host, only_one_sends)
    assert frame.source("libvirt")["status"] == "unused"
    assert "another network namespace" in frame.row("paths", vm="vm10")["detail"]


def test_vhost_threads_count_to_their_vm_in_both_forms(host, monkeypatch):
    host.process(10, ["qemu-kvm", "-name", "new"], KVM_FDS, ["CPU 0/KVM", "vhost-10"])
    host.qemu(20, "old")
    fields = stat_line(90, "vhost-20").split()
    fields[8] = b"%d" % 0x200000
    host.write("proc/90/stat", b" ".join(fields))
    host.write("proc/90/schedstat", "5000 0 1\n")
    tick = host.finder(monkeypatch)
    old, new = tick.threads("old").process, tick.threads("new").process
    assert (list(new.vhosts), list(old.kernel_vhosts)) == ([12], [90])

    def at(tick):
        busy = {7: ThreadTimes(7, tick * 3 * 10**8, 0)}
        processes = {
            "new": process(emulator_s=tick * 0.4, vhosts=busy),
            "old": process(emulator_s=tick * 0.1, kernel_vhosts=busy),
        }
        return sample(tick, vms=Vms({n: Vm(1, n) for n in processes}), threads=Processes(processes))

    for vm in last_frame(at(1), at(2)).vms:
        assert (vm.cpu_pct, vm.vhost_pct, vm.emulator_pct) == pytest.approx((40, 30, 10))


def test_cgroup_v2_numa_huge_pages_and_containers(lab, host):
    host.process(10, ["qemu-kvm", "-name", "db"], KVM_FDS, ["CPU 0/KVM", "CPU 1/KVM"])
    scope = "/machine.slice/machine-qemu.scope"
    files = {
        "proc/10/cgroup": f"0::{scope}/libvirt/emulator\n",
        "proc/10/status": "VmRSS:\t 4096 kB\nVmSwap:\t 0 kB\nHugetlbPages:\t 2048 kB\n",
        "proc/10/numa_maps": "7f00 default anon=256 N0=256 kernelpagesize_kB=4\n7f10 bind:1 huge N1=1 N0=0 kernelpagesize_kB=3072\n",
        "proc/10/ksm_merging_pages": "0\n",
        "sys/devices/system/cpu/online": "0-7\n",
        "sys/devices/system/node/node0/cpulist": "0-3\n",
        "sys/devices/system/node/node1/cpulist": "4-7\n",
        "sys/fs/cgroup/cgroup.controllers": "cpu io memory\n",
        f"sys/fs/cgroup{scope}/cpu.max": "300000 100000\n",
        f"sys/fs/cgroup{scope}/memory.max": "1073741824\n",
        "sys/fs/cgroup/machine.slice/memory.high": "max\n",
        r"sys/fs/cgroup/machine.slice/machine-lxc\x2d812\x2dweb\x2d1.scope/cpu.stat": "usage_usec 5\n",
        r"sys/fs/cgroup/machine.slice/machine-lxc\x2d812\x2dweb\x2d1.scope/memory.current": "4096\n",
        "sys/fs/cgroup/machine/a.partition/lxc-9-old.libvirt-lxc/pids.current": "3\n",
    }
    for vcpu in (0, 1):
        files[f"proc/10/task/{11 + vcpu}/cgroup"] = f"0::{scope}/libvirt/vcpu{vcpu}\n"
        files[f"proc/10/task/{11 + vcpu}/status"] = f"Cpus_allowed_list:\t{vcpu}\n"
        files[f"sys/fs/cgroup{scope}/libvirt/vcpu{vcpu}/cpu.max"] = "25000 100000\n"
    for name, text in files.items():
        host.write(name, text)
    frame = seen(lab, host, lambda frame: frame.row("vm_setup")["pinning"])
    assert frame.row(
        "vm_setup", pinning="0:0 1:1", quota_pct=50, memory_limit_bytes=1 << 30, hugetlb_bytes=2 << 20,
        vcpu_nodes="0", memory_nodes="0:25% 1:75%", remote_memory_pct=75, ksm_bytes=0,
    )  # fmt: skip
    assert frame.row("containers", name="web-1", cpu_pct=0, memory_bytes=4096)
    assert frame.row("containers", name="old", cpu_pct=None, tasks=3)


def test_a_command_line_alone_tells_of_disks_and_services():
    config = parse_config(
        """qemu -smp 2,sockets=4,cores=2 -vnc [::1]:3,websocket=6000
        -object throttle-group,id=g,x-iops-write=70
        -blockdev file,node-name=f,filename=/a.qcow2,aio=io_uring -blockdev qcow2,node-name=q,file=f
        -blockdev throttle,node-name=t,throttle-group=g,file=q -device virtio-blk,drive=t,iothread=i
        -chardev socket,id=c,path=/run/fs.sock -device vhost-user-fs-pci,chardev=c,tag=src""".split()
    )
    drive = config.drives[0].drive
    assert (config.vcpus, config.max_vcpus, drive.file, drive.format) == (2, 8, "/a.qcow2", "qcow2")
    assert (drive.aio, drive.iothread, drive.limits) == ("io_uring", "i", {"write_iops": 70})
    assert [(s.kind, s.path or s.address, s.port) for s in config.services] == [
        *(("virtiofs", "/run/fs.sock", None), ("vnc", "::1", 5903), ("websocket", "::1", 6000))
    ]


def path_with(links):
    def at(tick):
        base = steady_host(tick, ["db"])
        reading = replace(base.sources["links"], data=Links(links))
        return replace(base, sources={"vms": base.sources["vms"], "links": reading})

    return last_frame(at(1), at(2))


def test_a_vlan_over_a_bond():
    links = {
        1: Link("br0", "bridge"),
        2: Link("bond0.7", "vlan", master=1, lower=3, vlan=7),
        3: Link("bond0", "bond"),
    }
    links |= {
        4: Link("eth0", master=3),
        5: Link("eth1", master=3),
        6: Link("tap0", "tun", master=1),
    }
    hops = [(hop.name, hop.depth, hop.detail) for hop in path_with(links).paths[2:]]
    assert hops == [
        ("br0", 2, None),
        ("bond0.7", 3, "VLAN 7"),
        ("bond0", 4, None),
        ("eth0", 5, None),
        ("eth1", 5, None),
    ]


def test_an_open_vswitch_port_is_named_as_such():
    frame = path_with(
        {1: Link("ovs-system", "openvswitch", "down"), 2: Link("tap0", "tun", master=1)}
    )
    assert (
        frame.vm_nics[0].bridge == frame.links[1].bridge == frame.paths[-1].name == "Open vSwitch"
    )
    assert frame.paths[-1].state is None
